"""The kernel that plays a fixed list of games to completion and collects their results."""

from typing import Annotated, Protocol

import numpy as np

from ers_agents.policies.assignment.kernels import POLICY_FUNCTIONS, PolicyRecords
from ers_agents.policies.assignment.records import PolicyAssignment
from ers_env.engine.bit_masks import has_bit
from ers_env.engine.jit.compiler import device_function, find_lowest_bit, inline_function, kernel
from ers_env.engine.jit.fields import Array, Int8, Int32, Int64, Ints, RecordArray, make_dtype
from ers_env.engine.records import BY_SLAP, MAX_SEATS, NO_SEAT, Game, RuleRow
from ers_env.engine.stepping.step import RESET, STEP, BatchState, Step, make_step_function

DRAW_FROM_POOL = -1  # In a lineup: draw this seat's policy from its pool.
_step_table = make_step_function(POLICY_FUNCTIONS, fixed_observer_mask=0)


class ScheduledGame(Protocol):
    """One game for the evaluator to play."""

    deal: Int32  # The deal index.
    rotation: Int8  # The number of seats by which the dealt stacks are rotated.
    lineup: Annotated[Ints, np.int8, MAX_SEATS]  # Each seat's policy index, or `DRAW_FROM_POOL`.


class Outcome(Protocol):
    """The outcome of a scheduled game. A seat that finished better has a higher `standing`."""

    winner: Int8
    ticks: Int32
    flips: Int32
    standing: Annotated[Ints, np.int8, MAX_SEATS]


class SlapCounts(Protocol):
    """One policy's slap counts, summed over games."""

    games: Int64
    reflex_opportunities: Int64
    reflex_tried: Int64
    reflex_correct: Int64
    risk_tried: Int64
    risk_won: Int64
    burned: Int64
    landing_time: Int64  # In microseconds, summed over slaps.


SCHEDULED_GAME, OUTCOME, SLAP_COUNTS = map(make_dtype, (ScheduledGame, Outcome, SlapCounts))


@kernel
def play_games(
    state: BatchState,
    policy_records: PolicyRecords,
    no_outputs: Step,
    scheduled: RecordArray[ScheduledGame],
    game_indices: Array,
    outcomes: RecordArray[Outcome],
    slap_counts: RecordArray[SlapCounts],
    num_started: int,
) -> tuple[int, int]:
    """Step each table until it needs a Python policy. A finished table starts the next game.

    Returns the number of games started and the number of tables waiting for actions.
    """
    rules, num_pending = state.rule_rows[0], 0
    for table_index in range(len(state.games)):
        game, assignment = state.games[table_index], policy_records.assignments[table_index]
        has_actions = True
        while not game.finished or num_started < len(scheduled):
            if game.finished:
                _start_game(state, policy_records, no_outputs, table_index, scheduled[num_started])
                game_indices[table_index], num_started = num_started, num_started + 1
                has_actions = False
                continue
            if not has_actions and assignment.python_seat_mask & game.active_mask:
                num_pending += 1
                break
            was_slappable = game.slappable
            uncommitted_mask = game.active_mask & ~game.committed_mask
            _step_table(
                state, policy_records, STEP, table_index, no_outputs.terminated, no_outputs, 0
            )
            if game.settled:
                _count_slaps(game, rules, assignment, was_slappable, uncommitted_mask, slap_counts)
            if game.over:
                outcome = outcomes[game_indices[table_index]]
                _record_outcome(game, rules, assignment, outcome, slap_counts)
            has_actions = False
    return num_started, num_pending


@device_function
def _start_game(
    state: BatchState, policy_records: PolicyRecords, no_outputs: Step, table_index: int,
    scheduled: ScheduledGame,
) -> None:  # fmt: skip
    dealer, assignment = state.setups[0].dealer, policy_records.assignments[table_index]
    state.games[table_index].episode, assignment.pinned_seat_mask = 0, 0
    dealer.first_table_index, dealer.rotation = scheduled.deal - table_index, scheduled.rotation
    for seat_index in range(MAX_SEATS):
        assignment.lineup[seat_index] = max(scheduled.lineup[seat_index], 0)
        is_pinned = scheduled.lineup[seat_index] != DRAW_FROM_POOL
        assignment.pinned_seat_mask |= is_pinned << seat_index
    _step_table(state, policy_records, RESET, table_index, no_outputs.terminated, no_outputs, 0)


@inline_function
def _count_slaps(
    game: Game,
    rules: RuleRow,
    assignment: PolicyAssignment,
    was_slappable: bool,
    uncommitted_mask: int,
    slap_counts: RecordArray[SlapCounts],
) -> None:
    """Add the slaps on the card that just settled to each policy's `slap_counts`.

    `was_slappable` and `uncommitted_mask` are the values before the tick that settled the card.
    """
    opportunity_mask = uncommitted_mask * was_slappable
    if rules.automatic_reflexes:  # There is no show tick.
        was_slappable = game.taken_how == BY_SLAP
        opportunity_mask = game.slap_mask & ~game.risk_mask
    remaining_mask = game.slap_mask | opportunity_mask
    while remaining_mask:
        seat_index = find_lowest_bit(remaining_mask)
        remaining_mask &= remaining_mask - 1
        counts = slap_counts[assignment.lineup[seat_index]]
        slapped, is_risk_slap = (
            has_bit(seat_index, game.slap_mask),
            has_bit(seat_index, game.risk_mask),
        )
        counts.reflex_opportunities += has_bit(seat_index, opportunity_mask)
        counts.reflex_tried += slapped & (not is_risk_slap)
        counts.reflex_correct += slapped & (not is_risk_slap) & was_slappable
        counts.risk_tried += is_risk_slap
        counts.risk_won += is_risk_slap & (game.taker == seat_index) & (game.taken_how == BY_SLAP)
        counts.burned += game.burned_cards[seat_index] * has_bit(seat_index, game.burner_mask)
        counts.landing_time += game.landed_at[seat_index] * slapped


@device_function
def _record_outcome(
    game: Game,
    rules: RuleRow,
    assignment: PolicyAssignment,
    outcome: Outcome,
    slap_counts: RecordArray[SlapCounts],
) -> None:
    outcome.winner, outcome.ticks = game.winner, game.ticks
    if rules.automatic_reflexes:
        outcome.flips = game.ticks
    elif rules.risk_slaps:
        outcome.flips = (game.ticks + 1) // 2
    else:
        outcome.flips = game.ticks + (game.winner == NO_SEAT)
    for seat_index in range(rules.seats):
        slap_counts[assignment.lineup[seat_index]].games += 1
        outcome.standing[seat_index] = 0
        rank_key = _compute_rank_key(game, seat_index)
        for other_index in range(rules.seats):
            outcome.standing[seat_index] += rank_key > _compute_rank_key(game, other_index)


@inline_function
def _compute_rank_key(game: Game, seat_index: int) -> int:
    """Rank seats with cards by stack size, and the others below them by their `emptied_at` tick."""
    stack_size = game.stack_sizes[seat_index]
    return game.ticks + stack_size if stack_size else game.emptied_at[seat_index]
