"""Warm starts: a run with `start_from` inherits that policy's architecture."""

from typing import Any

import numpy as np

from ers_agents import Policy
from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.user_code.source import Source, read_source, split_member
from ers_env.engine.jit.fields import Array
from ers_env.errors import InputError, add_error_context
from ers_env.observation import ObservationSpec
from ers_env.utils.settings import expand_path
from ers_train.config.train_config import TrainConfig

_FIRST_LAYER = "layers.0.weight"
_ADDABLE_FEATURES = ("beliefs", "foresight")  # A warm-started MLP may add these observation parts.


def validate_start_policy(start: Policy) -> NetworkPolicy:
    if not isinstance(start, NetworkPolicy):
        raise InputError(
            f"start_from: {start.name} is not a run directory, policy file or zoo name"
        )
    return start


def get_network_settings(policy: NetworkPolicy) -> dict[str, dict[str, Any]]:
    """Return the `network` and `observation` settings that `policy` was built with."""
    architecture, source = policy.architecture, policy.architecture.source
    network = {
        "hidden": policy.network.widths,
        "lstm": policy.network.inputs if architecture.kind == "lstm" else None,
        "module": f"{source.path}:{source.name}" if source else architecture.module,
        "args": architecture.args,
    }
    return {"network": network, "observation": policy.spec.options()}


def apply_start_settings(start: NetworkPolicy | None, config: TrainConfig) -> TrainConfig:
    """Copy the architecture of `start` into `config`. Raise if a setting conflicts with it."""
    if start is None:
        return config
    network_kind, module, sections = start.architecture.kind, config.network.module, {}
    if module and not _is_module_of(start.architecture, module):
        raise InputError(
            f"network.module is {module}, but that is not the network of {start.name}: "
            "remove the setting"
        )
    inherited_settings = get_network_settings(start)
    if network_kind == "mlp":
        inherited_settings["observation"] |= {
            feature: True for feature in _ADDABLE_FEATURES if getattr(config.observation, feature)
        }
    for section_name, settings in inherited_settings.items():
        section = getattr(config, section_name)
        for key in section.model_fields_set & settings.keys() - {"module"}:
            if (value := getattr(section, key)) not in (None, settings[key]):
                raise InputError(
                    f"{section_name}.{key} is {value}, but {start.name} has {settings[key]}: "
                    "remove the setting"
                )
        sections[section_name] = section.replace_settings(**settings)
    if network_kind != "module" and (network_kind == "lstm") != (
        config.algorithm == "recurrent_ppo"
    ):
        raise InputError(
            f"{config.algorithm} cannot start from {start.name}, whose network is {network_kind}"
        )
    return config.replace_settings(**sections)


def expand_input_weights(start: NetworkPolicy, spec: ObservationSpec) -> dict[str, Array]:
    """Return the weights of `start` for a larger `spec`. New inputs get zero weights."""
    if spec == start.spec:
        return start.weights
    input_weight = start.weights[_FIRST_LAYER]
    expanded_weight = np.zeros((len(input_weight), spec.size), input_weight.dtype)
    for name, part_slice in start.spec.slices.items():
        expanded_weight[:, spec.slices[name]] = input_weight[:, part_slice]
    return start.weights | {_FIRST_LAYER: expanded_weight}


def _is_module_of(architecture: Architecture, module: str) -> bool:
    """Compare by source text, since each run stores the module's file at a different path."""
    if not (source := read_module_source(module)):
        return not architecture.source and module == architecture.module
    return bool(architecture.source and architecture.source.is_copy_of(source))


def read_module_source(module: str | None) -> Source | None:
    """Read the source of a `network.module`. Return None for a built-in module."""
    file, class_name = split_member(module or "") or (None, None)
    with add_error_context("network.module"):
        return read_source(expand_path(file), class_name) if file and class_name else None
