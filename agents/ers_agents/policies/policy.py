"""The policy interface: maps a batch of views to a batch of actions."""

from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np

from ers_agents.policies.provenance import Provenance
from ers_agents.policies.user_code.errors import make_policy_error, wrap_user_errors
from ers_env.batch.actions import validate_actions
from ers_env.batch.forks import Positions
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import VIEW
from ers_env.errors import InputError, validate_integer
from ers_env.observation import ObservationSpec, PrivilegedFeatures, check_view_features
from ers_env.rules import Rules

MAX_MEMORY = 2**20  # Floats per seat.


class _ClassName:
    """Descriptor for the default `name`. A dataclass would treat a property as a field default."""

    def __get__(self, policy: object, owner: type) -> str:
        if policy is None:
            raise AttributeError("name")
        return owner.__name__


class Policy:
    """The base class of all policies. Subclass it and implement `act`.

    A subclass may also be a dataclass or a torch module.

    Attributes:
        name: The name used in results; defaults to the class name.
        uses_recall: Whether views include the recall fields.
        uses_beliefs: Whether views include the belief fields.
        uses_foresight: Whether views include the foresight fields.
        uses_forks: Whether `act` receives a third argument, the `Positions` of the views.
        memory_size: The number of floats per seat that persist between ticks.
        spec: The `ObservationSpec` used to encode views, if any.
        provenance: The `Provenance` of a trained policy, which results report.
    """

    uses_recall = False
    uses_beliefs = False
    uses_foresight = False
    uses_forks = False
    memory_size = 0
    spec: ObservationSpec | None = None
    provenance: Provenance | None = None
    name = cast(str, _ClassName())

    def __new__(cls, *_args: Any, **_kwargs: Any) -> Self:
        # Policies are dict keys, hashed by identity. `@dataclass` removes `__hash__` after
        # `__init_subclass__` has run, so it is restored here.
        if cls.__hash__ is not object.__hash__:
            cls.__hash__ = object.__hash__  # type: ignore[method-assign]
        return super().__new__(cls)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        other_bases = [base for base in cls.__mro__ if not issubclass(base, Policy)]
        call_methods = [vars(base)["__call__"] for base in other_bases if "__call__" in vars(base)]
        if call_methods and cls.__call__ in (Policy.__call__, *call_methods):
            cls.__call__ = _make_call_dispatcher(call_methods[0])  # type: ignore[method-assign]

    def act(self, views: Array, memory: Array) -> Any:
        """Choose actions. Subclasses must implement this method.

        Args:
            views: A 1-d array of views, one for each seat that needs an action.
            memory: `memory_size` floats for each view, to be updated in place.

        Returns:
            An array with `WAIT` or `SLAP` for each view, as ints or bools.
        """
        raise NotImplementedError("a Policy subclass must implement act(self, views, memory)")

    def slap_chance(self, views: Array, memory: Array) -> Array | None:
        """Return slap probabilities for `ers watch` to display. Implementing this is optional.

        Args:
            views: A 1-d array of views, one for each seat that needs an action.
            memory: A copy of the memory that `act` will receive.

        Returns:
            A probability from 0 to 1 for each view, or `None`.
        """
        return None

    def unseen_patterns(self, rules: Rules) -> tuple[str, ...]:
        """Return the patterns of `rules` that the policy's observation cannot determine."""
        return self.spec.unseen_patterns(rules) if self.spec else ()

    def untrained_rules(self, rules: Rules) -> tuple[str, ...]:
        """Return how `rules` differ from the policy's known training rules."""
        return self.provenance.untrained_rules(rules) if self.provenance else ()

    def serialize_identity(self) -> bytes | None:
        """Return bytes that determine the policy's behaviour, or None. Results store their hash."""
        return None

    def new_memory(self, rows: int) -> Array:
        """Allocate a zeroed memory.

        Args:
            rows: The number of seats.

        Returns:
            float32 zeros with shape (rows, `memory_size`).
        """
        return np.zeros((rows, self.memory_size), np.float32)

    def __call__(
        self, views: Array, memory: Array | None = None, positions: Positions | None = None
    ) -> Array:
        """Compute actions in a custom loop: clear the memory of new games, then call `act`.

        Args:
            views: A 1-d array of views, one for each seat that needs an action.
            memory: If `memory_size` > 0, the same array from `new_memory` on every tick.
            positions: If `uses_forks` is set, the rows of `env.positions()` that match `views`.

        Returns:
            An int64 array with an action for each view.
        """
        return compute_actions(self, views, memory, positions).astype(np.int64)

    def __repr__(self) -> str:
        return f"<policy {self.name}>"


def _make_call_dispatcher(other_call: Callable[..., Any]) -> Callable[..., Any]:
    """Build `__call__` for a policy with another callable base, such as a torch module.

    Views are dispatched to `Policy.__call__`, and any other arguments to `other_call`.
    """

    def dispatch_call(self: Policy, *args: Any, **kwargs: Any) -> Any:
        has_views = args and _is_view_array(args[0])
        return (Policy.__call__ if has_views else other_call)(self, *args, **kwargs)

    return dispatch_call


