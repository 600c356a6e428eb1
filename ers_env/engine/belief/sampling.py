"""Resampling of the face-down cards from the belief state alone.

Shuffling the true cards within their groups would be simpler, but would leak which group received a
card that was burned face down.
"""

from collections.abc import Callable
from typing import Annotated, Protocol

import numpy as np

from ers_env.engine.belief.state import MAX_GROUPS, SHOWN, BeliefState
from ers_env.engine.bit_masks import has_bit
from ers_env.engine.cards import ACE, NUM_RANKS, NUM_SUITS, make_card
from ers_env.engine.jit.compiler import (
    count_bits,
    device_function,
    find_lowest_bit,
    inline_function,
    make_stack_allocator,
)
from ers_env.engine.jit.fields import Array, Floats, Int64, Ints, make_dtype
from ers_env.engine.records import MAX_CARDS, Game
from ers_env.engine.rng import DEAL_STREAM, draw_bits, hash_combine, sample_below, sample_uniform

_NO_SLOT = -1
_FRACTION_EPSILON = 1e-6  # Replaces a fraction of 0, to avoid division by zero.


class HiddenCards(Protocol):
    """One game's face-down slots and cards, each sorted by group."""

    next_slot_index: Int64  # The slot flipped next if face down, else `_NO_SLOT`. Not in `slots`.
    slots: Annotated[Ints, np.uint8, MAX_CARDS]
    slot_offsets: Annotated[Ints, np.uint8, MAX_GROUPS]  # Start index in `slots`, by group.
    slot_counts: Annotated[Ints, np.uint8, MAX_GROUPS]
    cards: Annotated[Ints, np.uint8, MAX_CARDS + 1]
    card_offsets: Annotated[Ints, np.uint8, MAX_GROUPS]  # Start index in `cards`, by group.

    num_groups: Int64  # The number of entries in `group_order`.
    group_order: Annotated[Ints, np.uint8, MAX_GROUPS]  # Groups are filled in reverse order.
    # Indexed by group and source: the probability that a card of the source is in the group, given
    # that no earlier group drew it.
    weights: Annotated[Array, np.float32, (MAX_GROUPS, MAX_GROUPS)]
    # By source: the total fraction in the groups sorted so far, which are filled later.
    later_fractions: Annotated[Floats, np.float32, MAX_GROUPS]

    # The state of the current sample.
    remaining_counts: Annotated[Ints, np.uint8, MAX_GROUPS]  # Undrawn source cards, by group.
    nonempty_mask: Int64  # Bit g is set if `remaining_counts[g] > 0`.


allocate_hidden_cards: Callable[[], HiddenCards] = make_stack_allocator(make_dtype(HiddenCards))


@device_function
def list_hidden_cards(hidden_cards: HiddenCards, belief_state: BeliefState, game: Game) -> None:
    """Initialize `hidden_cards` for any number of samples. Does not read `game.face`."""
    next_slot_index = game.head[game.flipper]
    is_hidden = (
        game.stack_sizes[game.flipper] > 0
        and belief_state.slot_beliefs[next_slot_index].group != SHOWN
    )
    hidden_cards.next_slot_index = next_slot_index if is_hidden else _NO_SLOT
    _list_cards(hidden_cards, belief_state)
    _list_slots(hidden_cards, belief_state, game)
    _sort_groups(hidden_cards, belief_state)


@inline_function
def _list_cards(hidden_cards: HiddenCards, belief_state: BeliefState) -> None:
    group_mask, offset = belief_state.used_group_mask, 0
    while group_mask:
        group_index, group_mask = find_lowest_bit(group_mask), group_mask & (group_mask - 1)
        group, hidden_cards.card_offsets[group_index] = belief_state.groups[group_index], offset
        for card in range(make_card(ACE, 0), NUM_SUITS * (NUM_RANKS + 1)):
            num_copies = group.source_card_counts[card]
            hidden_cards.cards[offset] = card  # The unconditional write avoids a branch.
            for copy_index in range(1, num_copies):
                hidden_cards.cards[offset + copy_index] = card
            offset += num_copies


