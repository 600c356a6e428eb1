"""The CPU kernel: a loop over the step function, with prefetching for large batches."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import prange

from ers_env.engine.belief.state import BeliefState, prefetch_belief_state, prefetch_groups
from ers_env.engine.jit.compiler import (
    compile_parallel,
    get_optional_row,
    inline_function,
    kernel,
    macro_function,
    prefetch_row,
)
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import GAME_BYTES, Game, RuleRow
from ers_env.engine.stepping.step import STEP, BatchState, PolicyFunctions, Step, make_step_function

_PREFETCH_DISTANCE = 8  # In tables.


class CpuKernel(NamedTuple):
    serial: Callable[..., None]
    parallel: Callable[..., None]  # Calls `serial` for each slice, on Numba's thread pool.


def make_cpu_kernel(policies: PolicyFunctions, fixed_observer_mask: int | None = None) -> CpuKernel:
    """Build the stepping kernel. Callers must validate all array shapes."""
    step_table = make_step_function(policies, fixed_observer_mask)

    def step_tables(
        state: BatchState, policy_state: Any, command: int, table_mask: Array, actions: Array,
        outputs: Step, start: int, end: int,
    ) -> None:  # fmt: skip
        """Apply `command` to each table in [`start`, `end`) whose `table_mask` entry is true."""
        for table_index in range(start, end):
            if table_mask[table_index]:
                # The groups to prefetch depend on the game record, so prefetch the game first.
                prefetch_table(state, table_index + 2 * _PREFETCH_DISTANCE)
                prefetch_index = min(table_index + _PREFETCH_DISTANCE, end - 1)
                prefetch_groups(
                    get_optional_row(state.belief_states, prefetch_index),
                    state.games[prefetch_index],
                )
                step_table(state, policy_state, command, table_index, actions, outputs, table_index)

    def step_slices(
        state: BatchState, policy_state: Any, table_mask: Array, actions: Array, outputs: Step,
        slice_bounds: Array,
    ) -> None:  # fmt: skip
        for slice_index in prange(len(slice_bounds)):
            start, end = slice_bounds[slice_index]
            serial_kernel(state, policy_state, int(STEP), table_mask, actions, outputs, start, end)

    for function in (step_tables, step_slices):  # The name is part of the cache key.
        function.__qualname__ = (
            f"{function.__name__}_{policies.compute_slaps.__name__}_{fixed_observer_mask}"
        )
    serial_kernel = kernel(step_tables, policies.compute_slaps)
    return CpuKernel(serial_kernel, compile_parallel(step_slices, policies.compute_slaps))


@macro_function
def prefetch_table(state: BatchState, table_index: int) -> None:
    prefetch_row(state.games, table_index, GAME_BYTES)
    prefetch_belief_state(state.belief_states, table_index)


@inline_function
def _get_no_slaps(
    _policy_state: None,
    _table_index: int,
    _game: Game,
    _rules: RuleRow,
    _belief_state: BeliefState | None,
) -> int:
    return 0


@inline_function
def _assign_no_policies(
    _policy_state: None, _table_index: int, _game: Game, _rules: RuleRow, _learner_mask: int
) -> bool:
    return False


LEARNERS_ONLY_KERNEL = make_cpu_kernel(PolicyFunctions(_get_no_slaps, _assign_no_policies))
