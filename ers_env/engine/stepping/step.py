"""The device-independent step function, which steps one table on the caller's buffers.

The caller acts for the learner seats, and policies act for the others. The *observers* are the
seats with outputs: the learners, or seat 0 if there are none. Each has one row of the outputs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ers_env.engine.belief.state import BeliefState
from ers_env.engine.bit_masks import has_bit
from ers_env.engine.game.deal import deal_game
from ers_env.engine.game.rewards import compute_reward, compute_score
from ers_env.engine.game.tick import advance_game, start_game
from ers_env.engine.jit.compiler import (
    CompileTimeFlag,
    count_bits,
    device_function,
    find_lowest_bit,
    get_optional_row,
    inline_function,
    macro_function,
)
from ers_env.engine.jit.fields import Array, RecordArray
from ers_env.engine.observation.outputs import write_absent_seat, write_info, write_observation
from ers_env.engine.records import NO_SEAT, EpisodeStats, Game, RuleRow
from ers_env.engine.stepping.setup import Setup

# Kernel commands. REPORT writes the outputs without advancing the game. REDEAL is a RESET that
# preserves the step's `rewards`, `terminated` and `truncated`.
STEP, REPORT, RESET, REDEAL = range(4)


class BatchState(NamedTuple):
    """A batch's records."""

    games: RecordArray[Game]
    rule_rows: RecordArray[RuleRow]
    setups: RecordArray[Setup]  # Length 1.
    episode_stats: RecordArray[EpisodeStats]  # One per observer per table.
    # Whether each row's next action takes effect. Adapters read this on every step; as a field of
    # `episode_stats`, it would pull all those records out of the other threads' caches.
    alive: Array
    # One per game. If None, kernels are compiled without belief tracking, so it has no cost.
    belief_states: RecordArray[BeliefState] | None
    foresight: CompileTimeFlag  # Whether observations include foresight, which compiles slowly.


class Step(NamedTuple):
    """The result of a batch's `reset` or `step`.

    The leading axes are those of the actions. In `Tables` all the seats of a table end together,
    so `terminated` and `truncated` have one entry per table.

    Attributes:
        observations: float32, with a trailing axis for the observation's features.
        rewards: float32, for this tick.
        terminated: Whether the game was won, or the learners are all out.
        truncated: Whether the game reached `max_cycles` with no winner.
        infos: A structured array, with the fields `cards`, `out`, `won`, `took`, `burned` and
            `slap_ms`.
    """

    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array
    infos: Array


type StepFunction = Callable[[BatchState, Any, int, int, Array, Step, int], None]


class PolicyFunctions(NamedTuple):
    """The compiled callbacks through which the engine runs policies without depending on them.

    Each takes the caller's policy state, the table index, the game and its rules.
    """

    # Returns a mask in which bit i is set if the policy of seat i slaps.
    compute_slaps: Callable[[Any, int, Game, RuleRow, BeliefState | None], int]
    # Called for each new game, with the learner mask. Returns whether any policy uses beliefs.
    assign_policies: Callable[[Any, int, Game, RuleRow, int], bool]


@inline_function
def make_slap_mask(actions: Array, row_index: int, observer_mask: int) -> int:
    """Pack the observers' actions, starting at `actions[row_index]`, into a seat mask."""
    slap_mask = 0
    while observer_mask:
        slap_mask |= actions[row_index] << find_lowest_bit(observer_mask)
        observer_mask, row_index = observer_mask & (observer_mask - 1), row_index + 1
    return slap_mask


