"""Model construction from a `TrainConfig`."""

import warnings
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import ConstantSchedule

from ers_agents import Policy, load
from ers_agents.evaluation.recording.recorder import Recorder
from ers_agents.policies.networks.architecture import Architecture
from ers_env.engine.records import SLAP
from ers_env.errors import InputError
from ers_env.observation import ObservationSpec
from ers_env.rules import make_rules
from ers_env.utils.memory_guard import check_available_memory, enable_memory_reuse
from ers_train.algorithms.actor_critic import (
    ActorCritic,
    LstmActorCritic,
    ModuleActorCritic,
    ModuleFeatures,
)
from ers_train.algorithms.dqn import DqnBuffer, ErsDQN, QPolicy
from ers_train.algorithms.env import TrainingEnv
from ers_train.algorithms.ppo import ErsPPO
from ers_train.algorithms.soap import Soap
from ers_train.algorithms.supervised import Supervised
from ers_train.config.train_config import TrainConfig, evaluate_schedule

_ACTOR_CRITICS: dict[str, type[ActorCritic]] = {
    "mlp": ActorCritic,
    "lstm": LstmActorCritic,
    "module": ModuleActorCritic,
}
# Most slaps are wrong. An initial slap probability of 0.5 burns the stack before any learning.
_INITIAL_SLAP_BIAS = -2.0
_OTHER_COLUMN_BYTES = 96  # Upper bound on the non-observation bytes per stored observation.
_BUFFER_GAMMA = "rollout_buffer.gamma"
_DEFAULT_DEMONSTRATOR = "expert"  # Plays the recorded games if the config has no teacher.


def check_device(name: str) -> None:
    try:
        torch.zeros(1, device=name).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"device: torch cannot use {name!r}: {cause}") from None


def check_memory(config: TrainConfig, spec: ObservationSpec) -> None:
    """Raise if memory is insufficient for the peak: two copies of every stored step."""
    rollout_size = config.rows * (config.ppo.n_steps if config.is_ppo else config.supervised.ticks)
    num_steps = (
        max(config.dqn.buffer_size, config.rows) if config.algorithm == "dqn" else rollout_size
    )
    step_bytes = 2 * (spec.size * np.float32().itemsize + _OTHER_COLUMN_BYTES)
    check_available_memory(num_steps * step_bytes, f"{num_steps:,} stored steps")


def make_model(
    config: TrainConfig, architecture: Architecture, env: TrainingEnv, teacher: Policy | None = None
) -> Any:
    enable_memory_reuse()
    policy_kwargs: dict[str, Any] = {"activation_fn": torch.nn.ReLU, "optimizer_class": _adam}
    if architecture.module:
        policy_kwargs["features_extractor_class"] = ModuleFeatures
        policy_kwargs["features_extractor_kwargs"] = {"architecture": architecture}
    model_kwargs = {
        "env": env,
        "learning_rate": evaluate_schedule(config.learning_rate, 0),
        "batch_size": config.batch_size,
        "device": config.device,
    }
    if config.algorithm == "dqn":
        return _make_dqn(config, policy_kwargs, model_kwargs)
    if config.algorithm == "supervised":
        return _make_supervised(
            config, env, teacher or load(_DEFAULT_DEMONSTRATOR), policy_kwargs, model_kwargs
        )
    return _make_ppo(config, _ACTOR_CRITICS[architecture.kind], policy_kwargs, model_kwargs)


def _adam(parameters: Any, lr: float) -> torch.optim.Adam:
    """Create Adam. The fused kernel is faster, but requires contiguous float32 weights."""
    weights = list(parameters)
    can_fuse = all(weight.dtype == torch.float32 and weight.is_contiguous() for weight in weights)
    return torch.optim.Adam(weights, lr, eps=1e-5, fused=can_fuse)


def _make_ppo(
    config: TrainConfig,
    policy_class: type[ActorCritic],
    policy_kwargs: dict[str, Any],
    model_kwargs: dict[str, Any],
) -> ErsPPO:
    network, ppo = config.network, config.ppo
    policy_kwargs["net_arch"] = {"pi": list(network.hidden), "vf": list(network.value_hidden)}
    with warnings.catch_warnings():  # `Rollout` spreads any remainder over the minibatches.
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        model = ErsPPO(
            policy_class,
            policy_kwargs=policy_kwargs | ({"width": network.lstm} if network.lstm else {}),
            n_steps=ppo.n_steps,
            n_epochs=ppo.epochs,
            gae_lambda=ppo.gae_lambda,
            clip_range=ppo.clip_range,
            **model_kwargs,
        )
    model.routine_share = ppo.routine_share
    model.policy.action_net.get_parameter("bias").data[SLAP] = _INITIAL_SLAP_BIAS
    return model


