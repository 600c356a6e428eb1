"""Wraps exceptions from user code in errors that name that code."""

import contextlib
from collections.abc import Iterator

from ers_env.errors import ErsError


class PolicyError(ErsError, RuntimeError):
    """A policy raised an exception, or did not return one action per view."""


@contextlib.contextmanager
def wrap_user_errors(context: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise make_policy_error(context, error) from error


def make_policy_error(context: str, error: BaseException) -> PolicyError:
    if isinstance(error, SystemExit):
        return PolicyError(f"{context}: it called sys.exit({error.code!r}); remove that call")
    cause = error if isinstance(error, ErsError) else f"{type(error).__name__}: {error}"
    return PolicyError(f"{context}: {cause}")