def make_step_function(
    policies: PolicyFunctions, fixed_observer_mask: int | None = None
) -> StepFunction:
    """Build `step_table` for the callbacks in `policies`.

    `fixed_observer_mask` is a compile-time observer mask that enables dead-code elimination.
    A mask of 0 eliminates all outputs.
    """
    compute_policy_slaps, assign_policies = policies.compute_slaps, policies.assign_policies
    has_outputs, constant_observer_mask = fixed_observer_mask != 0, fixed_observer_mask or 0

    @macro_function
    def step_table(
        state: BatchState, policy_state: Any, command: int, table_index: int, actions: Array,
        outputs: Step, output_index: int,
    ) -> None:  # fmt: skip
        """Apply `command` to one table. `output_index` selects its `actions` and `outputs`."""
        game = state.games[table_index]
        setup = state.setups[0]
        belief_state = get_optional_row(state.belief_states, table_index)
        observer_mask = (
            constant_observer_mask if constant_observer_mask else setup.observer_mask
        ) * has_outputs
        row_index = output_index * count_bits(observer_mask)
        stats_index = table_index * count_bits(observer_mask)
        if command == STEP and not game.finished:
            rules = state.rule_rows[game.rules_index]
            slap_mask = make_slap_mask(actions, row_index, observer_mask) & setup.learner_mask
            policy_mask = compute_policy_slaps(policy_state, table_index, game, rules, belief_state)
            advance_game(game, rules, belief_state, slap_mask | policy_mask)
            game.finished = game.over | (has_outputs and _has_lost_all_learners(game, setup))
        elif command == STEP and not setup.autoreset:
            game.settled = False
        elif command != REPORT:
            _start_episode(game, state.rule_rows, setup, state.episode_stats, table_index)
            rules = state.rule_rows[game.rules_index]
            needs_beliefs = assign_policies(
                policy_state, table_index, game, rules, setup.learner_mask
            )
            start_game(game, rules, belief_state, needs_beliefs | setup.tracks_all_beliefs)
        if has_outputs:
            while observer_mask:
                write_outputs(
                    state,
                    command,
                    table_index,
                    find_lowest_bit(observer_mask),
                    stats_index,
                    outputs,
                    row_index,
                )
                observer_mask = observer_mask & (observer_mask - 1)
                row_index = row_index + 1
                stats_index = stats_index + 1

    return step_table


@inline_function
def _has_lost_all_learners(game: Game, setup: Setup) -> bool:
    return (setup.learner_mask != 0) & ((setup.learner_mask & game.active_mask) == 0)


@device_function
def _start_episode(
    game: Game,
    rule_rows: RecordArray[RuleRow],
    setup: Setup,
    episode_stats: RecordArray[EpisodeStats],
    table_index: int,
) -> None:
    deal_game(game, rule_rows, setup.dealer, table_index)
    reset_episode_stats(game, rule_rows[game.rules_index], setup, episode_stats, table_index)


@inline_function
def reset_episode_stats(
    game: Game,
    rules: RuleRow,
    setup: Setup,
    episode_stats: RecordArray[EpisodeStats],
    table_index: int,
) -> None:
    """Reset each observer's return, and measure later rewards from the current score."""
    observer_mask, row_index = setup.observer_mask, table_index * count_bits(setup.observer_mask)
    while observer_mask:
        episode_stats[row_index].rewarded_score, _ = compute_score(
            game, rules, setup.reward, find_lowest_bit(observer_mask)
        )
        episode_stats[row_index].episode_return = 0
        observer_mask, row_index = observer_mask & (observer_mask - 1), row_index + 1


@macro_function
def update_progress(state: BatchState, game: Game, seat_index: int, row_index: int) -> None:
    state.episode_stats[row_index].episode_length = game.ticks
    state.alive[row_index] = has_bit(seat_index, game.active_mask) & (not game.finished)


@macro_function
def write_outputs(
    state: BatchState,
    command: int,
    table_index: int,
    seat_index: int,
    stats_index: int,
    outputs: Step,
    row_index: int,
) -> None:
    """Write one observer's outputs to row `row_index` of `outputs`."""
    game = state.games[table_index]
    rules = state.rule_rows[game.rules_index]
    setup = state.setups[0]
    stats = state.episode_stats[stats_index]
    update_progress(state, game, seat_index, stats_index)
    if seat_index < rules.seats:
        belief_state = get_optional_row(state.belief_states, table_index)
        write_observation(
            outputs.observations[row_index],
            game,
            rules,
            belief_state,
            state.foresight,
            setup.layout,
            seat_index,
        )
        write_info(outputs.infos[row_index], game, seat_index)
    else:
        write_absent_seat(outputs.infos[row_index], outputs.observations[row_index])
    if command != REDEAL:
        terminated = game.finished and (
            game.winner != NO_SEAT or _has_lost_all_learners(game, setup)
        )
        outputs.terminated[row_index] = terminated
        outputs.truncated[row_index] = game.finished and not terminated
        if game.ticks and seat_index < rules.seats:
            outputs.rewards[row_index] = compute_reward(
                stats, game, rules, setup.reward, seat_index
            )
        else:
            outputs.rewards[row_index] = 0


@macro_function
def write_table_observations(state: BatchState, table_index: int, observations: Array) -> None:
    """Write the observation of every seat, including seats that policies control."""
    game = state.games[table_index]
    belief_state = get_optional_row(state.belief_states, table_index)
    rules, layout = state.rule_rows[game.rules_index], state.setups[0].layout
    for seat_index in range(rules.seats):
        write_observation(
            observations[seat_index], game, rules, belief_state, state.foresight, layout, seat_index
        )