def _make_supervised(
    config: TrainConfig, env: TrainingEnv, teacher: Policy, policy_kwargs: dict[str, Any],
    model_kwargs: dict[str, Any],
) -> Supervised:  # fmt: skip
    max_ticks = config.supervised.ticks
    capped_rules = [
        make_rules(rules, max_cycles=min(max_ticks, rules.max_cycles))
        for rules in config.table_rules
    ]
    recorder = Recorder(
        env.opponents, config.tables, capped_rules, observation=env.observation_spec
    )
    policy_kwargs |= {
        "net_arch": {"pi": list(config.network.hidden), "vf": []},
        "optimizer_class": Soap,
    }
    imitation_weight = config.supervised.imitation if config.teacher else 0
    uses_soft_targets = config.supervised.target == "odds"
    model = Supervised(
        recorder,
        teacher,
        imitation_weight,
        uses_soft_targets,
        policy_kwargs=policy_kwargs,
        **model_kwargs,
    )
    model.policy.action_net.get_parameter("bias").data[SLAP] = _INITIAL_SLAP_BIAS
    return model


def _make_dqn(
    config: TrainConfig, policy_kwargs: dict[str, Any], model_kwargs: dict[str, Any]
) -> ErsDQN:
    dqn = config.dqn
    model: Any = ErsDQN(
        QPolicy,
        policy_kwargs=policy_kwargs | {"net_arch": list(config.network.hidden)},
        buffer_size=dqn.buffer_size,
        replay_buffer_class=DqnBuffer,
        learning_starts=0,
        train_freq=1,
        gradient_steps=dqn.gradient_steps,
        target_update_interval=dqn.target_every,
        **model_kwargs,
    )
    model.exploration_schedule = lambda progress_remaining: evaluate_schedule(
        dqn.exploration, 1 - progress_remaining
    )
    model.replay_buffer.env = model_kwargs["env"]
    return model  # type: ignore[no-any-return]


class ScheduleWriter:
    """Writes a config's schedules to a model, except to attributes that a callback has replaced."""

    def __init__(self) -> None:
        self._model: Any = None
        self._written_values: dict[str, Any] = {}
        self._overrides: dict[str, Any] = {}  # Set by callbacks; kept from pretraining to PPO.

    def update_model(self, model: Any, config: TrainConfig, progress: float) -> None:
        """Set the hyperparameters of the rollout that starts at `progress`.

        SB3 evaluates schedules at a rollout's end, which gives the last one a learning rate of 0.
        """
        for attribute_path, value in self._written_values.items():
            if (current_value := attrgetter(attribute_path)(self._model)) is not value:
                self._overrides[attribute_path] = current_value
        values = _evaluate_schedules(config, progress) | self._overrides
        self._model = model
        self._written_values = {
            attribute_path: value
            for attribute_path, value in values.items()
            if attribute_path != _BUFFER_GAMMA
        }
        for name, value in self._written_values.items():
            setattr(model, name, value)
        if isinstance(model, ErsPPO):
            gamma = values.get(_BUFFER_GAMMA, model.gamma)
            model.rollout_buffer.gamma = self._written_values[_BUFFER_GAMMA] = gamma
            model.policy.freeze_actor(progress < config.ppo.value_warmup)


def _evaluate_schedules(config: TrainConfig, progress: float) -> dict[str, Any]:
    """Return each scheduled value, keyed by the model's attribute name."""
    has_show_ticks = not all(rules.automatic_reflexes for rules in config.table_rules)
    return {
        "lr_schedule": ConstantSchedule(evaluate_schedule(config.learning_rate, progress)),
        "gamma": evaluate_schedule(config.gamma, progress),
        "own_games": evaluate_schedule(config.supervised.own_games, progress),
        "ent_coef": evaluate_schedule(config.ppo.entropy, progress),
        "seeing_coef": evaluate_schedule(config.ppo.seeing, progress) * has_show_ticks,
        "next_card_coef": evaluate_schedule(config.ppo.next_card, progress),
    }
