"""A custom policy loaded from `file.py:Name`. Loading executes the file."""

from collections.abc import Callable
from typing import Any

import cloudpickle

from ers_agents.policies.policy import MAX_MEMORY, Policy
from ers_agents.policies.user_code.errors import wrap_user_errors
from ers_agents.policies.user_code.import_scope import ImportScope
from ers_agents.policies.user_code.pickling import serialize_policy
from ers_agents.policies.user_code.source import Source
from ers_env.batch.forks import Positions
from ers_env.engine.jit.fields import Array
from ers_env.errors import InputError, validate_integer
from ers_env.observation import PrivilegedFeatures


class UserPolicy(Policy):
    """Runs a custom policy in its own import scope, in this process and in workers."""

    def __init__(self, wrapped_policy: Policy, source: Source, scope: ImportScope) -> None:
        self.inner, self.source, self._scope = wrapped_policy, source, scope
        _copy_feature_flags(self, wrapped_policy)
        self.spec, self.provenance = wrapped_policy.spec, wrapped_policy.provenance
        self.memory_size = validate_integer(
            "memory_size", wrapped_policy.memory_size, 0, MAX_MEMORY
        )

    def act(self, views: Array, memory: Array, *positions: Positions) -> Any:
        with self._scope:
            return self.inner.act(views, memory, *positions)

    def slap_chance(self, views: Array, memory: Array) -> Array | None:
        with self._scope:
            return self.inner.slap_chance(views, memory)

    def __copy__(self) -> Policy:
        """Share the wrapped policy, `inner`. The default copy would pickle it, which may fail."""
        clone = UserPolicy(self.inner, self.source, self._scope)
        clone.name = self.name
        return clone

    def __getstate__(self) -> tuple[str, Source, list[str], bytes]:
        with self._scope:
            pickled_policy = serialize_policy(self.inner, self.name)
        return (
            self.name,
            self.source.add_imports(self._scope),
            self._scope.list_added_paths(),
            pickled_policy,
        )

    def __setstate__(self, state: tuple[str, Source, list[str], bytes]) -> None:
        self.name, source, added_paths, pickled_policy = state
        scope = source.make_scope(added_paths)
        with scope:
            UserPolicy.__init__(self, cloudpickle.loads(pickled_policy), source, scope)


class _FunctionPolicy(Policy):
    def __init__(self, function: Callable[[Array], Any]) -> None:
        self.function = function
        _copy_feature_flags(self, function)

    def act(self, views: Array, memory: Array, *positions: Positions) -> Any:
        return self.function(views, *positions)


def _copy_feature_flags(policy: Policy, source: object) -> None:
    for name in (*PrivilegedFeatures._fields, "forks"):
        setattr(policy, f"uses_{name}", bool(getattr(source, f"uses_{name}", False)))


def load_user_policy(source: Source) -> UserPolicy:
    """Load `source.name`: a `Policy` subclass, a `Policy` instance, or a function of views."""
    scope, label = source.make_scope(), f"{source.path}:{source.name}"
    member = source.run(scope)
    if isinstance(member, type) and issubclass(member, Policy):
        with scope, wrap_user_errors(f"the policy {label} could not be constructed"):
            member = member()
    if isinstance(member, type) or not callable(member):
        raise InputError(f"{label} is neither an ers_agents.Policy nor a function of views")
    wrapped_policy = member if isinstance(member, Policy) else _FunctionPolicy(member)
    return UserPolicy(wrapped_policy, source.add_imports(scope), scope)
