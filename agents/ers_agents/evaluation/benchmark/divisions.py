"""Benchmark divisions. A policy's division is inferred from its inputs, not declared."""

from collections.abc import Iterable
from typing import Literal, get_args

import numpy as np

from ers_agents.policies.policy import Policy, compute_actions
from ers_agents.policies.traits import get_traits
from ers_env.engine.jit.fields import Array

Division = Literal["reactive", "memory", "open"]
DIVISIONS: tuple[Division, ...] = get_args(Division)


def get_division(policy: Policy) -> Division:
    """Return `open` if `policy` has privileged features, `memory` if stateful, else `reactive`."""
    if get_traits(policy).privileged_features:
        return "open"
    return "memory" if policy.memory_size else "reactive"


def get_least_restrictive_division(divisions: Iterable[Division]) -> Division:
    return max(divisions, key=DIVISIONS.index)


def apply_division_limits(policy: Policy) -> Policy:
    """Wrap `policy` in `_ShuffledPolicy` if it is reactive and runs custom code."""
    could_keep_state = get_traits(policy).has_user_code and get_division(policy) == "reactive"
    return _ShuffledPolicy(policy) if could_keep_state else policy


class _ShuffledPolicy(Policy):
    """Shuffles `views` on each tick, so that `wrapped_policy` cannot keep state by row index."""

    def __init__(self, wrapped_policy: Policy) -> None:
        self.wrapped_policy, self.name, self.spec = (
            wrapped_policy,
            wrapped_policy.name,
            wrapped_policy.spec,
        )

    def act(self, views: Array, memory: Array) -> Array:
        row_order, slaps = views["noise"].argsort(), np.empty(len(views), np.bool_)
        slaps[row_order] = compute_actions(self.wrapped_policy, views.take(row_order), None)
        return slaps
