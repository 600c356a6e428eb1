"""Card formatting and parsing."""

import re

from ers_env.engine.cards import JOKER, get_rank, get_suit, make_card
from ers_env.errors import InputError

ALL_RANKS = "A23456789TJQK"
ALL_SUITS = "SHCD"
JOKER_NAME = "*"
RANK_NAMES = ALL_RANKS + JOKER_NAME


def format_card(card: int) -> str:
    rank = get_rank(card)
    return JOKER_NAME if rank == JOKER else ALL_RANKS[rank - 1] + ALL_SUITS[get_suit(card)]


def parse_card(text: str) -> int:
    """Parse a card such as `7H`, `T`, `10d` or `*`. The suit defaults to spades."""
    if text == JOKER_NAME:
        return make_card(JOKER, 0)
    match = re.fullmatch(f"([{ALL_RANKS}])([{ALL_SUITS}]?)", text.upper().replace("10", "T"))
    if not match:
        raise InputError(
            f"{text!r} is not a card: expected a rank (A, 2 to 10, T, J, Q, K) "
            "with an optional suit (S, H, C, D), or * for a joker"
        )
    return make_card(ALL_RANKS.index(match[1]) + 1, ALL_SUITS.index(match[2]))
