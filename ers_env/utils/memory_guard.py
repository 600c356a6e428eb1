"""Early rejection of allocations that exceed the available memory."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil

from ers_env.errors import InputError

_GIB = 2**30
_PROC_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# Maps the controller name (empty in cgroup v2) to the limit file, the usage file, and the
# `memory.stat` key of the reclaimable file cache.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_MAX_UNCHECKED_BYTES = 2**26  # Smaller allocations skip the check, which reads files.


def check_available_memory(
    required_bytes: int, description: str, get_free_bytes: Callable[[], int] | None = None
) -> None:
    """Raise if `required_bytes` exceeds `get_free_bytes()`, by default the available memory."""
    if required_bytes <= _MAX_UNCHECKED_BYTES:
        return
    free_bytes = (get_free_bytes or get_available_memory)()
    if required_bytes > free_bytes:
        raise InputError(
            f"{description} need {required_bytes / _GIB:,.1f} GiB of memory, "
            f"but only {free_bytes / _GIB:,.1f} GiB is free"
        )


def get_available_memory() -> int:
    """Return the machine's available bytes, capped by any cgroup limit (container or job)."""
    return max(0, min([psutil.virtual_memory().available, *_iter_cgroup_free_bytes()]))


def _iter_cgroup_free_bytes() -> Iterator[int]:
    for line in (
        os.fsdecode(_PROC_CGROUP_FILE.read_bytes()).splitlines()
        if _PROC_CGROUP_FILE.exists()
        else ()
    ):
        _, controller, path = line.split(":", 2)
        cgroup_path = Path(path.lstrip("/"))
        for ancestor in (cgroup_path, *cgroup_path.parents) if controller in _CGROUP_FILES else ():
            with contextlib.suppress(OSError, ValueError):  # This cgroup has no limit.
                yield _read_cgroup_free_bytes(
                    _CGROUP_ROOT / controller / ancestor, *_CGROUP_FILES[controller]
                )


def _read_cgroup_free_bytes(
    directory: Path, limit_file: str, usage_file: str, cache_key: str
) -> int:
    limit_bytes = int((directory / limit_file).read_text())
    used_bytes = int((directory / usage_file).read_text())
    stats = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
    return limit_bytes - used_bytes + int(stats.get(cache_key, 0))


def enable_memory_reuse() -> None:
    """Allocate and free 31 MiB, so that glibc retains freed blocks up to that size.

    glibc raises its mmap threshold to the largest block freed so far, up to 32 MiB. A torch module
    or a large batch would otherwise spend a third of its time on page faults.
    """
    np.empty(31 * 2**20, np.uint8)
