"""SB3's DQN with per-row exploration, excluding the transitions of eliminated seats."""

from typing import Any, override

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.dqn.policies import DQNPolicy

from ers_env.engine.jit.fields import Array
from ers_env.engine.records import SLAP, WAIT
from ers_train.algorithms.actor_critic import ModuleFeatures, get_layer_weights
from ers_train.algorithms.env import TrainingEnv


class QPolicy(DQNPolicy):
    def get_actor_weights(self) -> dict[str, torch.Tensor]:
        """Return the actor's weights, keyed by their names in a policy file."""
        extractor = self.q_net.features_extractor
        module_weights = (
            extractor.get_stored_weights() if isinstance(extractor, ModuleFeatures) else {}
        )
        return get_layer_weights(self.q_net.q_net) | module_weights


class ErsDQN(DQN):
    def _sample_action(self, *_args: Any, **_kwargs: Any) -> tuple[Array, Array]:
        """Sample epsilon-greedy actions per row. SB3 explores on all rows or on none."""
        with torch.no_grad():
            q_values = self.q_net(torch.as_tensor(self._last_obs, device=self.device))
        greedy_actions = (q_values[:, SLAP] > q_values[:, WAIT]).numpy(force=True)
        draws = np.random.random(len(greedy_actions))
        actions = np.where(
            draws < self.exploration_rate, draws < self.exploration_rate / 2, greedy_actions
        )
        return actions.astype(np.int64), actions.astype(np.int64)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: Array | None = None) -> None:
        """Pass SB3 only the non-empty `infos` (finished rows), so it does not scan every row."""
        finished_infos = list(filter(None, infos))
        super()._update_info_buffer(finished_infos, np.ones(len(finished_infos), np.bool_))


class DqnBuffer(ReplayBuffer):
    """One ring buffer for all rows, holding only the transitions of active seats."""

    env: TrainingEnv
    _num_filled = 0

    def __init__(self, size: int, *args: Any, n_envs: int, **kwargs: Any) -> None:
        super().__init__(max(size, n_envs), *args, **kwargs)

    @override
    def add(
        self, obs: Array, next_obs: Array, action: Array, reward: Array, done: Array, infos: Any
    ) -> None:
        acted, columns = self.env.acted, (obs, next_obs, action, reward, self.env.ended)
        rows = slice(None) if acted.all() else acted
        row_count = int(acted.sum())
        if self.pos + row_count > self.buffer_size:  # Keep a step's rows contiguous for speed.
            self._num_filled, self.pos = self.pos, 0
        for buffer, column in zip(self._get_buffers(), columns, strict=True):
            buffer[self.pos : self.pos + row_count] = column[rows].reshape(row_count, -1)
        self.pos += row_count
        self._num_filled = max(self._num_filled, self.pos)

    def sample(self, batch_size: int, env: Any = None) -> ReplayBufferSamples:
        indices = np.random.randint(self._num_filled, size=batch_size)
        observations, next_observations, actions, rewards, ended = (
            self.to_torch(buffer.take(indices, 0), copy=False) for buffer in self._get_buffers()
        )
        return ReplayBufferSamples(observations, actions, next_observations, ended, rewards)

    def _get_buffers(self) -> list[Array]:
        buffers = self.observations, self.next_observations, self.actions, self.rewards, self.dones
        return [buffer.reshape(self.buffer_size, -1) for buffer in buffers]
