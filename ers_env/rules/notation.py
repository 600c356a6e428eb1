"""Parsing of pattern notation, such as `x ? 10-x`, into lookup tables. No code is evaluated.

A *sequence* has one token for each card, oldest first. docs/house-rules.md lists the tokens.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ers_env.engine.cards import ACE, JOKER, KING, NUM_SUITS, make_card, make_rank_mask
from ers_env.engine.jit.fields import Array
from ers_env.engine.patterns import JOKER_SUIT
from ers_env.engine.records import TOP_CARDS
from ers_env.errors import InputError
from ers_env.rules.card_names import format_card

_SUM_REGEX = re.compile(r"x(?P<offset>[+-]\d\d?)|(?P<total>\d\d?)-x", re.ASCII)
_X_REGEX = re.compile(r"\bx\b", re.IGNORECASE)


class Alphabet(NamedTuple):
    """The card attribute that tokens match: rank or suit. Values are lookup table indices."""

    card_masks: tuple[int, ...]  # For each value, the mask of the cards that have it.
    words: Mapping[str, set[int]]  # The values that each literal token matches.
    has_sums: bool  # Whether tokens such as `x+1` and `10-x` are valid.
    x_values: range  # The values that the variable `x` can take.
    syntax_hint: str


def _enumerate_spellings(*spellings: str) -> dict[str, set[int]]:
    """Map each word in `spellings` to a set with the 1-based index of its string."""
    return {
        word: {value} for value, words in enumerate(spellings, start=1) for word in words.split()
    }


_SPADES_MASK = sum(1 << make_card(rank, 0) for rank in range(ACE, KING + 1))
RANK_ALPHABET = Alphabet(
    card_masks=(0, *map(make_rank_mask, range(ACE, JOKER + 1))),
    words=_enumerate_spellings(
        "a ace", *"23456789", "10 t", "j jack", "q queen", "k king", "* joker"
    ),
    has_sums=True,
    x_values=range(ACE, JOKER + 1),
    syntax_hint=(
        "a rank (A, 2 to 10, J, Q, K, or * for a joker), ?, x, or a sum such as x+1 or 10-x"
    ),
)
SUIT_ALPHABET = Alphabet(
    card_masks=(0, *(_SPADES_MASK << suit for suit in range(NUM_SUITS)), make_rank_mask(JOKER)),
    words=_enumerate_spellings("s spades", "h hearts", "c clubs", "d diamonds")
    | {"black": {1, 3}, "red": {2, 4}},
    has_sums=False,
    x_values=range(1, JOKER_SUIT),  # A joker has no suit.
    syntax_hint="a suit (S, H, C, D), red, black, ? or x",
)


def parse_tokens(sequence: str) -> list[str]:
    tokens = re.sub(r"\s*([-+|])\s*", r"\1", sequence).split()
    if not tokens:
        raise InputError("the sequence is empty: expected one token per card, as in 'x ? x'")
    if len(tokens) > TOP_CARDS:
        raise InputError(
            f"{tokens[TOP_CARDS]!r} in {sequence!r} exceeds the sequence length limit: "
            f"expected at most {TOP_CARDS} tokens, got {len(tokens)}"
        )
    return tokens


def parse_exact_card(text: str) -> str:
    """Return the canonical name of a card written as `QS`, `10 h` or `queen of spades`."""
    normalized = " ".join(text.lower().replace(" of ", " ").split())
    for rank_word, suit_word in itertools.product(RANK_ALPHABET.words, SUIT_ALPHABET.words):
        (rank,) = RANK_ALPHABET.words[rank_word]
        suit, *other_suits = SUIT_ALPHABET.words[suit_word]
        is_one_card = rank != JOKER and not other_suits
        if is_one_card and normalized in (rank_word + suit_word, f"{rank_word} {suit_word}"):
            return format_card(make_card(rank, suit - 1))  # Alphabet suits are 1-based.
    raise InputError(
        f"{text!r} is not an exact card: expected a rank and a suit, as in QS; "
        "join alternatives with |"
    )


def check_ambiguity(sequences: Sequence[str]) -> None:
    """Reject `sequences` that are valid but probably do not express the intended pattern."""
    token_lists = list(map(parse_tokens, sequences))
    may_be_one_sequence = 1 < len(token_lists) <= TOP_CARDS or len(set(sequences)) < len(sequences)
    if may_be_one_sequence and all(len(tokens) == 1 for tokens in token_lists):
        raise InputError(
            f"ambiguous pattern: write one sequence as '{' '.join(sequences)}', "
            f"or any one of these cards as '{'|'.join(sequences)}'"
        )
    for sequence, tokens in zip(sequences, token_lists, strict=True):
        x_tokens = [token for token in tokens if _X_REGEX.search(token)]
        is_bound = any(map(_is_binding_token, x_tokens)) and len(x_tokens) > 1
        unbound_tokens = [token for token in x_tokens if token.lower() != "x"]
        if unbound_tokens and not is_bound:
            raise InputError(f"{unbound_tokens[0]!r} in {sequence!r} requires an x on another card")


def _is_binding_token(token: str) -> bool:
    """Return whether the card that matches `token` determines the value of x."""
    return not token.startswith("!") and all(map(_X_REGEX.search, token.split("|")))


def compute_completing_cards(sequence: str, alphabet: Alphabet, wrap: bool) -> Array:
    """Return the mask of cards that complete `sequence`, indexed by the three prior values."""
    tokens, num_values = parse_tokens(sequence), len(alphabet.card_masks)
    table = np.zeros((num_values,) * (TOP_CARDS - 1), np.int64)
    for x in alphabet.x_values:
        *prior_values, top_values = (
            sorted(_compute_token_values(token, alphabet, x, wrap)) for token in tokens
        )
        # A position that the sequence does not cover matches any card, or none.
        wildcard_values = [list(range(num_values))] * (TOP_CARDS - len(tokens))
        top_card_mask = sum(alphabet.card_masks[value] for value in top_values)
        table[np.ix_(*wildcard_values, *prior_values)] |= top_card_mask
    if not table.any():
        raise InputError(f"no cards match {sequence!r}; for sums beyond K, add wrap: true")
    return table


def _compute_token_values(token: str, alphabet: Alphabet, x: int, wrap: bool) -> set[int]:
    """Return the values that `token` matches for this value of `x`."""
    all_values, matched_values = set(range(1, len(alphabet.card_masks))), set()
    for alternative in token.lower().removeprefix("!").split("|"):
        if alternative in ("?", "x"):
            matched_values |= all_values if alternative == "?" else {x}
        elif alternative in alphabet.words:
            matched_values |= alphabet.words[alternative]
        elif alphabet.has_sums and (match := _SUM_REGEX.fullmatch(alternative)):
            rank = x + int(match["offset"]) if match["offset"] else int(match["total"]) - x
            rank = (rank - ACE) % KING + ACE if wrap else rank
            matched_values |= {rank} if ACE <= rank <= KING and x != JOKER else set()
        else:
            raise InputError(
                f"{token!r} is not a token: expected {alphabet.syntax_hint}. "
                "Join alternatives with |, and prefix ! to negate"
            )
    return all_values - matched_values if token.startswith("!") else matched_values
