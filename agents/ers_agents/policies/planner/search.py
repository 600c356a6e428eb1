"""The planner's search: evaluates both actions in many forks, using policy rollouts."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ers_agents.policies.assignment.kernels import (
    PolicyRecords,
    assign_policy,
    clear_assignment,
    compute_policy_slaps,
)
from ers_env.engine.belief.sampling import allocate_hidden_cards, list_hidden_cards
from ers_env.engine.belief.state import BELIEF_STATE, SHOWN, BeliefState, copy_belief_state
from ers_env.engine.bit_masks import has_bit, make_bit_mask
from ers_env.engine.cards import AVERAGE_WORTH
from ers_env.engine.game.fork import advance_fork, allocate_game, copy_game, fork_game
from ers_env.engine.game.tick import sample_slap_order
from ers_env.engine.jit.compiler import (
    device_function,
    find_lowest_bit,
    inline_function,
    kernel,
    make_stack_allocator,
)
from ers_env.engine.jit.fields import Array, RecordArray
from ers_env.engine.records import MAX_SEATS, NO_SEAT, Game, RuleRow
from ers_env.engine.rng import hash_combine

PLANNER_POLICY_INDEX, RIVAL_POLICY_INDEX = range(2)  # Indices in the policy pool.
MIN_FORKS = 8  # The stopping rule is evaluated at each multiple of this count.
_SEED = 0  # Fixed, so the search is independent of the game's random draws.
_MIN_GAIN = 0.1  # In cards. A smaller gain does not justify overriding the policy's action.
# Early stopping thresholds below and above `_MIN_GAIN`, in standard errors.
_REJECT_THRESHOLD, _ACCEPT_THRESHOLD = 1.2, 3.0
_RACE_SAMPLE_COUNT = 8  # Samples of a slap race, used to estimate a seat's win probability.

_allocate_belief_state: Callable[[], BeliefState] = make_stack_allocator(BELIEF_STATE)


class SearchConfig(NamedTuple):
    """The rollout policies and the search limits."""

    policy_records: PolicyRecords  # For a single table.
    max_horizon: int
    max_forks: int
    margin: float


@kernel
def plan_actions(
    search_config: SearchConfig,
    games: RecordArray[Game],
    belief_states: RecordArray[BeliefState],
    rule_rows: RecordArray[RuleRow],
    seat_ids: Array,
    risk_slap_masks: Array,
    slaps: Array,
) -> None:
    """Fill `slaps` with the planned actions. `games` are forks.

    `risk_slap_masks` carries the rivals' expected risk slaps over to the show tick.
    """
    for row_index in range(len(seat_ids)):
        table_index, seat_index = divmod(seat_ids[row_index], MAX_SEATS)
        game, belief_state = games[table_index], belief_states[table_index]
        rules = rule_rows[game.rules_index]
        slaps[row_index] = False
        if has_bit(seat_index, game.active_mask & ~game.committed_mask) and not game.over:
            _assign_rollout_policies(search_config.policy_records, rules, seat_index)
            risk_slap_mask = risk_slap_masks[row_index] * game.show_tick
            expected_slap_mask = _compute_slap_mask(search_config, game, rules, belief_state)
            default_action = slaps[row_index] = has_bit(seat_index, expected_slap_mask)
            if default_action or not _can_defer_slap(game, rules, belief_state):
                slaps[row_index] ^= _is_alternative_better(
                    search_config,
                    game,
                    rules,
                    belief_state,
                    seat_index,
                    default_action,
                    risk_slap_mask,
                )
            rival_slap_mask = expected_slap_mask & game.active_mask & ~make_bit_mask(seat_index)
            risk_slap_masks[row_index] = rival_slap_mask * (not game.show_tick)


@inline_function
def _can_defer_slap(game: Game, rules: RuleRow, belief_state: BeliefState) -> bool:
    """Return whether a risk slap cannot win, so that its burn can be deferred to the show tick."""
    return not (game.show_tick or rules.automatic_reflexes or belief_state.slap_odds)


@inline_function
def _assign_rollout_policies(
    policy_records: PolicyRecords, rules: RuleRow, planner_seat_index: int
) -> None:
    clear_assignment(policy_records.assignments[0])
    for seat_index in range(rules.seats):
        policy_index = (
            PLANNER_POLICY_INDEX if seat_index == planner_seat_index else RIVAL_POLICY_INDEX
        )
        assign_policy(
            policy_records.assignments[0], policy_records.descriptors, seat_index, policy_index
        )


@device_function
def _compute_slap_mask(
    search_config: SearchConfig, game: Game, rules: RuleRow, belief_state: BeliefState
) -> int:
    return compute_policy_slaps(search_config.policy_records, 0, game, rules, belief_state)


@inline_function
def _is_alternative_better(
    search_config: SearchConfig,
    game: Game,
    rules: RuleRow,
    belief_state: BeliefState,
    seat_index: int,
    default_action: bool,
    risk_slap_mask: int,
) -> bool:
    """Return whether the opposite of `default_action` has a significantly higher rollout value.

    Both actions use the same cards and random draws, to reduce the variance.
    """
    hidden_cards, fork = allocate_hidden_cards(), allocate_game()
    list_hidden_cards(hidden_cards, belief_state, game)
    gain_sum = squared_gain_sum = excess_gain = standard_error = 0.0
    for fork_count in range(1, search_config.max_forks + 1):
        fork_game(fork, game, rules, belief_state, hidden_cards, seat_index, _SEED, fork_count)
        fork.committed_mask = risk_slap_mask
        slap_mask = _compute_slap_mask(search_config, fork, rules, belief_state)
        rival_slap_mask = slap_mask & ~make_bit_mask(seat_index)
        alternative_mask = rival_slap_mask | ((not default_action) << seat_index)
        default_mask = rival_slap_mask | (default_action << seat_index)
        gain = _run_rollout(search_config, fork, rules, belief_state, seat_index, alternative_mask)
        gain -= _run_rollout(search_config, fork, rules, belief_state, seat_index, default_mask)
        gain_sum, squared_gain_sum = gain_sum + gain, squared_gain_sum + gain * gain
        if fork_count % MIN_FORKS == 0 or fork_count == search_config.max_forks:
            mean_gain = gain_sum / fork_count
            excess_gain = mean_gain - _MIN_GAIN
            variance = max(squared_gain_sum / fork_count - mean_gain * mean_gain, 0)
            standard_error = math.sqrt(variance / (fork_count - 1))
            if (
                excess_gain <= -_REJECT_THRESHOLD * standard_error
                or excess_gain > max(_ACCEPT_THRESHOLD, search_config.margin) * standard_error
            ):
                break
    return excess_gain > search_config.margin * standard_error


@device_function
def _run_rollout(
    search_config: SearchConfig,
    start_game: Game,
    rules: RuleRow,
    start_belief_state: BeliefState,
    seat_index: int,
    slap_mask: int,
) -> float:
    """Roll out from a tick with `slap_mask`, and return the worth of the seat's stack in cards.

    The rollout stops only when a pile is taken, since worth is unreliable during a challenge.
    """
    game, belief_state = allocate_game(), _allocate_belief_state()
    copy_game(game, start_game)
    copy_belief_state(belief_state, start_belief_state)
    # A card that is already shown does not count towards the horizon.
    race_noise, cards_left = (
        0.0,
        _compute_horizon(search_config, game, belief_state) + game.show_tick,
    )
    while True:
        slapped = advance_fork(game, rules, belief_state, slap_mask)
        if slapped:
            race_noise += slapped * _compute_race_noise(game, rules, seat_index)
        cards_left -= game.settled
        is_taken = game.settled and game.taker != NO_SEAT
        if game.over or not has_bit(seat_index, game.active_mask) or (is_taken and cards_left <= 0):
            return (belief_state.stack_worth[seat_index] - race_noise) / AVERAGE_WORTH
        slap_mask = _compute_slap_mask(search_config, game, rules, belief_state)


@inline_function
def _compute_horizon(search_config: SearchConfig, game: Game, belief_state: BeliefState) -> int:
    """Return the rollout length in cards. With few known cards, a long rollout adds only noise."""
    known_fraction = belief_state.groups[SHOWN].size / game.dealt
    return max(math.ceil(search_config.max_horizon * known_fraction * known_fraction), 1)


@inline_function
def _compute_race_noise(game: Game, rules: RuleRow, seat_index: int) -> float:
    """Return the seat's actual minus expected fraction of a slapped pile. The mean is zero."""
    original_key, win_count = game.key, 0
    for sample_index in range(_RACE_SAMPLE_COUNT):
        game.key = hash_combine(original_key, sample_index)
        win_count += _sample_race_winner(game, rules) == seat_index
    game.key = original_key
    return (game.taker == seat_index) - win_count / _RACE_SAMPLE_COUNT


@inline_function
def _sample_race_winner(game: Game, rules: RuleRow) -> int:
    earliest_order = sample_slap_order(game, rules, game.taker)
    pending_mask = game.slap_mask & ~make_bit_mask(game.taker)
    while pending_mask:
        seat_index, pending_mask = find_lowest_bit(pending_mask), pending_mask & (pending_mask - 1)
        earliest_order = min(earliest_order, sample_slap_order(game, rules, seat_index))
    return earliest_order % MAX_SEATS
