"""Validation of actions before they reach compiled code, which performs no checks."""

from typing import Any

import numpy as np

from ers_env.engine.jit.fields import Array
from ers_env.engine.records import SLAP, WAIT
from ers_env.errors import InputError
from ers_env.rules import MAX_MS

_VALID_ACTIONS = "0 (WAIT) or 1 (SLAP)"
_FAST_PATH_TYPES = frozenset({int, bool, np.int64, np.bool_})


def validate_action(action: Any, name: str = "the action") -> Any:
    """Validate one action and return a value that is truthy for `SLAP`."""
    if type(action) in _FAST_PATH_TYPES and WAIT <= action <= SLAP:
        return action
    return validate_actions(action, (), name).item()


def validate_actions(actions: Any, shape: tuple[int, ...], name: str = "actions") -> Array:
    """Validate `actions` and return them as a new contiguous bool array."""
    try:
        array = np.asarray(actions)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be {_VALID_ACTIONS}, on the CPU: {error}") from None
    if array.dtype.kind not in "biu":
        received = f"an array of {array.dtype}" if array.ndim else f"{actions!r:.60}"
        raise InputError(f"{name} must be {_VALID_ACTIONS}, as ints or bools, got {received}")
    if array.shape != shape:
        raise InputError(f"{name} must be {_VALID_ACTIONS} with shape {shape}, got {array.shape}")
    if not WAIT <= np.bitwise_or.reduce(array, None) <= SLAP:
        invalid_action = array[(array < WAIT) | (array > SLAP)][0]
        raise InputError(f"{name} must be {_VALID_ACTIONS}, got {invalid_action}")
    return array.astype(np.bool_, order="C")


def validate_slap_times(slap_ms: Any, shape: tuple[int, ...]) -> Array:
    """Return `slap_ms` as float64 milliseconds, so that arithmetic on them cannot overflow."""
    times = np.asarray(slap_ms)
    has_valid_layout = times.shape == shape and times.dtype.kind in "fiu"
    if not (has_valid_layout and (times.astype(float) <= MAX_MS).all()):
        raise InputError(
            f"slap_ms must be numbers <= {MAX_MS:,} with shape {shape}, "
            f"got {times.tolist()!r:.60} with shape {times.shape}"
        )
    return times.astype(float)


def validate_table_mask(mask: Any, shape: tuple[int, ...]) -> Array:
    """Return one flag per table from `mask`, which may also have the action `shape`."""
    mask_array: Array = np.array(mask, order="C")
    if mask_array.dtype != np.bool_ or mask_array.shape not in (shape, shape[:1]):
        raise InputError(
            f"the reset mask must be an array of {shape[0]} bools, "
            f"got dtype {mask_array.dtype} and shape {mask_array.shape}"
        )
    return mask_array if mask_array.ndim == 1 else np.array(mask_array.any(axis=1))
