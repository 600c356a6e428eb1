"""The belief fields of a seat's view, computed from the belief state."""

import numpy as np

from ers_env.engine.belief.state import SHOWN, BeliefState
from ers_env.engine.belief.tracking import get_slot_worth
from ers_env.engine.bit_masks import find_next_seat, has_bit, make_bit_mask
from ers_env.engine.cards import AVERAGE_WORTH, NUM_RANKS, make_card
from ers_env.engine.jit.compiler import inline_function, to_float_flag
from ers_env.engine.jit.fields import Floats
from ers_env.engine.records import MAX_SEATS, NEXT_CARDS, NO_SEAT, PILE, Game, RuleRow, View

_WORTH_SCALE = np.float32(1 / AVERAGE_WORTH)


@inline_function
def fill_optional_beliefs(
    view: View,
    game: Game,
    rules: RuleRow,
    belief_state: BeliefState | None,
    seat_index: int,
    with_beliefs: bool,
) -> None:
    if belief_state is not None and with_beliefs:
        fill_beliefs(view, game, rules, belief_state, seat_index)
    else:
        _clear_beliefs(view)


@inline_function
def fill_beliefs(
    view: View, game: Game, rules: RuleRow, belief_state: BeliefState, seat_index: int
) -> None:
    view.counted = True
    view.known = belief_state.groups[SHOWN].size
    view.risk_edge = rules.risk_edge[seat_index]
    _fill_stack_worth(view, rules, belief_state, seat_index)
    _fill_top_worth(view.my_top_worth, game, belief_state, seat_index)
    _fill_top_worth(view.rival_top_worth, game, belief_state, _find_next_rival(game, seat_index))
    _fill_risk_slap_fields(view, game, rules, belief_state, seat_index)


@inline_function
def _clear_beliefs(view: View) -> None:
    view.counted, view.known = False, 0
    view.slap_odds = view.next_worth = view.pile_worth = view.burn_worth = 0
    view.risk_edge = view.bet = 0
    for rank in range(NUM_RANKS + 1):
        view.next_odds[rank] = 0
    for index in range(MAX_SEATS):
        view.stack_worth[index] = 0
    for index in range(NEXT_CARDS):
        view.my_top_worth[index] = view.rival_top_worth[index] = 0


@inline_function
def _fill_stack_worth(
    view: View, rules: RuleRow, belief_state: BeliefState, observer_index: int
) -> None:
    view.pile_worth = _normalize_worth(belief_state.stack_worth[PILE])
    for relative_index in range(MAX_SEATS):
        seat_index = (
            observer_index
            + relative_index
            - rules.seats * (observer_index + relative_index >= rules.seats)
        )
        view.stack_worth[relative_index] = (
            _normalize_worth(belief_state.stack_worth[seat_index])
            if relative_index < rules.seats
            else 0
        )


@inline_function
def _find_next_rival(game: Game, seat_index: int) -> int:
    """Return the first other seat with cards, starting from the flipper, or `NO_SEAT`."""
    return find_next_seat(
        game.has_cards_mask & ~make_bit_mask(seat_index),
        (game.flipper - 1 + game.show_tick) % MAX_SEATS,
    )


@inline_function
def _fill_top_worth(
    top_worths: Floats, game: Game, belief_state: BeliefState, seat_index: int
) -> None:
    """Write the expected worth of the top `NEXT_CARDS` cards of `seat_index` to `top_worths`.

    Reading past a stack's tail is safe, since every link is a valid slot.
    """
    num_cards = game.stack_sizes[max(seat_index, 0)] * (seat_index != NO_SEAT)
    slot_index = game.head[max(seat_index, 0)]
    for index in range(NEXT_CARDS):  # Multiplying by a flag avoids a mispredicted branch.
        top_worths[index] = _normalize_worth(
            get_slot_worth(belief_state, slot_index) * (index < num_cards)
        )
        slot_index = game.next_slot[slot_index]


@inline_function
def _fill_risk_slap_fields(
    view: View, game: Game, rules: RuleRow, belief_state: BeliefState, seat_index: int
) -> None:
    is_flip_pending = (not game.show_tick) & (game.winner == NO_SEAT)
    pending_flag = to_float_flag(is_flip_pending)
    for rank in range(NUM_RANKS + 1):
        view.next_odds[rank] = belief_state.next_odds[rank] * pending_flag
    view.slap_odds = belief_state.slap_odds * pending_flag
    view.next_worth = (
        _normalize_worth(get_slot_worth(belief_state, game.head[game.flipper])) * pending_flag
    )
    view.burn_worth = _compute_burn_worth(
        game, rules, belief_state, seat_index, is_flip_pending & (game.flipper == seat_index)
    )
    expected_gain = (
        belief_state.slap_odds * view.pile_worth + belief_state.slap_worth / AVERAGE_WORTH
    )
    burn_probability = (
        _compute_slap_allowed_probability(game, rules, belief_state) - belief_state.slap_odds
    )
    view.bet = (view.risk_edge * expected_gain - burn_probability * view.burn_worth) * pending_flag


@inline_function
def _compute_slap_allowed_probability(
    game: Game, rules: RuleRow, belief_state: BeliefState
) -> float:
    if rules.slap_last_attempt or game.attempts != 1:
        return 1.0
    probability = 0.0
    for rank in range(NUM_RANKS + 1):
        is_allowed = has_bit(make_card(rank, 0), rules.last_attempt_card_mask)
        probability += belief_state.next_odds[rank] * is_allowed
    return probability


@inline_function
def _compute_burn_worth(
    game: Game, rules: RuleRow, belief_state: BeliefState, seat_index: int, flips_first: bool
) -> float:
    """Return the expected worth lost to a false slap. If `flips_first`, skip the top card."""
    num_cards, burn_worth = game.stack_sizes[seat_index] - flips_first, 0
    top_slot, second_slot = game.head[seat_index], game.next_slot[game.head[seat_index]]
    slot_index = second_slot if flips_first else top_slot
    for index in range(rules.burn):
        burn_worth = burn_worth + get_slot_worth(belief_state, slot_index) * (index < num_cards)
        slot_index = game.next_slot[slot_index]
    return _normalize_worth(burn_worth)


@inline_function
def _normalize_worth(worth: int) -> float:
    """Scale `worth` so that an average card has worth 1."""
    return float(np.float32(worth) * _WORTH_SCALE)
