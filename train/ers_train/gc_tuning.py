"""Garbage collector tuning for the processes that this package starts."""

import gc

_GC_THRESHOLD = 50_000  # Net allocations between collections. Python's default is 2,000.


def raise_gc_threshold() -> None:
    """Raise the GC threshold: scanning torch's and Numba's objects adds seconds to start-up."""
    gc.set_threshold(_GC_THRESHOLD)