@inline_function
def _list_slots(hidden_cards: HiddenCards, belief_state: BeliefState, game: Game) -> None:
    group_mask, offset = belief_state.used_group_mask, 0
    while group_mask:
        group_index, group_mask = find_lowest_bit(group_mask), group_mask & (group_mask - 1)
        hidden_cards.slot_offsets[group_index], hidden_cards.slot_counts[group_index] = offset, 0
        offset += belief_state.groups[group_index].size
    for slot_index in range(game.dealt):
        group_index = belief_state.slot_beliefs[slot_index].group
        if group_index != SHOWN and slot_index != hidden_cards.next_slot_index:
            index = hidden_cards.slot_offsets[group_index] + hidden_cards.slot_counts[group_index]
            hidden_cards.slots[index] = slot_index
            hidden_cards.slot_counts[group_index] += 1


@inline_function
def _sort_groups(hidden_cards: HiddenCards, belief_state: BeliefState) -> None:
    """Compute `group_order` and `weights`. The most constrained groups are filled first.

    A group with fewer sources is more constrained.
    """
    for source_index in range(MAX_GROUPS):
        hidden_cards.later_fractions[source_index] = _FRACTION_EPSILON
    pending_mask = belief_state.used_group_mask
    hidden_cards.num_groups = count_bits(belief_state.used_group_mask)
    for order_index in range(hidden_cards.num_groups):
        group_index = _find_group_with_most_sources(belief_state, pending_mask)
        hidden_cards.group_order[order_index] = group_index
        pending_mask &= ~(1 << group_index)
        source_mask = belief_state.groups[group_index].source_mask
        while source_mask:
            source_index = find_lowest_bit(source_mask)
            source_mask = source_mask & (source_mask - 1)
            fraction = belief_state.groups[group_index].fractions[source_index]
            hidden_cards.weights[group_index, source_index] = (
                fraction / hidden_cards.later_fractions[source_index]
            )
            hidden_cards.later_fractions[source_index] += fraction


@inline_function
def _find_group_with_most_sources(belief_state: BeliefState, group_mask: int) -> int:
    best_index, max_sources = SHOWN, -1
    while group_mask:
        group_index, group_mask = find_lowest_bit(group_mask), group_mask & (group_mask - 1)
        num_sources = count_bits(belief_state.groups[group_index].source_mask)
        best_index = group_index if num_sources > max_sources else best_index
        max_sources = max(num_sources, max_sources)
    return best_index


@device_function
def sample_hidden_cards(hidden_cards: HiddenCards, belief_state: BeliefState, game: Game) -> None:
    """Randomly assign `hidden_cards` to the face-down slots of `game`, using `game.key`."""
    group_mask = belief_state.used_group_mask
    hidden_cards.nonempty_mask = 0
    key = draw_bits(game, DEAL_STREAM, 0)
    while group_mask:
        group_index, group_mask = find_lowest_bit(group_mask), group_mask & (group_mask - 1)
        hidden_cards.remaining_counts[group_index] = belief_state.groups[group_index].source_size
        hidden_cards.nonempty_mask |= (
            belief_state.groups[group_index].source_size > 0
        ) << group_index
    if hidden_cards.next_slot_index != _NO_SLOT:
        _draw_next_card(hidden_cards, belief_state, game, hash_combine(key, MAX_CARDS))
    for order_index in range(hidden_cards.num_groups - 1, -1, -1):
        group_index = hidden_cards.group_order[order_index]
        _fill_group(
            hidden_cards, game, group_index, belief_state.groups[group_index].source_mask, key
        )


