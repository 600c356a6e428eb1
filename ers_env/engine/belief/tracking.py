"""Belief tracking: updates each slot's belief from public events only.

The set of dealt cards and the slots of each stack are public. The card in a slot is read only after
it has been shown.
"""

from ers_env.engine.belief.next_card import update_next_card_probabilities
from ers_env.engine.belief.state import (
    GROUP_WORTH_OFFSET,
    SHOWN,
    BeliefState,
    SlotBelief,
    add_source_card,
    allocate_group,
    assign_new_cards,
    clear_group,
    remove_shown_card,
    transfer_fraction,
    update_group_worth,
)
from ers_env.engine.cards import NO_CARD, NUM_RANKS, get_rank
from ers_env.engine.jit.compiler import device_function, find_lowest_bit, inline_function
from ers_env.engine.records import BY_SLAP, NO_SEAT, NUM_STACKS, PILE, Game, RuleRow
from ers_env.engine.stacks import KNOWN, get_card


@device_function
def initialize_belief_state(belief_state: BeliefState, game: Game, rules: RuleRow) -> None:
    """Start tracking beliefs. `game` must be at its first tick."""
    game.has_belief_state, belief_state.used_group_mask = True, 0
    for rank in range(NUM_RANKS + 1):
        belief_state.expected_worth[rank] = rules.belief_worth[rank]
    clear_group(belief_state, SHOWN)
    group_index = allocate_group(belief_state)
    deal_group = belief_state.groups[group_index]
    deal_group.size = game.dealt
    for stack_index in range(NUM_STACKS):
        slot_index = game.head[stack_index]
        deal_group.stack_counts[stack_index] = game.stack_sizes[stack_index]
        belief_state.stack_worth[stack_index] = 0
        for _ in range(game.stack_sizes[stack_index]):
            _set_slot_belief(
                belief_state.slot_beliefs[slot_index], stack_index, group_index, NO_CARD
            )
            add_source_card(deal_group, rules, get_card(game, slot_index), 1)
            slot_index = game.next_slot[slot_index]
    assign_new_cards(belief_state, group_index, game.dealt)
    update_group_worth(belief_state, group_index)
    if game.show_tick:
        update_after_flip(belief_state, game, rules)
    update_next_card_probabilities(belief_state, game, rules)


@inline_function
def update_after_flip(belief_state: BeliefState, game: Game, rules: RuleRow) -> None:
    _update_slots(belief_state, game, rules, game.tail[PILE], 1, PILE)


@inline_function
def update_after_slaps(belief_state: BeliefState, game: Game, rules: RuleRow) -> None:
    """Apply the burns, payments and pile collection that followed the card on show."""
    if game.burner_mask:
        _update_after_burns(belief_state, game, rules)
    if game.taker != NO_SEAT:
        _update_after_collection(belief_state, game, rules, game.taker)
    update_next_card_probabilities(belief_state, game, rules)


@inline_function
def _update_after_burns(belief_state: BeliefState, game: Game, rules: RuleRow) -> None:
    slot_index = game.head[PILE]
    # Burned cards are at the bottom of the pile.
    while game.stack_sizes[PILE] and belief_state.slot_beliefs[slot_index].stack != PILE:
        slot_index = _update_slots(belief_state, game, rules, slot_index, 1, PILE)
    if game.payee != NO_SEAT:
        _update_slots(
            belief_state,
            game,
            rules,
            game.head[game.payee],
            game.stack_sizes[game.payee],
            game.payee,
        )


@inline_function
def _update_after_collection(
    belief_state: BeliefState, game: Game, rules: RuleRow, seat_index: int
) -> None:
    if game.taken_how == BY_SLAP and rules.shuffle_stack_after_slap:
        _update_after_shuffle(
            belief_state,
            game,
            rules,
            game.head[seat_index],
            game.stack_sizes[seat_index],
            seat_index,
        )
    elif game.taken_how == BY_SLAP and rules.shuffle_slapped_pile:
        _update_after_shuffle(
            belief_state, game, rules, game.taken_head, game.taken_cards, seat_index
        )
    else:
        _update_slots(belief_state, game, rules, game.taken_head, game.taken_cards, seat_index)


