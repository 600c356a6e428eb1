"""Kernels that assign policies to seats and compute their actions."""

from typing import NamedTuple

from ers_agents.policies.assignment.mlp_seats import PackedNetworks, run_table_mlps
from ers_agents.policies.assignment.records import PolicyAssignment, store_action
from ers_agents.policies.baselines.descriptor import COMPILED_MLP, IN_PYTHON, PolicyDescriptor
from ers_agents.policies.baselines.dispatch import apply_strategy
from ers_env.engine.belief.state import BeliefState
from ers_env.engine.bit_masks import has_bit
from ers_env.engine.jit.compiler import device_function, find_lowest_bit, inline_function, kernel
from ers_env.engine.jit.fields import Array, RecordArray
from ers_env.engine.observation.beliefs import fill_optional_beliefs
from ers_env.engine.observation.view import allocate_view, fill_view
from ers_env.engine.records import MAX_SEATS, Game, RuleRow
from ers_env.engine.rng import LINEUP_STREAM, draw_bits, sample_uniform
from ers_env.engine.stepping.cpu_kernel import make_cpu_kernel
from ers_env.engine.stepping.step import PolicyFunctions


class PolicyRecords(NamedTuple):
    """The records of a batch's policies that the step function takes."""

    assignments: RecordArray[PolicyAssignment]
    descriptors: RecordArray[PolicyDescriptor]
    networks: PackedNetworks | None  # None or empty if the launcher runs the MLPs in batches.


@inline_function
def sample_policy(game: Game, descriptors: RecordArray[PolicyDescriptor], seat_index: int) -> int:
    """Sample the pool index of the policy for `seat_index` in a new game."""
    uniform_draw = sample_uniform(draw_bits(game, LINEUP_STREAM, seat_index))
    policy_index = 0
    while descriptors[policy_index].cumulative_probability[seat_index] <= uniform_draw:
        policy_index += 1
    return policy_index


@inline_function
def assign_policy(
    assignment: PolicyAssignment,
    descriptors: RecordArray[PolicyDescriptor],
    seat_index: int,
    policy_index: int,
) -> bool:
    """Assign a policy to `seat_index`, and return whether the policy needs belief tracking."""
    descriptor, assignment.lineup[seat_index] = descriptors[policy_index], policy_index
    assignment.python_seat_mask |= (descriptor.kind == IN_PYTHON) << seat_index
    assignment.mlp_seat_mask |= (descriptor.kind == COMPILED_MLP) << seat_index
    assignment.reflex_seat_mask |= descriptor.reflexes << seat_index
    assignment.flip_seat_mask |= (descriptor.every_tick | descriptor.risk_slaps) << seat_index
    assignment.show_seat_mask |= (
        descriptor.every_tick | descriptor.has_reflex_errors
    ) << seat_index
    return descriptor.uses_beliefs


@inline_function
def clear_assignment(assignment: PolicyAssignment) -> None:
    assignment.python_seat_mask = assignment.mlp_seat_mask = assignment.action_mask = 0
    assignment.reflex_seat_mask = assignment.flip_seat_mask = assignment.show_seat_mask = 0


@device_function
def assign_policies(
    policy_records: PolicyRecords, table_index: int, game: Game, rules: RuleRow, learner_mask: int
) -> bool:
    """Assign a policy to each non-learner seat; return whether any needs belief tracking."""
    assignment, tracks_beliefs = policy_records.assignments[table_index], False
    clear_assignment(assignment)
    for seat_index in range(rules.seats):
        if not has_bit(seat_index, learner_mask):
            if has_bit(seat_index, assignment.pinned_seat_mask):
                policy_index = assignment.lineup[seat_index]
            else:
                policy_index = sample_policy(game, policy_records.descriptors, seat_index)
            tracks_beliefs |= assign_policy(
                assignment, policy_records.descriptors, seat_index, policy_index
            )
    return tracks_beliefs


@inline_function
def compute_policy_slaps(
    policy_records: PolicyRecords,
    table_index: int,
    game: Game,
    rules: RuleRow,
    belief_state: BeliefState | None,
) -> int:
    """Return the bit mask of the seats whose policies slap."""
    assignment = policy_records.assignments[table_index]
    _run_networks(policy_records.networks, assignment, game, rules, belief_state)
    slap_mask = assignment.action_mask | (assignment.reflex_seat_mask * game.slappable)
    pending_mask = assignment.show_seat_mask | (assignment.flip_seat_mask * (not game.show_tick))
    while pending_mask:
        seat_index, pending_mask = find_lowest_bit(pending_mask), pending_mask & (pending_mask - 1)
        descriptor = policy_records.descriptors[assignment.lineup[seat_index]]
        slap_mask |= (
            compute_baseline_action(game, rules, belief_state, descriptor, seat_index) << seat_index
        )
    return slap_mask


@inline_function
def _run_networks(
    networks: PackedNetworks | None,
    assignment: PolicyAssignment,
    game: Game,
    rules: RuleRow,
    belief_state: BeliefState | None,
) -> None:
    if networks is not None and assignment.mlp_seat_mask and len(networks.descriptors):
        run_table_mlps(networks, assignment, game, rules, belief_state)


@inline_function
def compute_baseline_action(
    game: Game,
    rules: RuleRow,
    belief_state: BeliefState | None,
    descriptor: PolicyDescriptor,
    seat_index: int,
) -> bool:
    """Return whether the baseline strategy at `seat_index` slaps."""
    view = allocate_view()
    fill_view(view, game, rules, seat_index, descriptor.uses_recall, descriptor.uses_noise)
    fill_optional_beliefs(view, game, rules, belief_state, seat_index, descriptor.uses_beliefs)
    return apply_strategy(view, descriptor)


POLICY_FUNCTIONS = PolicyFunctions(compute_policy_slaps, assign_policies)
ANY_SEATS_KERNEL = make_cpu_kernel(POLICY_FUNCTIONS)
SEAT_ZERO_OBSERVER_KERNEL = make_cpu_kernel(POLICY_FUNCTIONS, fixed_observer_mask=1 << 0)


@kernel
def find_pending_seats(
    games: RecordArray[Game],
    assignments: RecordArray[PolicyAssignment],
    policy_index: int,
    include_committed: bool,
    seat_ids: Array,
) -> int:
    """Fill `seat_ids` with the seats that need an action from `policy_index`; return the count.

    Each seat is encoded as `seat_id = table_index * MAX_SEATS + seat_index`.
    """
    pending_count = 0
    for table_index in range(len(games)):
        game, assignment = games[table_index], assignments[table_index]
        pending_mask = 0 if game.finished else assignment.python_seat_mask & game.active_mask
        pending_mask &= ~(game.committed_mask * (not include_committed))
        while pending_mask:
            seat_index, pending_mask = (
                find_lowest_bit(pending_mask),
                pending_mask & (pending_mask - 1),
            )
            seat_ids[pending_count] = table_index * MAX_SEATS + seat_index
            pending_count += assignment.lineup[seat_index] == policy_index
    return pending_count


@kernel
def store_actions(
    assignments: RecordArray[PolicyAssignment], seat_ids: Array, slaps: Array
) -> None:
    for row_index in range(len(seat_ids)):
        table_index, seat_index = divmod(seat_ids[row_index], MAX_SEATS)
        store_action(assignments[table_index], seat_index, slaps[row_index])
