"""The belief state. A group is a set of slots whose cards are known but whose order is not.

The deal is one group, and each shuffle creates another. The cards observed entering a group are its
*source cards* until they are shown again. A card burned face down can then be shuffled into a later
group, so each group holds a *fraction* of each group's source cards: the probability that it
contains any given one of them.
"""

from typing import Annotated, Protocol

import numpy as np

from ers_env.engine.bit_masks import find_next_seat, make_full_mask
from ers_env.engine.cards import NUM_RANKS, NUM_SUITS, get_rank
from ers_env.engine.jit.compiler import (
    CACHE_LINE,
    copy_record,
    device_function,
    find_lowest_bit,
    inline_function,
    prefetch_row,
)
from ers_env.engine.jit.fields import (
    Float32,
    Floats,
    Int8,
    Int32,
    Int64,
    Ints,
    RecordArray,
    UInt8,
    make_dtype,
)
from ers_env.engine.records import MAX_CARDS, MAX_DECK, NUM_STACKS, Game, RuleRow

MAX_GROUPS = 32  # Bit g of a group mask represents group g.
SHOWN = 0  # The group of individually known cards. It has no source cards.
# `expected_worth` has one entry per rank, then one per group from this index.
GROUP_WORTH_OFFSET = NUM_RANKS + 1
_FULL_FRACTION_THRESHOLD = 1 - 1e-5  # Larger fractions count as 1: the rest is rounding error.


class Group(Protocol):
    size: Int8  # The number of slots.
    stack_counts: Annotated[Ints, np.int8, NUM_STACKS]  # The group's slot count in each stack.
    source_size: Int8  # The number of source cards.
    source_worth: Int32  # The total worth of the source cards.
    source_mask: Int64  # Bit g is set if this group holds a fraction of group g's source cards.
    holder_mask: Int64  # Bit g is set if group g holds a fraction of this group's source cards.
    source_rank_counts: Annotated[Ints, np.int8, NUM_RANKS + 1]
    source_card_counts: Annotated[Ints, np.int8, NUM_SUITS * (NUM_RANKS + 1)]
    fractions: Annotated[Floats, np.float32, MAX_GROUPS]  # Valid for groups in `source_mask`.


class SlotBelief(Protocol):
    """The public information about one slot."""

    stack: UInt8
    group: UInt8
    card: UInt8  # `NO_CARD` unless `group` is `SHOWN`.
    # Index into `expected_worth`: the rank if shown, else `GROUP_WORTH_OFFSET + group`.
    worth_index: UInt8


class BeliefState(Protocol):
    """The perfect-recall knowledge of one game. It is public, so all seats share it."""

    used_group_mask: Int64  # Bit g is set if group g (not `SHOWN`) has slots or source cards.
    stack_worth: Annotated[Ints, np.int32, NUM_STACKS]

    # Predictions for the next card.
    slap_odds: Float32  # The probability that the next card is slappable.
    slap_worth: Float32  # The next card's expected worth, with non-slappable cards counted as 0.
    next_odds: Annotated[Floats, np.float32, NUM_RANKS + 1]  # The probability of each rank.

    # The expected worth of one card: by rank, then by group.
    expected_worth: Annotated[Ints, np.int32, GROUP_WORTH_OFFSET + MAX_GROUPS]
    slot_beliefs: Annotated[RecordArray[SlotBelief], make_dtype(SlotBelief), MAX_CARDS]
    groups: Annotated[RecordArray[Group], make_dtype(Group), MAX_GROUPS]


BELIEF_STATE = make_dtype(BeliefState)
_GROUP_BYTES = make_dtype(Group).itemsize
_BYTES_BEFORE_GROUPS = BELIEF_STATE.itemsize - MAX_GROUPS * _GROUP_BYTES
# The bytes that most ticks read: a belief state up to the slots of one deck, and a group up to its
# first fractions.
_HOT_BYTES = _BYTES_BEFORE_GROUPS - MAX_DECK * make_dtype(SlotBelief).itemsize
_HOT_GROUP_BYTES = _GROUP_BYTES - CACHE_LINE


@inline_function
def prefetch_belief_state(belief_states: RecordArray[BeliefState] | None, table_index: int) -> None:
    """Prefetch explicitly: the stride of `belief_states` is too large for hardware prefetching."""
    if belief_states is not None:
        prefetch_row(belief_states, table_index, _HOT_BYTES)


@inline_function
def prefetch_groups(belief_state: BeliefState | None, game: Game) -> None:
    """Prefetch the groups that may hold the next card. Prefetch both arguments beforehand."""
    if belief_state is not None and game.has_belief_state:
        prefetch_row(belief_state.groups, SHOWN, CACHE_LINE)
        _prefetch_top_group(belief_state, game, game.flipper)
        _prefetch_top_group(
            belief_state, game, max(find_next_seat(game.has_cards_mask, game.flipper), 0)
        )