@inline_function
def _draw_next_card(
    hidden_cards: HiddenCards, belief_state: BeliefState, game: Game, random_bits: int
) -> None:
    """Draw the next card first, so that its distribution matches the belief state exactly."""
    group_index = belief_state.slot_beliefs[hidden_cards.next_slot_index].group
    source_mask = belief_state.groups[group_index].source_mask
    fractions = belief_state.groups[group_index].fractions
    threshold = sample_uniform(random_bits >> 32) * _sum_remaining_weight(
        hidden_cards, source_mask, fractions
    )
    source_index = _select_source(hidden_cards, group_index, source_mask, fractions, threshold)
    game.face[hidden_cards.next_slot_index] = _draw_card(hidden_cards, source_index, random_bits)


@inline_function
def _fill_group(
    hidden_cards: HiddenCards, game: Game, group_index: int, source_mask: int, key: int
) -> None:
    """Fill a group's slots, shuffling on insertion since probable cards tend to be drawn first."""
    offset, weights = hidden_cards.slot_offsets[group_index], hidden_cards.weights[group_index]
    total_weight = _sum_remaining_weight(hidden_cards, source_mask, weights)
    for index in range(hidden_cards.slot_counts[group_index]):
        random_bits = hash_combine(key, offset + index)
        source_index = _select_source(
            hidden_cards,
            group_index,
            source_mask,
            weights,
            sample_uniform(random_bits >> 32) * total_weight,
        )
        total_weight -= weights[source_index] if has_bit(source_index, source_mask) else 0
        slot_index = hidden_cards.slots[offset + index]
        # Inside-out Fisher-Yates.
        swap_slot_index = hidden_cards.slots[
            offset + sample_below(hash_combine(random_bits, 0), index + 1)
        ]
        game.face[slot_index] = game.face[swap_slot_index]
        game.face[swap_slot_index] = _draw_card(hidden_cards, source_index, random_bits)


@inline_function
def _sum_remaining_weight(hidden_cards: HiddenCards, source_mask: int, weights: Floats) -> float:
    """Return the total weight of the undrawn cards. `weights` is per card, indexed by source."""
    total_weight = 0.0
    while source_mask:
        source_index, source_mask = find_lowest_bit(source_mask), source_mask & (source_mask - 1)
        total_weight += weights[source_index] * hidden_cards.remaining_counts[source_index]
    return total_weight


@inline_function
def _select_source(
    hidden_cards: HiddenCards, group_index: int, source_mask: int, weights: Floats, threshold: float
) -> int:
    """Return the source at which the cumulative weight of undrawn cards exceeds `threshold`."""
    source_mask &= hidden_cards.nonempty_mask
    # A group is usually its own main source, so test `group_index` first.
    if has_bit(group_index, source_mask):
        threshold -= weights[group_index] * hidden_cards.remaining_counts[group_index]
        if threshold < 0:
            return group_index
    # Fractions are approximate, so every source in `source_mask` may be exhausted.
    chosen_index = find_lowest_bit(source_mask if source_mask else hidden_cards.nonempty_mask)
    other_mask = source_mask & ~(1 << group_index)
    while other_mask:
        source_index, other_mask = find_lowest_bit(other_mask), other_mask & (other_mask - 1)
        chosen_index = source_index if threshold >= 0 else chosen_index
        threshold -= weights[source_index] * hidden_cards.remaining_counts[source_index]
    return chosen_index


@inline_function
def _draw_card(hidden_cards: HiddenCards, source_index: int, random_bits: int) -> int:
    """Draw a source card without replacement. It stays in `cards` for later samples."""
    offset, num_remaining = (
        hidden_cards.card_offsets[source_index],
        hidden_cards.remaining_counts[source_index],
    )
    chosen_index = offset + sample_below(random_bits, num_remaining)
    last_index = offset + num_remaining - 1
    card = hidden_cards.cards[chosen_index]
    hidden_cards.cards[chosen_index], hidden_cards.cards[last_index] = (
        hidden_cards.cards[last_index],
        card,
    )
    hidden_cards.remaining_counts[source_index] -= 1
    hidden_cards.nonempty_mask &= ~((num_remaining == 1) << source_index)
    return card
