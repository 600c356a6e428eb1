"""Single- or multi-threaded launch of the step function on the CPU, without validation."""

import functools
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ers_env.batch.numba_pool import run_on_numba_pool
from ers_env.batch.policy_seats import PolicySeats
from ers_env.engine.jit.compiler import SpecializedKernel
from ers_env.engine.jit.fields import Array
from ers_env.engine.stepping.step import STEP, BatchState, Step

_MIN_TABLES_PER_THREAD = 512  # With fewer tables, waking a thread costs more than it saves.
NUM_CORES = os.process_cpu_count() or 1


class CpuLauncher:
    def __init__(self, state: BatchState, policies: PolicySeats, num_threads: int) -> None:
        kernel, self.policy_records = policies.get_kernel()
        self.state, num_tables = state, len(state.games)
        self._kernel, self._parallel_kernel = SpecializedKernel(kernel.serial), kernel.parallel
        num_slices = max(1, min(num_threads, NUM_CORES, num_tables // _MIN_TABLES_PER_THREAD))
        slice_edges = [num_tables * index // num_slices for index in range(num_slices + 1)]
        self._slice_bounds = list(itertools.pairwise(slice_edges))
        self.slice_hook = policies.make_slice_hook(state, num_slices)
        self.all_tables = np.ones(num_tables, np.bool_)
        self._num_tables = num_tables
        self._is_single_kernel_call = num_slices == 1 and not self.slice_hook
        self._no_actions = np.zeros(len(state.alive), np.bool_)

    def step_tables(self, actions: Array, outputs: Step) -> None:
        if self._is_single_kernel_call:  # For a single game, each Python call adds 5% to a step.
            state, records, mask = self.state, self.policy_records, self.all_tables
            self._kernel.call(state, records, STEP, mask, actions, outputs, 0, self._num_tables)
        elif self.slice_hook or not self._step_on_numba_pool(actions, outputs):
            self._step_on_python_threads(actions, outputs)

    def _step_on_numba_pool(self, actions: Array, outputs: Step) -> bool:
        """Step on Numba's thread pool. Return `False`, without stepping, if it is unavailable."""
        arguments = self.state, self.policy_records, self.all_tables, actions, outputs
        bounds = np.array(self._slice_bounds)
        return run_on_numba_pool(self._parallel_kernel, len(bounds), *arguments, bounds)

    def _step_on_python_threads(self, actions: Array, outputs: Step) -> None:
        futures = [
            _get_thread_pool(os.getpid()).submit(self._step_slice, actions, outputs, slice_index)
            for slice_index in range(1, len(self._slice_bounds))
        ]
        try:
            self._step_slice(actions, outputs, 0)
        finally:
            for future in futures:
                future.result()

    def _step_slice(self, actions: Array, outputs: Step, slice_index: int) -> None:
        start, end = self._slice_bounds[slice_index]
        if self.slice_hook:
            self.slice_hook(slice_index, start, end)
        records, table_mask = self.policy_records, self.all_tables
        self._kernel.call(self.state, records, STEP, table_mask, actions, outputs, start, end)

    def run_command(self, command: int, table_mask: Array, outputs: Step) -> None:
        """Run `command` (`RESET`, `REDEAL` or `REPORT`) on the tables in `table_mask`."""
        arguments = command, table_mask, self._no_actions, outputs, 0, len(table_mask)
        self._kernel.call(self.state, self.policy_records, *arguments)


@functools.cache
def _get_thread_pool(_process_id: int) -> ThreadPoolExecutor:
    """Return one pool per process, since a forked child inherits a pool without its threads."""
    return ThreadPoolExecutor(NUM_CORES, "ers-step")
