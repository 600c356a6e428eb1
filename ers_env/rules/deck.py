"""Parsing of `deck_ranks` and `deck_suits`, and construction of the deck."""

import functools
import re
from numbers import Integral
from typing import Any

from ers_env.errors import validate_integer
from ers_env.rules.card_names import ALL_RANKS, ALL_SUITS, JOKER_NAME, parse_card
from ers_env.utils.settings import is_sequence


def read_ranks(value: Any) -> str:
    """Normalize `2345qj`, `"2, 3, 4, 5, Q, J"` or a list to a string such as `2345JQ`."""
    return _sort_letters(_normalize_letters(value).replace("10", "T"), ALL_RANKS, "rank")


def read_suits(value: Any) -> str:
    """Normalize suit letters, a list of them or a suit count to a string such as `SH`."""
    if isinstance(value, Integral) or _normalize_letters(value).isdecimal():
        num_suits = int(value) if isinstance(value, str) else value
        return ALL_SUITS[: validate_integer("the number of suits", num_suits, 1, len(ALL_SUITS))]
    return _sort_letters(_normalize_letters(value), ALL_SUITS, "suit")


@functools.lru_cache(maxsize=256)
def build_deck(ranks: str, suits: str, num_jokers: int) -> tuple[int, ...]:
    names = [rank + suit for rank in ranks for suit in suits] + [JOKER_NAME] * num_jokers
    return tuple(map(parse_card, names))


def _normalize_letters(value: Any) -> str:
    parts = value if is_sequence(value) else [value]
    if not all(isinstance(part, str | Integral) and not isinstance(part, bool) for part in parts):
        raise ValueError(f"expected letters or digits, got {value!r}")
    return re.sub(r"[\s,]", "", "".join(map(str, parts))).upper()


def _sort_letters(letters: str, alphabet: str, category: str) -> str:
    """Validate and sort `letters`, so that equivalent deck specifications deal the same games."""
    if not letters:
        raise ValueError(f"expected at least one {category} from {alphabet}, got none")
    for letter in letters:
        if letter not in alphabet:
            raise ValueError(f"{letter!r} is not a {category}: expected one of {alphabet}")
        if letters.count(letter) > 1:
            raise ValueError(f"duplicate {category} {letter}; for two of each card, set decks")
    return "".join(sorted(letters, key=alphabet.index))