@inline_function
def _update_slots(
    belief_state: BeliefState,
    game: Game,
    rules: RuleRow,
    slot_index: int,
    num_cards: int,
    stack_index: int,
) -> int:
    """Record the stack and any face-up cards of `num_cards` linked slots. Return the next slot."""
    for _ in range(num_cards):
        slot_belief = belief_state.slot_beliefs[slot_index]
        group_index = slot_belief.group
        if group_index != SHOWN and game.face[slot_index] >= KNOWN:
            _assign_slot_group(
                belief_state, slot_belief, stack_index, SHOWN, get_card(game, slot_index)
            )
            remove_shown_card(belief_state, rules, group_index, slot_belief.card)
        else:
            _move_slot(belief_state, slot_belief, stack_index)
        slot_index = game.next_slot[slot_index]
    return slot_index


@device_function
def _update_after_shuffle(
    belief_state: BeliefState,
    game: Game,
    rules: RuleRow,
    slot_index: int,
    num_cards: int,
    seat_index: int,
) -> None:
    """Move `num_cards` linked slots, starting at `slot_index`, into a new group."""
    group_index = allocate_group(belief_state)
    changed_mask, num_added = 1 << group_index, 0
    for _ in range(num_cards):
        slot_belief = belief_state.slot_beliefs[slot_index]
        if slot_belief.group == SHOWN:
            add_source_card(belief_state.groups[group_index], rules, slot_belief.card, 1)
            num_added += 1
        else:  # The slot may hold any card of its group, so move a fraction of each source.
            old_group = belief_state.groups[slot_belief.group]
            transfer_fraction(
                belief_state,
                slot_belief.group,
                group_index,
                old_group.source_mask,
                1 / old_group.size,
            )
            changed_mask |= 1 << slot_belief.group
        _assign_slot_group(belief_state, slot_belief, seat_index, group_index, NO_CARD)
        slot_index = game.next_slot[slot_index]
    if num_added:
        assign_new_cards(belief_state, group_index, num_added)
    while changed_mask:
        update_group_worth(belief_state, find_lowest_bit(changed_mask))
        changed_mask &= changed_mask - 1


@inline_function
def _move_slot(belief_state: BeliefState, slot_belief: SlotBelief, stack_index: int) -> None:
    old_stack_index = slot_belief.stack
    group = belief_state.groups[slot_belief.group]
    worth = belief_state.expected_worth[slot_belief.worth_index]
    belief_state.stack_worth[old_stack_index] -= worth
    belief_state.stack_worth[stack_index] += worth
    group.stack_counts[old_stack_index] -= 1
    group.stack_counts[stack_index] += 1
    slot_belief.stack = stack_index


@inline_function
def _assign_slot_group(
    belief_state: BeliefState,
    slot_belief: SlotBelief,
    stack_index: int,
    group_index: int,
    card: int,
) -> None:
    _update_totals(belief_state, slot_belief, -1)
    _set_slot_belief(slot_belief, stack_index, group_index, card)
    _update_totals(belief_state, slot_belief, 1)


@inline_function
def _set_slot_belief(
    slot_belief: SlotBelief, stack_index: int, group_index: int, card: int
) -> None:
    slot_belief.stack, slot_belief.group, slot_belief.card = stack_index, group_index, card
    slot_belief.worth_index = (
        get_rank(card) if group_index == SHOWN else GROUP_WORTH_OFFSET + group_index
    )


@inline_function
def _update_totals(
    belief_state: BeliefState, slot_belief: SlotBelief, slot_count_delta: int
) -> None:
    stack_index, group = slot_belief.stack, belief_state.groups[slot_belief.group]
    belief_state.stack_worth[stack_index] += (
        slot_count_delta * belief_state.expected_worth[slot_belief.worth_index]
    )
    group.size += slot_count_delta
    group.stack_counts[stack_index] += slot_count_delta


@inline_function
def get_slot_worth(belief_state: BeliefState, slot_index: int) -> int:
    """Return the expected worth of the card in `slot_index`."""
    return belief_state.expected_worth[belief_state.slot_beliefs[slot_index].worth_index]
