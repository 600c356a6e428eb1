"""Stable-Baselines3 zips as policies. They contain pickles, so loading one executes code."""

import inspect
import math
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from ers_agents.policies.networks.backbone import configure_torch, enable_inference, is_small
from ers_agents.policies.policy import Policy, set_privileged_features
from ers_agents.policies.provenance import Provenance
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import SLAP
from ers_env.errors import InputError, add_error_context
from ers_env.observation import ObservationSpec

# Inference needs none of these attributes, and their pickles may refer to modules that have moved.
_TRAINING_ONLY_ATTRIBUTES = (
    "lr_schedule",
    "exploration_schedule",
    "rollout_buffer_class",
    "replay_buffer_class",
)


class _Scaling(NamedTuple):
    """The scaling of a `VecNormalize`, which cannot itself be pickled again without an env."""

    mean: Array
    standard_deviation: Array
    clip_limit: float

    @classmethod
    def from_statistics(cls, statistics: Any) -> _Scaling:
        moments = statistics.obs_rms
        return cls(moments.mean, np.sqrt(moments.var + statistics.epsilon), statistics.clip_obs)

    def scale_observations(self, observations: Array) -> Array:
        scaled: Array = (observations - self.mean) / self.standard_deviation
        return scaled.clip(-self.clip_limit, self.clip_limit).astype(np.float32)


class Sb3Policy(Policy):
    """Runs any SB3 or sb3-contrib policy through torch, greedily unless `sample` is set.

    `normalize` is the path of the `VecNormalize` statistics, or False if none are needed.
    """

    def __init__(
        self, path: Path, spec: ObservationSpec, sample: bool, normalize: Path | bool | None
    ) -> None:
        self.path, self.normalize = path.absolute(), normalize
        self.sample = sample
        set_privileged_features(self, spec.privileged_features)
        self.spec: ObservationSpec = spec
        with add_error_context(path):
            self.network, saved_attributes = _read_zip(path)
            _check_spaces(self.network, spec, path.name)
            statistics = _resolve_statistics(saved_attributes, normalize, spec, path.name)
        self._scaling = (
            _Scaling.from_statistics(statistics) if statistics and statistics.norm_obs else None
        )
        self.provenance = Provenance(steps=saved_attributes.get("num_timesteps"))
        self._is_small = is_small(self.network)
        if lstm_shape := getattr(self.network, "lstm_hidden_state_shape", None):
            num_layers, _, width = lstm_shape
            self._state_shape = (2, num_layers, width)
            self.memory_size = math.prod(self._state_shape)

    def act(self, views: Array, memory: Array) -> Array:
        slaps: Array = self.slap_chance(views, memory) > (views["noise"] if self.sample else 0.5)
        return slaps

    def slap_chance(self, views: Array, memory: Array) -> Array:
        observations: Any = self.spec.encode(views)
        if self._scaling:
            observations = self._scaling.scale_observations(observations)
        with enable_inference(self._is_small):
            # DQN and ARS have no action distribution.
            if not hasattr(self.network, "get_distribution"):
                return self.network.predict(observations, deterministic=True)[0].astype(np.float32)
            distribution = self._compute_distribution(torch.from_numpy(observations), memory)
            probabilities: Array = distribution.distribution.probs[:, SLAP].numpy()
        return probabilities

    def serialize_identity(self) -> bytes:
        weights = [weight.numpy() for weight in self.network.state_dict().values()]
        arrays = map(np.asarray, [*weights, *(self._scaling or ())])
        settings = f"{self.network}{self.spec.model_dump_json()}{self.sample}"
        return settings.encode() + b"".join(array.tobytes() for array in arrays)

    def _compute_distribution(self, observations: torch.Tensor, memory: Array) -> Any:
        network: Any = self.network
        if not self.memory_size:
            return network.get_distribution(observations)
        state = torch.from_numpy(memory).reshape(-1, *self._state_shape).permute(1, 2, 0, 3)
        episode_starts = torch.zeros(len(memory))  # The caller has cleared the memory of new games.
        distribution, next_state = network.get_distribution(
            observations, tuple(state.contiguous()), episode_starts
        )
        memory[:] = torch.stack(next_state).permute(2, 0, 1, 3).flatten(1).numpy()
        return distribution