@inline_function
def _prefetch_top_group(belief_state: BeliefState, game: Game, seat_index: int) -> None:
    prefetch_row(
        belief_state.groups,
        belief_state.slot_beliefs[game.head[seat_index]].group,
        _HOT_GROUP_BYTES,
    )


@inline_function
def copy_belief_state(target: BeliefState, belief_state: BeliefState) -> None:
    """Copy `belief_state` to `target`, up to the last used group, since most groups are unused."""
    num_groups = SHOWN + 1
    while belief_state.used_group_mask >> num_groups:
        num_groups += 1
    copy_record(target, belief_state, _BYTES_BEFORE_GROUPS + num_groups * _GROUP_BYTES)


@inline_function
def clear_group(belief_state: BeliefState, group_index: int) -> None:
    group = belief_state.groups[group_index]
    belief_state.expected_worth[GROUP_WORTH_OFFSET + group_index] = 0
    group.size = group.source_size = group.source_worth = group.source_mask = group.holder_mask = 0
    for stack_index in range(NUM_STACKS):
        group.stack_counts[stack_index] = 0
    for rank in range(NUM_RANKS + 1):
        group.source_rank_counts[rank] = 0
    for card in range(NUM_SUITS * (NUM_RANKS + 1)):
        group.source_card_counts[card] = 0


@inline_function
def allocate_group(belief_state: BeliefState) -> int:
    """Return a free group's index. If none is free, reuse the smallest, losing some precision."""
    free_mask = make_full_mask(MAX_GROUPS) & ~belief_state.used_group_mask & ~(1 << SHOWN)
    if not free_mask:
        return _find_smallest_group(belief_state)
    clear_group(belief_state, find_lowest_bit(free_mask))
    belief_state.used_group_mask |= free_mask & -free_mask
    return find_lowest_bit(free_mask)


@device_function
def _find_smallest_group(belief_state: BeliefState) -> int:
    smallest_index, min_cards = SHOWN, 2 * MAX_CARDS + 1
    for group_index in range(SHOWN + 1, MAX_GROUPS):
        num_cards = (
            belief_state.groups[group_index].size + belief_state.groups[group_index].source_size
        )
        smallest_index = group_index if num_cards < min_cards else smallest_index
        min_cards = min(num_cards, min_cards)
    return smallest_index


@device_function
def assign_new_cards(belief_state: BeliefState, group_index: int, num_added: int) -> None:
    """Assign `num_added` new source cards entirely to their group, and rescale other holders."""
    fraction = num_added / belief_state.groups[group_index].source_size
    holder_mask = belief_state.groups[group_index].holder_mask
    while holder_mask:
        holder_index, holder_mask = find_lowest_bit(holder_mask), holder_mask & (holder_mask - 1)
        belief_state.groups[holder_index].fractions[group_index] *= 1 - fraction
        update_group_worth(belief_state, holder_index)
    _add_fraction(belief_state, group_index, group_index, fraction)


@inline_function
def add_source_card(group: Group, rules: RuleRow, card: int, num_copies: int) -> None:
    group.source_size += num_copies
    group.source_card_counts[card] += num_copies
    group.source_rank_counts[get_rank(card)] += num_copies
    group.source_worth += num_copies * rules.belief_worth[get_rank(card)]


@inline_function
def _add_fraction(
    belief_state: BeliefState, group_index: int, source_index: int, fraction: float
) -> None:
    group = belief_state.groups[group_index]
    group.fractions[source_index] = fraction + (
        group.fractions[source_index] if (group.source_mask >> source_index) & 1 else 0
    )
    group.source_mask |= 1 << source_index
    belief_state.groups[source_index].holder_mask |= 1 << group_index


@inline_function
def _remove_fraction(belief_state: BeliefState, group_index: int, source_index: int) -> None:
    belief_state.groups[group_index].source_mask &= ~(1 << source_index)
    belief_state.groups[source_index].holder_mask &= ~(1 << group_index)


@device_function
def transfer_fraction(
    belief_state: BeliefState, from_index: int, to_index: int, source_mask: int, fraction: float
) -> None:
    """Move `fraction` of what group `from_index` holds of each source to group `to_index`."""
    group = belief_state.groups[from_index]
    while source_mask:
        source_index, source_mask = find_lowest_bit(source_mask), source_mask & (source_mask - 1)
        moved_fraction = group.fractions[source_index] * min(fraction, 1)
        group.fractions[source_index] -= moved_fraction
        if fraction > _FULL_FRACTION_THRESHOLD:
            _remove_fraction(belief_state, from_index, source_index)
        _add_fraction(belief_state, to_index, source_index, moved_fraction)


