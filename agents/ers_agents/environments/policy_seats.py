"""The batch component that samples opponent policies for its seats and runs them."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ers_agents.environments.opponents import (
    Opponents,
    PolicyWeights,
    add_to_policy_pool,
    load_pools,
)
from ers_agents.policies.assignment.compilation import pack_networks
from ers_agents.policies.assignment.kernels import (
    ANY_SEATS_KERNEL,
    SEAT_ZERO_OBSERVER_KERNEL,
    PolicyRecords,
    find_pending_seats,
    store_actions,
)
from ers_agents.policies.assignment.mlp_seats import run_batched_mlps
from ers_agents.policies.assignment.records import POLICY_ASSIGNMENT
from ers_agents.policies.assignment.seat_memory import SeatMemory
from ers_agents.policies.baselines.descriptor import IN_PYTHON
from ers_agents.policies.networks.mlp_kernel import SCRATCH
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.policy import (
    Policy,
    compute_actions,
    get_privileged_features,
    is_belief_state_needed,
)
from ers_agents.policies.traits import get_traits
from ers_env.batch.buffers import Buffers
from ers_env.batch.policy_seats import PolicySeats, SliceHook
from ers_env.batch.tables import Batch
from ers_env.engine.jit.compiler import SpecializedKernel
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import MAX_SEATS, VIEW
from ers_env.engine.stepping.cpu_kernel import CpuKernel
from ers_env.engine.stepping.step import BatchState
from ers_env.utils.arrays import allocate_aligned, copy_records, to_bytes

# A policy's memory is copied if it has at most this many floats, so a failed step can be undone.
_MAX_COPIED_MEMORY_SIZE = 256


class OpponentSeats(PolicySeats):
    """Samples and runs the policies of the non-learner seats.

    `pools` has each such seat's sampling weights. `policy_pool` lists the distinct policies, and
    `assignments["lineup"]` has each seat's index into that list. `set_opponents` replaces both
    lists and never mutates them, so snapshots can share them.
    """

    def __init__(self, num_seats: int, learners: Sequence[int], opponents: Opponents) -> None:
        self._seat_indices = [
            seat_index for seat_index in range(num_seats) if seat_index not in learners
        ]
        self._observes_seat_zero = not any(learners)
        self.pools = load_pools(opponents, len(self._seat_indices))
        self.opponents = opponents if self._seat_indices else None
        self.policy_pool: list[Policy] = []
        self.memories: dict[Policy, SeatMemory] = {}
        max_memory_size = max(
            (int(policy.memory_size) for policy_weights in self.pools for policy in policy_weights),
            default=0,
        )
        bytes_per_seat = (VIEW.itemsize + max_memory_size * np.float32().itemsize) * bool(
            max_memory_size
        )
        self.bytes_per_table = POLICY_ASSIGNMENT.itemsize + len(self._seat_indices) * bytes_per_seat

    def attach_buffers(self, buffers: Buffers) -> None:
        self.assignments = np.zeros(len(buffers.games), POLICY_ASSIGNMENT)
        self._compile_opponents(self.pools, buffers)

    def set_opponents(self, opponents: Opponents, buffers: Buffers) -> None:
        if not self._seat_indices:
            super().set_opponents(opponents, buffers)
        self._compile_opponents(load_pools(opponents, len(self._seat_indices)), buffers)
        self.opponents = opponents

    def _compile_opponents(self, weights_per_seat: list[PolicyWeights], buffers: Buffers) -> None:
        if any(
            is_belief_state_needed(policy)
            for policy_weights in weights_per_seat
            for policy in policy_weights
        ):
            buffers.allocate_belief_states()
        # Policies that are still assigned to a seat stay in `policy_pool` until their games end.
        assigned_indices = np.unique(self.assignments["lineup"])[: len(self.policy_pool)]
        self.assignments["lineup"] = assigned_indices.searchsorted(self.assignments["lineup"])
        self.pools = weights_per_seat
        self.policy_pool = [self.policy_pool[policy_index] for policy_index in assigned_indices]
        self.descriptors = add_to_policy_pool(
            self.policy_pool, dict(zip(self._seat_indices, weights_per_seat, strict=True))
        )
        networks = pack_networks(self.policy_pool)
        self.networks = networks if len(networks.weights) else None
        python_policy_indices = np.flatnonzero(self.descriptors["kind"] == IN_PYTHON).tolist()
        self._python_policies = [
            (
                policy_index,
                self.policy_pool[policy_index],
                get_privileged_features(self.policy_pool[policy_index]),
            )
            for policy_index in python_policy_indices
        ]
        self.needs_python = bool(python_policy_indices)
        self._may_fail = any(
            get_traits(self.policy_pool[policy_index]).has_user_code
            for policy_index in python_policy_indices
        )
        self.memories = {
            policy: self.memories.get(policy)
            or SeatMemory(int(memory_size), len(self.assignments) * MAX_SEATS)
            for policy in self.policy_pool
            if (memory_size := policy.memory_size)
        }

    def get_kernel(self) -> tuple[CpuKernel, PolicyRecords]:
        kernel = SEAT_ZERO_OBSERVER_KERNEL if self._observes_seat_zero else ANY_SEATS_KERNEL
        return kernel, PolicyRecords(self.assignments, self.descriptors, None)

    def make_slice_hook(self, state: BatchState, num_slices: int) -> SliceHook | None:
        """Return a hook that runs the MLPs in batches: on the CPU, faster than within the step."""
        if not self.networks:
            return None
        kernel = SpecializedKernel(run_batched_mlps)
        scratch_buffers = allocate_aligned(num_slices, SCRATCH)
        arguments = state, self.assignments, self.networks, scratch_buffers
        return lambda *slice_arguments: kernel.call(*arguments, *slice_arguments)

    def run_python_policies(self, batch: Batch[Any]) -> None:
        """Compute each Python policy's actions for all its seats at once."""
        memory_updates = []
        for policy_index, policy, privileged_features in self._python_policies:
            seat_ids, memory = self._find_pending_seats(batch.games, policy_index, policy), None
            if seat_memory := self.memories.get(policy):
                seat_ids = seat_memory.assign_rows(seat_ids)
                memory = seat_memory.rows[: len(seat_ids)]
                if self._may_fail and policy.memory_size <= _MAX_COPIED_MEMORY_SIZE:
                    memory_updates.append((memory, memory := memory.copy()))
            if len(seat_ids):
                views = batch.fill_views(
                    seat_ids, privileged_features, np.empty(len(seat_ids), VIEW)
                )
                positions = batch.get_positions(seat_ids) if policy.uses_forks else None
                store_actions(
                    self.assignments, seat_ids, compute_actions(policy, views, memory, positions)
                )
        for (
            stored_memory,
            memory,
        ) in memory_updates:  # Written last, so a failure changes no memory.
            stored_memory[:] = memory

    def _find_pending_seats(self, games: Array, policy_index: int, policy: Policy) -> Array:
        """Return the seats that `policy` must act for, as `table_index * MAX_SEATS + seat_index`.

        A seat committed to a risk slap has no decision, but may have memory to update.
        """
        seat_ids = np.empty(len(games) * len(self._seat_indices), np.int64)
        include_committed = bool(policy.memory_size) or type(policy) is not NetworkPolicy
        pending_count = find_pending_seats(
            games, self.assignments, policy_index, include_committed, seat_ids
        )
        return seat_ids[:pending_count]

    def get_lineup(self, table_index: int, num_seats: int) -> dict[int, Policy]:
        policy_indices = self.assignments["lineup"][table_index]
        return {
            seat_index: self.policy_pool[policy_indices[seat_index]]
            for seat_index in self._seat_indices
            if seat_index < num_seats
        }

    def get_names(self, table_index: int, num_seats: int) -> list[str]:
        """Return each seat's name. Duplicate names get the seat index as a suffix."""
        policies = self.get_lineup(table_index, num_seats)
        names = [
            policies[seat_index].name if seat_index in policies else "learner"
            for seat_index in range(num_seats)
        ]
        return [
            f"{name} #{seat_index}" if names.count(name) > 1 else name
            for seat_index, name in enumerate(names)
        ]

    def copy_state(self) -> dict[str, Any]:
        memories = {policy: copy.copy(memory) for policy, memory in self.memories.items()}
        return vars(self) | {"assignments": copy_records(self.assignments), "memories": memories}

    def restore_state(self, state: dict[str, Any]) -> bool:
        assignments = self.assignments
        is_policy_pool_changed = state["policy_pool"] is not self.policy_pool
        if is_policy_pool_changed:
            self.__setstate__(state | {"assignments": assignments})
        to_bytes(assignments)[:] = to_bytes(state["assignments"])
        self.memories = {policy: copy.copy(memory) for policy, memory in state["memories"].items()}
        return is_policy_pool_changed
