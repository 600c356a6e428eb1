"""The kernel that plays games and logs the observations and actions of seat 0."""

from typing import NamedTuple

from ers_agents.policies.assignment.kernels import (
    POLICY_FUNCTIONS,
    PolicyRecords,
    compute_baseline_action,
)
from ers_agents.policies.assignment.mlp_seats import PackedNetworks, compute_mlp_action
from ers_agents.policies.baselines.descriptor import COMPILED_MLP, PolicyDescriptor
from ers_env.engine.belief.state import BeliefState
from ers_env.engine.cards import ACE, NO_RANK, NUM_RANKS, get_rank
from ers_env.engine.jit.compiler import inline_function, kernel
from ers_env.engine.jit.fields import Array, RecordArray
from ers_env.engine.records import Game, RuleRow
from ers_env.engine.stepping.step import STEP, BatchState, Step, make_step_function

NO_CARD_LANDED = NO_RANK - ACE
RECORDED_SEAT = 0
_step_table = make_step_function(POLICY_FUNCTIONS, fixed_observer_mask=1 << RECORDED_SEAT)


class TickLog(NamedTuple):
    """A row for each tick played: its table and tick, its labels, and the outputs that followed."""

    tables: Array
    ticks: Array
    actions: Array
    next_rank: Array
    next_odds: Array
    outputs: Step


class RecordedPolicy(NamedTuple):
    """The recorded seat's policy, as a pool of one. It is empty if the policy runs in Python."""

    descriptors: RecordArray[PolicyDescriptor]
    networks: PackedNetworks


@kernel
def record_ticks(
    state: BatchState,
    belief_states: RecordArray[BeliefState],
    policy_records: PolicyRecords,
    policy: RecordedPolicy,
    table_indices: Array,
    max_ticks: int,
    log: TickLog,
) -> int:
    """Step each of `table_indices` for up to `max_ticks`. Returns the number of rows written.

    If `policy` is empty, `log.actions` already holds one action for each table.
    """
    row_index = 0
    for table_index in table_indices:
        game, belief_state = state.games[table_index], belief_states[table_index]
        rules, last_tick = state.rule_rows[game.rules_index], game.ticks + max_ticks
        while not game.finished and game.ticks < last_tick:
            log.tables[row_index], log.ticks[row_index] = table_index, game.ticks
            was_show_tick = game.show_tick
            for rank in range(NUM_RANKS):
                probability = 0 if was_show_tick else belief_state.next_odds[ACE + rank]
                log.next_odds[row_index, rank] = probability
            if len(policy.descriptors):
                log.actions[row_index] = _compute_action(policy, game, rules, belief_state)
            _step_table(
                state, policy_records, STEP, table_index, log.actions, log.outputs, row_index
            )
            next_rank = NO_CARD_LANDED if was_show_tick else get_rank(game.last_card) - ACE
            log.next_rank[row_index] = next_rank
            row_index += 1
    return row_index


@inline_function
def _compute_action(
    policy: RecordedPolicy, game: Game, rules: RuleRow, belief_state: BeliefState
) -> bool:
    descriptor = policy.descriptors[0]
    if descriptor.kind == COMPILED_MLP:
        return compute_mlp_action(policy.networks, 0, game, rules, belief_state, RECORDED_SEAT)
    return (descriptor.reflexes & game.slappable) | compute_baseline_action(
        game, rules, belief_state, descriptor, RECORDED_SEAT
    )