@configure_torch()
def _read_zip(path: Path) -> tuple[BasePolicy, dict[str, Any]]:
    """Return the model's policy and its other saved attributes."""
    try:
        saved_attributes, parameters, _ = load_from_zip_file(
            path, custom_objects=dict.fromkeys(_TRAINING_ONLY_ATTRIBUTES), device="cpu"
        )
        if not saved_attributes:
            raise ValueError("the archive contains no model")
        policy_class, options = (
            saved_attributes["policy_class"],
            dict(saved_attributes["policy_kwargs"]),
        )
        if _has_schedule_parameter(policy_class):
            options["lr_schedule"] = lambda _: 0.0
        network = policy_class(
            saved_attributes["observation_space"], saved_attributes["action_space"], **options
        )
        network.load_state_dict(parameters["policy"])
    except Exception as error:  # Unpickling can raise any exception.
        raise InputError(f"not a readable Stable-Baselines3 model: {error}") from None
    if getattr(network, "memory_size", 0):
        raise InputError("a recurrent `ers train` network must be loaded from its run directory")
    network.set_training_mode(False)
    return network, saved_attributes


def _has_schedule_parameter(policy_class: type) -> bool:
    """Return whether `policy_class` or a base takes `lr_schedule`, which `*args` may hide."""
    return any("lr_schedule" in inspect.signature(base).parameters for base in policy_class.__mro__)


def _check_spaces(network: BasePolicy, spec: ObservationSpec, file_name: str) -> None:
    observation_space, action_space = network.observation_space, network.action_space
    if action_space != spaces.Discrete(2) or not isinstance(observation_space, spaces.Box):
        raise InputError(
            "the model must map a Box to Discrete(2), as the unwrapped environment does, "
            f"got {observation_space} to {action_space}"
        )
    shape = observation_space.shape
    observation_size = math.prod(shape)
    options_hint = f"the training options, as in {file_name}:rules=house,depth=2,recall=true"
    if observation_size > spec.size and (observation_size % spec.size == 0 or len(shape) > 1):
        raise InputError(
            f"the model's observation shape is {shape}, expected ({spec.size},), which "
            "suggests a frame-stacked model. That cannot run from its zip: write an "
            "ers_agents.Policy that stores the frames in its memory. If the model is not "
            f"stacked, specify {options_hint}"
        )
    if shape != (spec.size,):
        raise InputError(
            f"the model's observation shape is {shape}, but the options give {spec.size} "
            f"numbers. Specify {options_hint}. If a wrapper such as frame stacking changed the "
            "observations, write an ers_agents.Policy"
        )
    if observation_space != spec.space():
        raise InputError(
            f"the model's observation space is {observation_space}, so a wrapper rescaled its "
            "observations; apply the same transform in an ers_agents.ObservationPolicy"
        )


def _resolve_statistics(
    saved_attributes: dict[str, Any],
    normalize: Path | bool | None,
    spec: ObservationSpec,
    file_name: str,
) -> VecNormalize | None:
    last_obs, original_obs = (
        saved_attributes.get("_last_obs"),
        saved_attributes.get("_last_original_obs"),
    )
    is_rescaled = last_obs is not None and not 0 <= last_obs.min() <= last_obs.max() <= 1
    # An off-policy model saves `_last_original_obs` even when it had no VecNormalize.
    is_unwrapped = "train_freq" in saved_attributes and last_obs is not None and not is_rescaled
    is_wrapped = original_obs is not None and not is_unwrapped
    remedy = (
        f"pass the file that VecNormalize.save wrote, as in {file_name}:normalize=vecnormalize.pkl"
    )
    if isinstance(normalize, Path):
        statistics = _read_statistics(normalize, spec)
        if statistics.norm_obs and last_obs is not None and not (is_rescaled or is_wrapped):
            raise InputError(f"the model's observations were not normalised; omit {normalize}")
        if is_rescaled and not statistics.norm_obs:
            raise InputError(f"{normalize} scales only rewards, but observations were scaled")
        return statistics
    if is_rescaled:
        raise InputError(f"the model's observations were scaled by VecNormalize; {remedy}")
    if is_wrapped and normalize is None:
        raise InputError(
            f"the model was trained with VecNormalize; {remedy}, or normalize=false if that scaled "
            "only rewards"
        )
    return None


def _read_statistics(path: Path, spec: ObservationSpec) -> VecNormalize:
    try:
        statistics = pickle.loads(path.read_bytes())
    except Exception as error:
        raise InputError(f"{path} is not readable as VecNormalize statistics: {error}") from None
    if not isinstance(statistics, VecNormalize):
        raise InputError(f"{path} does not contain VecNormalize statistics")
    if (shape := statistics.observation_space.shape) != (spec.size,):
        raise InputError(f"{path} has statistics of shape {shape}, expected ({spec.size},)")
    return statistics
