"""The scripted baselines as policies: parameter parsing and descriptors for compiled code."""

import functools
from collections.abc import Collection, Mapping
from typing import Annotated, Any

import numpy as np
import pydantic

from ers_agents.policies.baselines.descriptor import POLICY_DESCRIPTOR
from ers_agents.policies.baselines.dispatch import compute_baseline_actions
from ers_agents.policies.baselines.strategies import BASELINES, PARAMETERS
from ers_agents.policies.policy import Policy
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import MAX_CARDS
from ers_env.utils.settings import Integer, Number, Settings

_PROBABILITY = Annotated[Number, pydantic.Field(ge=0, le=1)]
_CARD_COUNT = Annotated[Integer, pydantic.Field(ge=0, le=MAX_CARDS)]


class Baseline(Policy):
    """A scripted policy. When assigned to a seat, it runs in the compiled loop."""

    def __init__(self, kind: str, options: Mapping[str, Any]) -> None:
        parameters, spec = _make_settings_class(kind).parse(options, kind), BASELINES[kind]
        explicit_options, option_values = (
            parameters.model_dump(exclude_unset=True),
            parameters.model_dump(),
        )
        self.name = f"{kind}:{format_options(explicit_options)}" if explicit_options else kind
        self.uses_recall, self.uses_beliefs = spec.uses_recall, spec.uses_beliefs
        error_probabilities = {
            name: option_values[name] for name in spec.lapses if option_values[name]
        }
        effective_options = {
            name: option_values[name] for name in spec.defaults
        } | error_probabilities
        self._identity = f"{kind}:{format_options(effective_options)}".encode()
        self.descriptor = _build_descriptor(kind, effective_options, error_probabilities)

    def serialize_identity(self) -> bytes:
        return self._identity

    def act(self, views: Array, memory: Array) -> Array:
        slaps = np.empty(len(views), np.bool_)
        compute_baseline_actions(np.ascontiguousarray(views), self.descriptor, slaps)
        return slaps


def _build_descriptor(
    kind: str, parameters: Mapping[str, float], error_probabilities: Collection[str]
) -> Array:
    descriptor, spec = np.zeros(1, POLICY_DESCRIPTOR), BASELINES[kind]
    for flag_name in set(spec._fields) & set(POLICY_DESCRIPTOR.names or ()):
        descriptor[flag_name] = getattr(spec, flag_name)
    for name, value in parameters.items():
        descriptor["parameters"][name] = value
    descriptor["kind"] = list(BASELINES).index(kind)
    descriptor["uses_noise"] |= bool(error_probabilities)
    if "miss" in error_probabilities or "false" in error_probabilities:
        descriptor["reflexes"], descriptor["has_reflex_errors"] = False, True
    return descriptor


@functools.cache
def _make_settings_class(kind: str) -> type[Settings]:
    fields: dict[str, Any] = {
        name: (_PROBABILITY if PARAMETERS[name].kind == "f" else _CARD_COUNT, default)
        for name, default in (BASELINES[kind].defaults | BASELINES[kind].lapses).items()
    }
    return pydantic.create_model(kind, __base__=Settings, **fields) if fields else Settings


def format_options(options: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={value}" for key, value in options.items())
