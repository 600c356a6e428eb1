"""Exceptions caused by user input, and common validation functions."""

import contextlib
import difflib
import importlib.util
import numbers
from collections.abc import Iterable, Iterator

import numpy as np
from gymnasium.error import ResetNeeded

from ers_env.foreign_names import find_equivalent_setting

MAX_SEED = 2**63 - 1


class ErsError(Exception):
    """Base class of the errors that the `ers` command prints without a traceback."""


class InputError(ErsError, ValueError):
    """A name, value, action or file is invalid. No state was changed."""


class UnknownKeywordError(InputError, TypeError):
    """A `TypeError` with Python's wording, which TorchRL parses to detect unsupported keywords."""


class NotPlayingError(ErsError, ResetNeeded, RuntimeError):
    """No game is in progress: none was dealt, or it is over."""


class MissingExtraError(ErsError, ImportError):
    """A feature needs a library that is not installed."""


class NoDisplayError(ErsError, RuntimeError):
    """No display is available for a window."""


@contextlib.contextmanager
def add_error_context(source: object) -> Iterator[None]:
    """Prefix the message of any `InputError` with `source`, such as a file name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def make_unknown_name_error(category: str, name: object, choices: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `choices`, suggesting the closest match."""
    choices = list(choices)
    if category == "key" and (setting := find_equivalent_setting(name)):
        return InputError(f"unknown key {name!r}; the equivalent training setting is {setting}")
    close_matches = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f"; did you mean {close_matches[0]!r}?" if close_matches else "."
    return InputError(f"unknown {category} {name!r}{hint} Choices: {', '.join(choices) or 'none'}")


def validate_integer(name: str, value: object, low: int, high: int = MAX_SEED) -> int:
    """Return `value` as an int in [`low`, `high`], or raise an `InputError` that names `name`."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        integer = int(value)
        if low <= integer <= high:
            return integer
    raise InputError(f"{name} must be an integer from {low} to {high:,}, got {value!r}")


def validate_bool(name: str, value: object) -> bool:
    """Return `value` as a bool. Other types raise, since the string "false" is truthy."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise InputError(f"{name} must be True or False, got {value!r}")


def require_extra(extra: str, *modules: str) -> None:
    """Raise `MissingExtraError` unless all `modules`, which `extra` provides, are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise MissingExtraError(
                f"{module} is required and is provided by the '{extra}' extra: "
                f'run pip install ".[{extra}]" in a clone of ers-env'
            )


def require_training() -> None:
    require_extra("train", "torch", "stable_baselines3", "tensorboard", "matplotlib")
