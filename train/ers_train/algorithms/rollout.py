"""PPO's rollout buffer, and the weighted minibatches that are drawn from it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from torch import Tensor

from ers_agents.policies.networks.inference import compute_sigmoid
from ers_env.engine.jit.fields import Array
from ers_env.engine.observation.layout import STATE
from ers_train.algorithms.env import TrainingEnv

# A show tick with at least this error probability is always sampled.
_ROUTINE_ERROR_THRESHOLD = 0.05
_MIN_SAMPLING_PROBABILITY = 0.01  # A lower value would give one tick too much weight.


class Minibatch(NamedTuple):
    """Equal-length sequences. All fields but `observations` and `memory` are flattened."""

    observations: Tensor  # (sequences, ticks, observation_size)
    memory: Tensor  # The memory at the start of each sequence.
    weights: Tensor  # Importance weights; 0 for padding.
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    show_ticks: Tensor
    slappable: Tensor
    next_ranks: Tensor  # The rank of the card that landed after the action, or `NO_RANK`.

    def compute_mean(self, values: Tensor) -> Tensor:
        return values @ (self.weights / self.weights.sum())

    def normalize_advantages(self) -> Tensor:
        if (total_weight := self.weights.sum()) <= 1:
            return self.advantages
        centred = self.advantages - self.compute_mean(self.advantages)
        return centred / ((centred.square() @ self.weights / (total_weight - 1)).sqrt() + 1e-8)


class Rollout(RolloutBuffer):
    """PPO's rollout buffer.

    A step's flat index is `time_index * n_envs + row_index`, as `ndarray.take` uses.
    """

    def reset(self) -> None:
        super().reset()
        shape = self.buffer_size, self.n_envs
        self.acted, self.slappable = np.zeros((2, *shape), np.bool_)
        self.logits, self.show_ticks = np.zeros((2, *shape), np.float32)
        self.next_ranks = np.zeros(shape, np.int64)

    def start_rollout(self, memory: Tensor) -> None:
        """Start a rollout, reusing the arrays. Only the initial `memory` is stored."""
        self.pos, self.initial_memory = 0, memory.clone()

    def record(
        self, env: TrainingEnv, observations: Array, logits: Array, values: Array,
        actions: Array, rewards: Array,
    ) -> None:  # fmt: skip
        time_index, self.pos = self.pos, self.pos + 1
        self.observations[time_index], self.actions[time_index, :, 0] = observations, actions
        self.logits[time_index], self.values[time_index], self.rewards[time_index] = (
            logits,
            values,
            rewards,
        )
        self.log_probs[time_index] = -np.logaddexp(0, np.where(actions, -logits, logits))
        self.episode_starts[time_index], self.acted[time_index] = env.was_starting, env.acted
        self.show_ticks[time_index] = observations[:, STATE.show_tick]
        self.slappable[time_index], self.next_ranks[time_index] = (
            env.was_slappable,
            env.get_landed_ranks(),
        )

    def iter_minibatches(self, batch_size: int, routine_share: float) -> Iterator[Minibatch]:
        has_memory = self.initial_memory.shape[1] > 0
        batches = (
            self._iter_sequences(batch_size)
            if has_memory
            else self._sample_ticks(batch_size, routine_share)
        )
        return (self._build_minibatch(step_indices, weights) for step_indices, weights in batches)

    def _sample_ticks(self, batch_size: int, routine_share: float) -> Iterator[tuple[Array, Array]]:
        """Sample ticks, keeping only `routine_share` of the show ticks that the policy gets right.

        Sampling depends on whether the pile was slappable, which the observation may not show. Each
        tick is therefore weighted by its inverse sampling probability, which keeps the loss
        unbiased.
        """
        error_probabilities = np.abs(self.slappable - compute_sigmoid(self.logits))
        probabilities = (
            routine_share + error_probabilities / _ROUTINE_ERROR_THRESHOLD + (1 - self.show_ticks)
        )
        probabilities = probabilities.clip(_MIN_SAMPLING_PROBABILITY, 1)
        step_indices = np.flatnonzero(
            self.acted & (np.random.random(probabilities.shape) < probabilities)
        )
        step_indices = np.random.permutation(step_indices)[:, None]
        for batch in (
            np.array_split(step_indices, -(-len(step_indices) // batch_size))
            if len(step_indices)
            else ()
        ):
            yield batch, 1 / probabilities.take(batch)

    def _iter_sequences(self, batch_size: int) -> Iterator[tuple[Array, Array]]:
        """Split each row's steps into sequences at game starts, and batch them."""
        is_sequence_start = (self.episode_starts > 0) | (np.arange(self.buffer_size) == 0)[:, None]
        row_indices, time_indices = is_sequence_start.T.nonzero()
        lengths = np.add.reduceat(
            self.acted.T.ravel(), row_indices * self.buffer_size + time_indices, dtype=int
        )
        for batch in group_by_length(lengths, batch_size):
            sequence_indices = batch[:, None]
            offsets = np.arange(lengths[sequence_indices].max())
            padded_time_indices = time_indices[sequence_indices] + np.minimum(
                offsets, lengths[sequence_indices] - 1
            )
            yield (
                padded_time_indices * self.n_envs + row_indices[sequence_indices],
                offsets < lengths[sequence_indices],
            )

    def _build_minibatch(self, step_indices: Array, weights: Array) -> Minibatch:
        """Gather a minibatch. `step_indices` and `weights` have the shape (sequences, ticks)."""

        def gather_column(values: Array, dtype: type = np.float32) -> Tensor:
            return self.to_torch(
                values.take(step_indices.ravel()).astype(dtype, copy=False), copy=False
            )

        time_indices, row_indices = np.divmod(step_indices[:, 0], self.n_envs)
        # A sequence with a time index > 0 starts a game, so its memory is zero.
        is_continuation = self.to_torch(time_indices == 0)[:, None]
        observations = self.observations.reshape(self.acted.size, -1).take(step_indices, 0)
        return Minibatch(
            observations=self.to_torch(observations, copy=False),
            memory=self.initial_memory[self.to_torch(row_indices)] * is_continuation,
            weights=self.to_torch(weights.ravel().astype(np.float32), copy=False),
            actions=gather_column(self.actions),
            log_probs=gather_column(self.log_probs),
            advantages=gather_column(self.advantages),
            returns=gather_column(self.returns),
            show_ticks=gather_column(self.show_ticks),
            slappable=gather_column(self.slappable),
            next_ranks=gather_column(self.next_ranks, np.int64),
        )


def group_by_length(lengths: Array, batch_size: int) -> Iterator[Array]:
    """Return batches of sequence indices, of about `batch_size` ticks each.

    Grouping similar lengths reduces padding.
    """
    order = np.lexsort([np.random.random(len(lengths)), lengths])
    order = order[lengths[order] > 0]
    num_batches = -(-lengths.sum() // batch_size)
    batch_indices = (lengths[order].cumsum() - 1) * num_batches // lengths.sum()
    return (
        order[batch_indices == batch_index]
        for batch_index in np.random.permutation(np.unique(batch_indices))
    )
