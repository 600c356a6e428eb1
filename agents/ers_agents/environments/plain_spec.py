"""Conversion of Gymnasium's `EnvSpec` to a JSON-serializable form."""

import dataclasses
import enum
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from ers_agents.policies.baselines.policy import Baseline
from ers_env.rules import Rules
from ers_env.utils.settings import Settings, is_sequence


class SerializableSpec:
    """Mixin that keeps `spec` JSON-serializable, since Minari recreates environments from it."""

    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and dataclasses.replace(spec, kwargs=to_plain_data(spec.kwargs))


def to_plain_data(value: Any) -> Any:
    """Convert `value` to JSON-compatible data. Non-baseline policies are returned unchanged."""
    match value:
        case Rules():
            return to_plain_data(value.to_settings())
        case Settings():
            return value.model_dump(mode="json")
        case Baseline():
            return value.name
        case Mapping():
            return {to_plain_data(key): to_plain_data(item) for key, item in value.items()}
        case os.PathLike():
            return os.fspath(value)
        case enum.Enum():
            return value.value
        case np.ndarray() | np.generic():
            return value.tolist()
    return list(map(to_plain_data, value)) if is_sequence(value) else value
