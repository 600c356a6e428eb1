"""The component of a batch that runs policies in the non-learner seats."""

from collections.abc import Callable
from typing import Any

from ers_env.batch.buffers import Buffers
from ers_env.engine.stepping.cpu_kernel import LEARNERS_ONLY_KERNEL, CpuKernel
from ers_env.engine.stepping.step import BatchState
from ers_env.errors import InputError
from ers_env.utils.arrays import OwnsArrays

type SliceHook = Callable[[int, int, int], None]  # Takes a slice's index, start and end.


class PolicySeats(OwnsArrays):
    """Base class with no policies. `ers_agents` defines the subclass that runs them."""

    opponents: Any = None  # The unparsed `opponents` argument.
    bytes_per_table = 0
    needs_python = False  # Whether `run_python_policies` must precede each step.

    def attach_buffers(self, buffers: Buffers) -> None:
        """Allocate the policy records for the tables in `buffers`."""

    def get_kernel(self) -> tuple[CpuKernel, Any]:
        """Return the CPU kernel and its policy records."""
        return LEARNERS_ONLY_KERNEL, None

    def make_slice_hook(self, state: BatchState, num_slices: int) -> SliceHook | None:
        """Return a compiled hook that runs before each slice is stepped, on the same thread."""
        return None

    def run_python_policies(self, batch: Any) -> None:
        raise NotImplementedError

    def set_opponents(self, opponents: Any, buffers: Buffers) -> None:
        raise InputError(f"cannot set opponents to {opponents!r:.60}: every seat is a learner")

    def get_lineup(self, table_index: int, num_seats: int) -> dict[int, Any]:
        """Return the policies at one table, keyed by seat index."""
        return {}

    def get_names(self, table_index: int, num_seats: int) -> list[str]:
        return [f"player_{seat_index}" for seat_index in range(num_seats)]

    def copy_state(self) -> dict[str, Any]:
        return {}

    def restore_state(self, state: dict[str, Any]) -> bool:
        """Restore `state` without modifying it, and return whether any array was replaced."""
        return False
