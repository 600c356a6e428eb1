"""Allocating and copying the arrays that compiled code reads and writes."""

from typing import Any

import numpy as np

from ers_env.engine.jit.compiler import CACHE_LINE
from ers_env.engine.jit.fields import Array


class OwnsArrays:
    """Mixin that makes array attributes writable after joblib or Ray unpickle them read-only."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: make_writable(value) for name, value in state.items()})


def make_writable(value: Any) -> Any:
    """Return `value`, copying any read-only or non-owning array in it so kernels can write it."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(make_writable, value))
    if isinstance(value, np.ndarray) and not (value.flags.writeable and value.flags.owndata):
        return np.array(value)
    return value


def copy_records(records: Array) -> Array:
    """Copy `records` as bytes, which is many times faster than NumPy's per-field copy."""
    return np.frombuffer(to_bytes(records).copy(), records.dtype).reshape(records.shape)


def to_bytes(records: Array) -> Array:
    """Return a flat byte view of contiguous `records`, microseconds faster than `ndarray.view`."""
    return np.frombuffer(records, np.uint8)


def allocate_aligned(length: int, dtype: np.dtype[Any]) -> Array:
    """Allocate an uninitialized array that is aligned to a cache line."""
    buffer = np.empty(length * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.frombuffer(buffer.data, dtype, length, -buffer.ctypes.data % CACHE_LINE)
