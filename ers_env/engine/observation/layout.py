"""The observation layout. Each part is declared once; its size, slice and offset are derived.

To add a part, add a field to `Layout` and write all its features in
`encoder.encode_optional_parts`.
"""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple, Protocol, get_type_hints

import numpy as np

from ers_env.engine.cards import LETTERS, NUM_RANKS, NUM_SUITS
from ers_env.engine.jit.fields import Array, Flag, UInt8, UInt16, make_dtype
from ers_env.engine.records import ACTIONS, MAX_SEATS, NEXT_CARDS, NEXT_PILES, PILE_OUTCOMES


class TableState(NamedTuple):
    """The features at the start of every observation."""

    show_tick: int
    committed: int
    my_flip: int
    my_challenge: int
    rival_challenge: int
    attempts: int
    last_attempt: int
    pile_size: int
    pile_burned: int
    my_share: int  # The observer's stack size, as a fraction of the cards dealt.
    my_stack: int  # The observer's normalized stack size.
    rival_share: int  # The largest rival stack size, as a fraction of the cards dealt.
    rivals_in: int  # The number of active rivals, divided by `MAX_SEATS - 1`.
    last_chance: int
    out: int
    i_burned: int
    rival_burned: int
    i_took: int
    rival_took: int
    taken_by_slap: int


class Hints(NamedTuple):
    slappable: int
    odds: int  # The fraction of the deck that would be slappable if flipped next.


class SeatFeatures(NamedTuple):
    """One seat's public features. The `seats` part repeats them, from the observer leftwards."""

    seated: int
    out: int
    share: int  # The seat's stack size, as a fraction of the cards dealt.
    flips: int
    challenges: int
    slapped: int
    burned: int
    took: int


class Beliefs(NamedTuple):
    slap_odds: int
    bet: int  # The expected gain of a risk slap.
    next_worth: int
    pile_worth: int
    burn_worth: int
    burn: int
    risk_edge: int
    known: int  # The fraction of the dealt cards that are individually known.
    best_rival_worth: int


# The offset of each feature within its part.
STATE = TableState(*range(len(TableState._fields)))
HINT = Hints(*range(len(Hints._fields)))
BELIEF = Beliefs(*range(len(Beliefs._fields)))
SEAT_FEATURE = SeatFeatures(*range(len(SeatFeatures._fields)))
# For each foresight pile: the gain for WAIT, the gain for SLAP, and SLAP minus WAIT.
NUM_GAINS = (len(ACTIONS) + 1) * NEXT_PILES


class LayoutOptions(NamedTuple):
    """The `ObservationSpec` options that determine the part widths."""

    depth: int
    bottom_cards: int
    suits: bool
    hints: bool
    recall: bool
    comparisons: bool
    seats: bool
    beliefs: bool
    last_card: bool
    foresight: bool


class PartWidth:
    """The number of features in a part. A part of width 0 is omitted."""

    def __init__(self, compute_width: Callable[[LayoutOptions], int]) -> None:
        self.compute_width = compute_width


def _count_visible_pairs(options: LayoutOptions) -> int:
    return math.comb(options.depth + options.bottom_cards + options.recall, 2)


class Layout(Protocol):
    """Each part's offset, in order. The table state is at offset 0, so 0 marks an omitted part."""

    top: Annotated[UInt16, PartWidth(lambda options: NUM_RANKS * options.depth)]
    bottom: Annotated[UInt16, PartWidth(lambda options: NUM_RANKS * options.bottom_cards)]
    letters: Annotated[UInt16, PartWidth(lambda options: len(LETTERS) * (options.depth > 1))]
    suits: Annotated[UInt16, PartWidth(lambda options: NUM_SUITS * options.depth * options.suits)]
    hints: Annotated[UInt16, PartWidth(lambda options: len(HINT) * options.hints)]
    next_known: Annotated[UInt16, PartWidth(lambda options: 1 * options.recall)]
    next_rank: Annotated[UInt16, PartWidth(lambda options: NUM_RANKS * options.recall)]
    next_suit: Annotated[
        UInt16, PartWidth(lambda options: NUM_SUITS * options.recall * options.suits)
    ]
    comparisons: Annotated[
        UInt16, PartWidth(lambda options: _count_visible_pairs(options) * options.comparisons)
    ]
    seats: Annotated[
        UInt16, PartWidth(lambda options: MAX_SEATS * len(SEAT_FEATURE) * options.seats)
    ]
    beliefs: Annotated[UInt16, PartWidth(lambda options: len(BELIEF) * options.beliefs)]
    next_odds: Annotated[UInt16, PartWidth(lambda options: NUM_RANKS * options.beliefs)]
    stack_worth: Annotated[UInt16, PartWidth(lambda options: MAX_SEATS * options.beliefs)]
    my_top_worth: Annotated[UInt16, PartWidth(lambda options: NEXT_CARDS * options.beliefs)]
    rival_top_worth: Annotated[UInt16, PartWidth(lambda options: NEXT_CARDS * options.beliefs)]
    last_rank: Annotated[UInt16, PartWidth(lambda options: NUM_RANKS * options.last_card)]
    last_suit: Annotated[
        UInt16, PartWidth(lambda options: NUM_SUITS * options.last_card * options.suits)
    ]
    last_flipper: Annotated[UInt16, PartWidth(lambda options: MAX_SEATS * options.last_card)]
    gains: Annotated[UInt16, PartWidth(lambda options: NUM_GAINS * options.foresight)]
    losses: Annotated[UInt16, PartWidth(lambda options: NUM_GAINS * options.foresight)]
    pile_fate: Annotated[
        UInt16, PartWidth(lambda options: len(ACTIONS) * len(PILE_OUTCOMES) * options.foresight)
    ]
    pile_ticks: Annotated[UInt16, PartWidth(lambda options: len(ACTIONS) * options.foresight)]

    depth: UInt8  # The number of top cards encoded. Not an offset.
    bottom_cards: UInt8  # The number of bottom cards encoded. Not an offset.
    has_optional_parts: Flag  # Whether `encoder.encode_optional_parts` writes any part.


LAYOUT = make_dtype(Layout)
_PART_WIDTHS = {
    name: metadata
    for name, field in get_type_hints(Layout, include_extras=True).items()
    for metadata in field.__metadata__
    if isinstance(metadata, PartWidth)
}
DEFAULT_DEPTH = 3
_DEFAULT_PARTS = {*STATE._fields, "top", "bottom", "letters"}


def compute_slices(options: LayoutOptions) -> dict[str, slice]:
    widths = dict.fromkeys(STATE._fields, 1) | {
        name: width.compute_width(options) for name, width in _PART_WIDTHS.items()
    }
    end_offsets = dict(zip(widths, np.cumsum(list(widths.values())).tolist(), strict=True))
    return {
        name: slice(end - widths[name], end) for name, end in end_offsets.items() if widths[name]
    }


def build_layout(options: LayoutOptions) -> Array:
    """Build the one-row `LAYOUT` array that the encoder reads."""
    layout = np.zeros(1, LAYOUT)
    layout["depth"], layout["bottom_cards"] = options.depth, options.bottom_cards
    for name, part_slice in compute_slices(options).items():
        if name in _PART_WIDTHS:
            layout[name] = part_slice.start
    has_deeper_cards = options.depth > DEFAULT_DEPTH or options.bottom_cards > 1
    slices_without_beliefs = compute_slices(options._replace(beliefs=False, foresight=False))
    layout["has_optional_parts"] = has_deeper_cards or bool(
        slices_without_beliefs.keys() - _DEFAULT_PARTS
    )
    return layout
