"""The probability distribution of the next card, computed from the belief state."""

import numpy as np

from ers_env.engine.belief.state import SHOWN, BeliefState, Group, count_expected_cards
from ers_env.engine.bit_masks import has_bit
from ers_env.engine.cards import ACE, JOKER, NUM_RANKS, get_rank, make_card, make_rank_mask
from ers_env.engine.jit.compiler import find_lowest_bit, inline_function
from ers_env.engine.records import NO_SEAT, Game, RuleRow

# Card mask: every rank, in all suits.
_ALL_SUITS_MASK = sum(make_rank_mask(rank) for rank in range(ACE, JOKER + 1))
# Card mask: every rank, in suit 0 only.
_FIRST_SUIT_MASK = sum(1 << make_card(rank, 0) for rank in range(ACE, JOKER + 1))


@inline_function
def update_next_card_probabilities(belief_state: BeliefState, game: Game, rules: RuleRow) -> None:
    belief_state.slap_odds = belief_state.slap_worth = 0
    for rank in range(NUM_RANKS + 1):
        belief_state.next_odds[rank] = 0
    if game.winner == NO_SEAT and rules.risk_slaps:
        slot_belief = belief_state.slot_beliefs[game.head[game.flipper]]
        if slot_belief.group == SHOWN:
            belief_state.next_odds[get_rank(slot_belief.card)] = 1
            is_slappable = has_bit(slot_belief.card, game.slappable_card_mask)
            _add_slappable_card(belief_state, rules, slot_belief.card, is_slappable)
        else:
            _add_group_probabilities(
                belief_state, game, rules, belief_state.groups[slot_belief.group]
            )


@inline_function
def _add_group_probabilities(
    belief_state: BeliefState, game: Game, rules: RuleRow, group: Group
) -> None:
    source_mask = group.source_mask
    expected_count = count_expected_cards(belief_state, group, group.source_mask)
    while source_mask and expected_count:
        source_index, source_mask = find_lowest_bit(source_mask), source_mask & (source_mask - 1)
        source = belief_state.groups[source_index]
        probability = group.fractions[source_index] / expected_count
        _add_source_probabilities(belief_state, game, rules, source, probability)
    belief_state.slap_odds = min(belief_state.slap_odds, 1)


@inline_function
def _add_source_probabilities(
    belief_state: BeliefState, game: Game, rules: RuleRow, source: Group, probability: float
) -> None:
    """Accumulate the source cards of `source`, each of which is next with `probability`."""
    for rank in range(NUM_RANKS + 1):
        increment = np.float32(probability) * np.float32(source.source_rank_counts[rank])
        rank_probability = belief_state.next_odds[rank] + increment
        belief_state.next_odds[rank] = min(rank_probability, np.float32(1))  # type: ignore[call-overload]
    reads_suits = rules.patterns.reads_suits
    slappable_mask = game.slappable_card_mask & (
        _ALL_SUITS_MASK if reads_suits else _FIRST_SUIT_MASK
    )
    while slappable_mask:
        card = find_lowest_bit(slappable_mask)
        slappable_mask = slappable_mask & (slappable_mask - 1)
        num_copies = (
            source.source_card_counts[card]
            if reads_suits
            else source.source_rank_counts[get_rank(card)]
        )
        _add_slappable_card(belief_state, rules, card, probability * num_copies)


@inline_function
def _add_slappable_card(
    belief_state: BeliefState, rules: RuleRow, card: int, probability: float
) -> None:
    belief_state.slap_odds += probability
    belief_state.slap_worth += probability * rules.belief_worth[get_rank(card)]
