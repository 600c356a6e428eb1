"""Runs the MLPs assigned to seats in compiled code, directly from the game records."""

from collections.abc import Callable
from typing import Annotated, NamedTuple, Protocol

import numpy as np

from ers_agents.policies.assignment.records import PolicyAssignment, store_action
from ers_agents.policies.networks.mlp_kernel import (
    BATCH_SIZE,
    MLP_SHAPE,
    MlpShape,
    Scratch,
    allocate_row_scratch,
    get_input_buffer,
    run_network,
)
from ers_env.engine.belief.state import BeliefState
from ers_env.engine.jit.compiler import (
    CompileTimeFlag,
    device_function,
    find_lowest_bit,
    get_optional_row,
    inline_function,
    kernel,
    make_stack_allocator,
)
from ers_env.engine.jit.fields import Array, Ints, RecordArray, make_dtype
from ers_env.engine.observation.layout import LAYOUT, Layout
from ers_env.engine.observation.outputs import write_observation
from ers_env.engine.records import MAX_SEATS, Game, RuleRow
from ers_env.engine.stepping.cpu_kernel import prefetch_table
from ers_env.engine.stepping.step import BatchState

_PREFETCH_DISTANCE = 4  # The number of tables to prefetch ahead.


class MlpDescriptor(Protocol):
    shape: Annotated[MlpShape, MLP_SHAPE]
    layout: Annotated[Layout, LAYOUT]


MLP_DESCRIPTOR = make_dtype(MlpDescriptor)


class PackedNetworks(NamedTuple):
    descriptors: RecordArray[MlpDescriptor]  # One per pool policy; zeroed unless a compiled MLP.
    weights: Array
    foresight: CompileTimeFlag  # Whether any of the networks uses foresight.


class _RowOwners(Protocol):
    """The table and seat of the observation in each row of a `Scratch`."""

    table_indices: Annotated[Ints, np.int64, BATCH_SIZE]
    seat_indices: Annotated[Ints, np.int64, BATCH_SIZE]


_allocate_row_owners: Callable[[], _RowOwners] = make_stack_allocator(make_dtype(_RowOwners))


@device_function
def run_table_mlps(
    networks: PackedNetworks,
    assignment: PolicyAssignment,
    game: Game,
    rules: RuleRow,
    belief_state: BeliefState | None,
) -> None:
    """Compute and store the action of each pending MLP seat at one table."""
    pending_mask = _get_pending_mask(assignment, game)
    while pending_mask:
        seat_index, pending_mask = find_lowest_bit(pending_mask), pending_mask & (pending_mask - 1)
        slaps = compute_mlp_action(
            networks, assignment.lineup[seat_index], game, rules, belief_state, seat_index
        )
        store_action(assignment, seat_index, slaps)


@device_function
def compute_mlp_action(
    networks: PackedNetworks,
    policy_index: int,
    game: Game,
    rules: RuleRow,
    belief_state: BeliefState | None,
    seat_index: int,
) -> bool:
    """Return whether the MLP at `policy_index` slaps for `seat_index`."""
    descriptor, scratch = networks.descriptors[policy_index], allocate_row_scratch()
    inputs = get_input_buffer(descriptor.shape, scratch, 0)
    write_observation(
        inputs, game, rules, belief_state, networks.foresight, descriptor.layout, seat_index
    )
    run_network(descriptor.shape, networks.weights, scratch, 1)
    return bool(scratch.logits[0] > 0)


@inline_function
def _get_pending_mask(assignment: PolicyAssignment, game: Game) -> int:
    """Return the MLP seats that are active and have not committed to a risk slap."""
    return assignment.mlp_seat_mask & game.active_mask & ~game.committed_mask


@kernel
def run_batched_mlps(
    state: BatchState,
    assignments: RecordArray[PolicyAssignment],
    networks: PackedNetworks,
    scratches: RecordArray[Scratch],
    slice_index: int,
    start_index: int,
    end_index: int,
) -> None:
    """Run each network in turn for all of its seats, in batches of up to `BATCH_SIZE`."""
    scratch, row_owners = scratches[slice_index], _allocate_row_owners()
    for policy_index in range(len(networks.descriptors)):
        descriptor, row_count = networks.descriptors[policy_index], 0
        if not descriptor.shape.num_layers:  # Not a compiled MLP.
            continue
        for table_index in range(start_index, end_index):
            game, assignment = state.games[table_index], assignments[table_index]
            pending_mask = _compute_policy_seat_mask(assignment, policy_index)
            if pending_mask:
                prefetch_table(state, table_index + _PREFETCH_DISTANCE)
                pending_mask &= _get_pending_mask(assignment, game) * (not game.finished)
            while pending_mask:
                seat_index = find_lowest_bit(pending_mask)
                pending_mask &= pending_mask - 1
                rules = state.rule_rows[game.rules_index]
                belief_state = get_optional_row(state.belief_states, table_index)
                inputs = get_input_buffer(descriptor.shape, scratch, row_count)
                write_observation(
                    inputs,
                    game,
                    rules,
                    belief_state,
                    networks.foresight,
                    descriptor.layout,
                    seat_index,
                )
                row_owners.table_indices[row_count] = table_index
                row_owners.seat_indices[row_count] = seat_index
                row_count += 1
                if row_count == BATCH_SIZE:
                    _run_batch(networks, descriptor, scratch, row_owners, row_count, assignments)
                    row_count = 0
        if row_count:
            _run_batch(networks, descriptor, scratch, row_owners, row_count, assignments)


@inline_function
def _compute_policy_seat_mask(assignment: PolicyAssignment, policy_index: int) -> int:
    seat_mask = 0
    for seat_index in range(MAX_SEATS):
        seat_mask |= (assignment.lineup[seat_index] == policy_index) << seat_index
    return seat_mask & assignment.mlp_seat_mask


@device_function
def _run_batch(
    networks: PackedNetworks,
    descriptor: MlpDescriptor,
    scratch: Scratch,
    row_owners: _RowOwners,
    row_count: int,
    assignments: RecordArray[PolicyAssignment],
) -> None:
    run_network(descriptor.shape, networks.weights, scratch, row_count)
    for row_index in range(row_count):
        assignment = assignments[row_owners.table_indices[row_index]]
        store_action(assignment, row_owners.seat_indices[row_index], scratch.logits[row_index] > 0)
