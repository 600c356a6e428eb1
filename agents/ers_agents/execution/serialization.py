"""Job serialization. Policies are pickled separately, so that each is transferred only once."""

import functools
import io
import pickle
import zlib
from collections.abc import Callable, Sequence
from typing import Any, override

from ers_agents.policies.policy import Policy
from ers_agents.policies.user_code.errors import PolicyError
from ers_agents.policies.user_code.pickling import UserCodePickler, serialize_policy


def serialize_jobs(function: Callable[[Any], Any], jobs: Sequence[Any]) -> list[tuple[bytes, ...]]:
    """Return the arguments of `run_serialized` for each job. Each policy is pickled once."""
    serialize_policy_cached = functools.cache(lambda policy: serialize_policy(policy, policy.name))
    argument_tuples = []
    for job in jobs:
        pickler = _JobPickler()
        pickler.dump((function, job))
        job_bytes = zlib.compress(pickler.file.getvalue(), level=1)
        argument_tuples.append((job_bytes, *map(serialize_policy_cached, pickler.policies)))
    return argument_tuples


def run_serialized(job_bytes: bytes, *pickled_policies: bytes) -> Any:
    unpickler: Any = _JobUnpickler(io.BytesIO(zlib.decompress(job_bytes)))
    try:
        unpickler.policies = list(map(pickle.loads, pickled_policies))
    except Exception as error:
        raise PolicyError(
            f"cannot unpickle a policy on a worker; install the modules that it imports: {error!r}"
        ) from error
    function, job = unpickler.load()
    return function(job)


class _JobPickler(UserCodePickler):
    """Pickles each policy as an index, which `policies` records."""

    def __init__(self) -> None:
        super().__init__()
        self.policies: dict[Policy, int] = {}

    @override
    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, Policy):
            return self.policies.setdefault(value, len(self.policies))
        return None


class _JobUnpickler(pickle.Unpickler):
    policies: list[Policy]

    @override
    def persistent_load(self, policy_index: int) -> Policy:
        return self.policies[policy_index]
