"""Slap pattern matching.

A pattern is represented as the mask of the cards that would complete it if flipped next. One bit
test evaluates the flipped card, and the population count gives the success probability of a risk
slap. All patterns on the top of the pile share one lookup, indexed by the top three cards before
the flip.
"""

from typing import Annotated, Protocol

import numpy as np

from ers_env.engine.cards import ALL_CARDS_MASK, JOKER, NO_RANK, NUM_SUITS, get_rank, make_rank_mask
from ers_env.engine.jit.compiler import inline_function
from ers_env.engine.jit.fields import Array, Flag, Ints, make_dtype

# Lookup table indices: 0 for no card, then each rank or suit from 1, and the joker last.
NUM_RANK_VALUES, NUM_SUIT_VALUES = JOKER + 1, NUM_SUITS + 2
JOKER_SUIT = NUM_SUIT_VALUES - 1


class PatternTable(Protocol):
    reads_suits: Flag
    top_bottom: Flag
    bottom_pair: Flag
    by_suits: Annotated[Array, np.int64, (NUM_SUIT_VALUES,) * 3]  # Card masks, oldest card first.
    by_ranks: Annotated[Array, np.int64, (NUM_RANK_VALUES,) * 3]  # Card masks, oldest card first.


PATTERN_TABLE = make_dtype(PatternTable)


@inline_function
def compute_slappable_cards(
    pattern_table: PatternTable, top: Ints, bottom: Ints, has_burn: bool
) -> int:
    """Return the mask of the cards that would complete any pattern. `top` is newest first."""
    top_card, second_card, third_card = top[0], top[1], top[2]
    card_mask = int(
        pattern_table.by_ranks[get_rank(third_card), get_rank(second_card), get_rank(top_card)]
    )
    if pattern_table.reads_suits:
        card_mask |= int(
            pattern_table.by_suits[
                _get_suit_index(third_card), _get_suit_index(second_card), _get_suit_index(top_card)
            ]
        )
    if pattern_table.top_bottom:
        card_mask |= make_rank_mask(get_rank(bottom[0]))
    if pattern_table.bottom_pair and has_burn:
        card_mask |= _compute_bottom_pair_mask(
            get_rank(bottom[0]), get_rank(bottom[1]), get_rank(bottom[2])
        )
    return card_mask


@inline_function
def _get_suit_index(card: int) -> int:
    rank = get_rank(card)
    return JOKER_SUIT if rank == JOKER else (1 + card % NUM_SUITS) * (rank != NO_RANK)


@inline_function
def _compute_bottom_pair_mask(lowest_rank: int, second_rank: int, third_rank: int) -> int:
    if lowest_rank == second_rank or lowest_rank == third_rank:  # noqa: SIM109
        return ALL_CARDS_MASK
    return make_rank_mask(lowest_rank) if third_rank == NO_RANK else 0
