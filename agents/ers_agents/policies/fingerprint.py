"""Identifies policies by their content and actions, independently of their names."""

import contextlib
import hashlib
import inspect
from collections.abc import Iterator, Sequence

import numpy as np

from ers_agents.policies.policy import Policy, compute_actions, get_privileged_features
from ers_agents.policies.user_policy import UserPolicy
from ers_env import Rules, Tables
from ers_env.engine.jit.fields import Array

_PROBE_TABLE_COUNT, _PROBE_TICK_COUNT = 64, 100


def compute_fingerprint(policy: Policy) -> str:
    """Return the SHA-256 digest of `policy.serialize_identity()`.

    If `policy` has no serialized identity, hash its source and its probe actions, since the code
    may depend on external files.
    """
    content = policy.serialize_identity() or _read_source_code(policy) + record_probe_actions(
        policy, Rules()
    )
    return hashlib.sha256(content).hexdigest()


def _read_source_code(policy: Policy) -> bytes:
    if isinstance(policy, UserPolicy):
        return policy.source.name.encode() + policy.source.convert_newlines(b"\n").code
    with contextlib.suppress(OSError, TypeError):  # Interactively defined code has no source.
        return inspect.getsource(getattr(policy, "function", type(policy))).encode()
    return b""


def record_probe_actions(policy: Policy, rules: Rules) -> bytes:
    """Return the actions of `policy` in a fixed set of games."""
    views_and_actions = iter_probe_actions([policy], rules, _PROBE_TICK_COUNT)
    return b"".join(actions.tobytes() for _, actions in views_and_actions)


def iter_probe_actions(
    policies: Sequence[Policy], rules: Rules, tick_count: int
) -> Iterator[tuple[Array, Array]]:
    """Yield each tick's views and all policies' actions, in fixed games played by `policies[0]`."""
    tables = Tables(_PROBE_TABLE_COUNT, rules, autoreset=True)
    memories = {policy: policy.new_memory(tables.rows) for policy in policies}
    tables.reset(0)
    for _ in range(tick_count):
        actions = []
        for policy, memory in memories.items():
            positions = tables.positions() if policy.uses_forks else None
            views = tables.views(*get_privileged_features(policy)).ravel()
            actions.append(compute_actions(policy, views, memory, positions))
        yield views, np.array(actions)
        tables.step(actions[0].reshape(tables.shape))