@inline_function
def remove_shown_card(
    belief_state: BeliefState, rules: RuleRow, group_index: int, card: int
) -> None:
    """Remove `card`, which was just shown, from group `group_index`."""
    source_index = _find_most_probable_source(belief_state, group_index, card)
    if source_index != SHOWN:
        add_source_card(belief_state.groups[source_index], rules, card, -1)
        if (
            belief_state.groups[source_index].holder_mask != 1 << group_index
            or not belief_state.groups[source_index].source_size
        ):
            _rebalance_holders(belief_state, group_index, source_index)
    update_group_worth(belief_state, group_index)


@inline_function
def _find_most_probable_source(belief_state: BeliefState, group_index: int, card: int) -> int:
    """Return the most probable source of `card`. With two decks, several can have a copy."""
    group, best_index, max_weight = belief_state.groups[group_index], SHOWN, 0.0
    source_mask = group.source_mask
    while source_mask:
        source_index, source_mask = find_lowest_bit(source_mask), source_mask & (source_mask - 1)
        weight = (
            group.fractions[source_index]
            * belief_state.groups[source_index].source_card_counts[card]
        )
        best_index = source_index if weight > max_weight else best_index
        max_weight = max(weight, max_weight)
    return best_index if max_weight else _find_any_source(belief_state, card)


@device_function
def _find_any_source(belief_state: BeliefState, card: int) -> int:
    """Return any source of `card`, or `SHOWN`. A fallback, since fractions are approximate."""
    for source_index in range(MAX_GROUPS):
        source = belief_state.groups[source_index]
        if (belief_state.used_group_mask >> source_index) & 1 and source.source_card_counts[card]:
            return source_index
    return SHOWN


@device_function
def _rebalance_holders(belief_state: BeliefState, group_index: int, source_index: int) -> None:
    """Compensate the other holders of the shown card with fractions of other cards."""
    holder_mask = belief_state.groups[source_index].holder_mask
    while holder_mask:
        holder_index, holder_mask = find_lowest_bit(holder_mask), holder_mask & (holder_mask - 1)
        deficit = belief_state.groups[holder_index].fractions[source_index]
        if not belief_state.groups[source_index].source_size:
            _remove_fraction(belief_state, holder_index, source_index)
        if holder_index != group_index:
            _compensate_holder(belief_state, group_index, holder_index, deficit)
            update_group_worth(belief_state, holder_index)
    _release_group_if_empty(belief_state, source_index)


@inline_function
def _compensate_holder(
    belief_state: BeliefState, group_index: int, holder_index: int, deficit: float
) -> None:
    """Transfer `deficit` expected cards to `holder_index`: from shared sources, then from any."""
    group = belief_state.groups[group_index]
    shared_mask = group.source_mask & belief_state.groups[holder_index].source_mask
    expected_count = count_expected_cards(belief_state, group, shared_mask)
    fraction = deficit / expected_count if expected_count else 1
    transfer_fraction(belief_state, group_index, holder_index, shared_mask, fraction)
    if deficit * _FULL_FRACTION_THRESHOLD > expected_count:
        remaining_count = count_expected_cards(belief_state, group, group.source_mask)
        fraction = (deficit - expected_count) / remaining_count if remaining_count else 1
        transfer_fraction(belief_state, group_index, holder_index, group.source_mask, fraction)


@inline_function
def count_expected_cards(belief_state: BeliefState, group: Group, source_mask: int) -> float:
    """Return the expected number of cards in `group` from the sources in `source_mask`."""
    expected_count = 0.0
    while source_mask:
        source_index, source_mask = find_lowest_bit(source_mask), source_mask & (source_mask - 1)
        expected_count += (
            group.fractions[source_index] * belief_state.groups[source_index].source_size
        )
    return expected_count


@inline_function
def update_group_worth(belief_state: BeliefState, group_index: int) -> None:
    """Recompute a group's expected worth, and update the stacks that contain its slots."""
    group, expected_count, total_worth = belief_state.groups[group_index], 0.0, 0.0
    source_mask = group.source_mask
    while source_mask:
        source_index, source_mask = find_lowest_bit(source_mask), source_mask & (source_mask - 1)
        expected_count += (
            group.fractions[source_index] * belief_state.groups[source_index].source_size
        )
        total_worth += (
            group.fractions[source_index] * belief_state.groups[source_index].source_worth
        )
        if not group.size:
            _remove_fraction(belief_state, group_index, source_index)
    worth_delta = (
        int(total_worth / expected_count)
        - belief_state.expected_worth[GROUP_WORTH_OFFSET + group_index]
        if expected_count
        else 0
    )
    belief_state.expected_worth[GROUP_WORTH_OFFSET + group_index] += worth_delta
    for stack_index in range(NUM_STACKS):
        belief_state.stack_worth[stack_index] += worth_delta * group.stack_counts[stack_index]
    _release_group_if_empty(belief_state, group_index)


@inline_function
def _release_group_if_empty(belief_state: BeliefState, group_index: int) -> None:
    group = belief_state.groups[group_index]
    belief_state.used_group_mask &= ~(
        ((group.size | group.source_size | group.holder_mask | group.source_mask) == 0)
        << group_index
    )
