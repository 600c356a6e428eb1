"""A config with its policies and module loaded and validated, ready to send to a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ers_agents import Policy, Provenance, load
from ers_agents.policies.loading.policy_file import UntrustedError
from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.backbone import Backbone
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.traits import get_traits
from ers_agents.policies.user_code.source import Source
from ers_env.errors import MAX_SEED, InputError, validate_integer
from ers_env.observation import make_spec
from ers_env.utils.memory_guard import check_available_memory
from ers_train.algorithms.models import check_memory
from ers_train.config.train_config import PpoSettings, TrainConfig
from ers_train.training.module_args import convert_module_args
from ers_train.training.module_check import check_module
from ers_train.training.warm_start import (
    apply_start_settings,
    read_module_source,
    validate_start_policy,
)


@dataclass(frozen=True)
class Plan:
    config: TrainConfig
    architecture: Architecture
    opponents: dict[str, Policy]  # Keyed by their names in the config.
    start: NetworkPolicy | None  # The policy that `config.start_from` names.
    teacher: Policy | None

    @property
    def policies(self) -> dict[str, Policy]:
        start_and_teacher = {self.config.start_from: self.start, self.config.teacher: self.teacher}
        return self.opponents | {
            name: policy for name, policy in start_and_teacher.items() if name and policy
        }

    @property
    def provenance(self) -> Provenance:
        config = self.config
        opponent_names = tuple(policy.name for policy in self.opponents.values())
        provenance = Provenance(
            reward=None if config.algorithm == "supervised" else config.reward,
            teacher=self.teacher.name if self.teacher else None,
            opponents=() if config.is_self_play else opponent_names,
            start_from=self.start.name if self.start else None,
            rules=tuple(dict.fromkeys(config.table_rules)),
            budget=config.steps,
            learned_to_guess=config.has_supervised_stage or any(config.ppo.next_card),
        )
        if self.teacher and not get_traits(self.teacher).is_baseline:
            provenance = provenance.merge_teacher(self.teacher.provenance or Provenance())
        return provenance.merge_start_policy(self.start.provenance) if self.start else provenance

    def replace_seed(self, seed: int) -> Plan:
        return replace(
            self,
            config=self.config.replace_settings(seed=validate_integer("seed", seed, 0, MAX_SEED)),
        )


def make_plan(
    config: TrainConfig,
    loaded: Mapping[str, Policy] | None = None,
    trust: bool = False,
    is_new: bool = True,
) -> Plan:
    """Build a `Plan`, loading by name the policies that are not in `loaded`.

    A user's module is checked first, unless the run is being resumed (`is_new=False`).
    """
    policies = dict(loaded or {})
    for name in filter(None, [*config.opponents, config.start_from, config.teacher]):
        policies[name] = policies[name] if name in policies else load(name, trust)
    start_policy = validate_start_policy(policies[config.start_from]) if config.start_from else None
    config = apply_start_settings(start_policy, config)
    architecture = _build_architecture(config, start_policy, trust)
    if (
        is_new and architecture.module and not start_policy
    ):  # A stored run's arguments are unchanged.
        args = convert_module_args(architecture)
        architecture = architecture.model_copy(update={"args": args})
        config = config.replace_settings(network=config.network.replace_settings(args=args))
    for stage_config in (
        [config, config.make_pretraining_config()] if config.pretraining else [config]
    ):
        check_memory(stage_config, architecture.observation)
    if architecture.module:
        _check_module_compatibility(config, Backbone(architecture))
    elif any(config.ppo.next_card) or config.has_supervised_stage:
        setting = "supervised" if config.has_supervised_stage else "ppo.next_card"
        raise InputError(f"{setting} needs a network.module, and {config.start_from} has none")
    if architecture.source and is_new:
        architecture = check_module(architecture, config)
    opponents = {name: policies[name] for name in config.opponents}
    return Plan(config, architecture, opponents, start_policy, policies.get(config.teacher or ""))


def _build_architecture(
    config: TrainConfig, start_policy: NetworkPolicy | None, trust: bool
) -> Architecture:
    network, score_type = config.network, "q_values" if config.algorithm == "dqn" else "logits"
    if start_policy:
        spec = start_policy.spec.replace_settings(**config.observation.model_dump())
        source = start_policy.architecture.source
        return start_policy.architecture.replace_settings(
            scores=score_type, observation=spec, source=source
        )
    source = read_trusted_source(network.module, trust)
    return Architecture(
        kind="module" if network.module else "lstm" if network.lstm else "mlp",
        scores=score_type,
        observation=make_spec(config.observation, *config.table_rules),
        module=source.name if source else network.module,
        args=network.args,
        source=source,
    )


def read_trusted_source(module: str | None, trust: bool) -> Source | None:
    if (source := read_module_source(module)) and source.is_stored_copy and not trust:
        raise UntrustedError.make_for_source(source.path.parent, source.path, as_option=False)
    return source


def _check_module_compatibility(config: TrainConfig, backbone: Backbone) -> None:
    if backbone.memory_size and config.algorithm == "dqn":
        raise InputError(f"{backbone.label} has a memory, which dqn cannot train: use ppo")
    if backbone.memory_size and config.ppo.routine_share not in (1, PpoSettings().routine_share):
        raise InputError(f"ppo.routine_share: {backbone.label} trains on full sequences")
    num_floats = 2 * config.rows * backbone.memory_size
    check_available_memory(
        num_floats * np.float32().itemsize, f"the memories of {config.rows:,} seats"
    )