def _is_view_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == VIEW


def get_privileged_features(policy: Policy) -> PrivilegedFeatures:
    return PrivilegedFeatures(policy.uses_recall, policy.uses_beliefs, policy.uses_foresight)


def set_privileged_features(policy: Policy, features: PrivilegedFeatures) -> None:
    policy.uses_recall, policy.uses_beliefs, policy.uses_foresight = map(bool, features)


def is_belief_state_needed(policy: Policy) -> bool:
    return get_privileged_features(policy).needs_belief_state or bool(policy.uses_forks)


def compute_actions(
    policy: Policy, views: Array, memory: Array | None, positions: Positions | None = None
) -> Array:
    """Call `policy.act`, and return its validated actions as bools."""
    working_memory = _prepare_memory(policy, views, memory)
    extra_args = [_validate_positions(policy, views, positions)] if policy.uses_forks else []
    try:
        slaps = validate_actions(
            policy.act(views, working_memory, *extra_args), views.shape, "its actions"
        )
    except (Exception, SystemExit) as error:
        raise make_policy_error(f"the policy {policy.name} failed", error) from error
    if memory is not None and memory is not working_memory:
        memory[:] = working_memory
    return slaps


def _validate_positions(policy: Policy, views: Array, positions: Positions | None) -> Positions:
    if not isinstance(positions, Positions) or len(positions) != len(views):
        raise InputError(
            f"{policy.name} sets uses_forks, so it requires one position per view; pass "
            "positions=env.positions(), sliced like views"
        )
    return positions


def compute_slap_probabilities(policy: Policy, views: Array, memory: Array) -> Array | None:
    """Call `policy.slap_chance`, with the same preparation and validation as for `act`."""
    memory = _prepare_memory(policy, views, memory)
    with wrap_user_errors(f"the policy {policy.name} failed"):
        if (result := policy.slap_chance(views, memory)) is None:
            return None
        probabilities = np.asarray(result, float).reshape(views.shape)
        if not ((probabilities >= 0) & (probabilities <= 1)).all():
            raise InputError(f"its slap_chance must be from 0 to 1, got {probabilities}")
    return probabilities


def _prepare_memory(policy: Policy, views: Array, memory: Array | None) -> Array:
    """Validate the inputs, clear the rows of new games, and return `memory` as float32."""
    name, memory_size = policy.name, policy.memory_size
    if not _is_view_array(views) or views.ndim != 1:
        raise InputError(f"{name}: views must be a 1-d array of views, such as env.views()[:1]")
    check_view_features(views, name, get_privileged_features(policy))
    if memory is None and not memory_size:
        return policy.new_memory(len(views))
    expected_shape = len(views), memory_size
    remedy = f"create it with new_memory({len(views)}) and pass it on every tick"
    if not isinstance(memory, np.ndarray) or memory.shape != expected_shape:
        received = memory.shape if isinstance(memory, np.ndarray) else type(memory).__name__
        raise InputError(
            f"{name}: memory must have shape {expected_shape}, got {received}; {remedy}"
        )
    if memory_size and not (memory.dtype in (np.float32, np.float64) and memory.flags.writeable):
        raise InputError(
            f"{name}: memory must be a writable float32 array, got {memory.dtype} with "
            f"writeable={memory.flags.writeable}; {remedy}"
        )
    memory[views["new_game"]] = 0
    return memory.astype(np.float32, copy=False)


class ObservationPolicy(Policy):
    """Wraps a function from a batch of observations to a batch of actions.

    Args:
        function: Takes observations with shape (rows, observation size), and returns one action
            per row. If `memory_size` > 0, it also takes the rows' memory, and either updates it in
            place or returns `(actions, memory)`.
        spec: The `observation_spec` of the training environment.
        name: The name used in results; defaults to the function's name.
        memory_size: The number of floats per seat, zeroed at each new game. A subclass may set
            `memory_size` or `name` as a class attribute.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        spec: ObservationSpec,
        name: str | None = None,
        memory_size: int | None = None,
    ) -> None:
        if not isinstance(spec, ObservationSpec):
            raise InputError(f"spec must be an environment's observation_spec, got {spec!r:.60}")
        self.function = function
        set_privileged_features(self, spec.privileged_features)
        self.spec: ObservationSpec = spec
        declared_name = vars(self).get("name") or getattr(type(self), "name", None)
        self.name = name or declared_name or getattr(function, "__name__", self.name)
        memory_size = self.memory_size if memory_size is None else memory_size
        self.memory_size = validate_integer("memory_size", memory_size, 0, MAX_MEMORY)

    def act(self, views: Array, memory: Array) -> Any:
        observations = self.spec.encode(views)
        if not self.memory_size:
            return self.function(observations)
        result = self.function(observations, memory)
        if not isinstance(result, tuple):
            return result
        actions, next_memory = result
        if np.shape(next_memory) != memory.shape:
            raise InputError(
                f"the returned memory must have shape {memory.shape}, got {np.shape(next_memory)}"
            )
        if next_memory is not memory:
            memory[:] = next_memory
        return actions
