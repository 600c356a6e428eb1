"""Supervised learning from recorded games: next-card prediction and imitation of a teacher.

It is an SB3 algorithm with PPO's network, so logging, checkpoints and callbacks are shared, and PPO
can start from its weights. Each rollout is a new batch of games.
"""

from collections.abc import Iterator
from typing import Any, override

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from ers_agents.evaluation.recording.kernel import NO_CARD_LANDED
from ers_agents.evaluation.recording.recorder import Recorder
from ers_agents.policies.policy import Policy
from ers_env.errors import MAX_SEED
from ers_train.algorithms.actor_critic import ModuleActorCritic
from ers_train.algorithms.demonstrations import build_demonstrations, iter_demonstrations
from ers_train.algorithms.rollout import group_by_length
from ers_train.algorithms.weights import export_policy

_MAX_GRAD_NORM = 1.0
_EPSILON = 1e-8


class Supervised(OnPolicyAlgorithm):
    """Trains on games from `recorder`. SB3's `env` is never stepped, nor its buffer filled."""

    policy: ModuleActorCritic
    own_games = 0.0  # The probability that the student acts in a rollout.

    def __init__(
        self, recorder: Recorder, teacher: Policy, imitation: float, uses_soft_targets: bool,
        batch_size: int, **options: Any,
    ) -> None:  # fmt: skip
        unused_hyperparameters: dict[str, Any] = dict.fromkeys(
            ("gamma", "gae_lambda", "ent_coef", "vf_coef"), 0
        )
        super().__init__(
            ModuleActorCritic, n_steps=1, max_grad_norm=_MAX_GRAD_NORM, use_sde=False,
            sde_sample_freq=-1, **unused_hyperparameters, **options,
        )  # fmt: skip
        self.recorder, self.imitation, self.batch_size = recorder, imitation, batch_size
        self.teacher = teacher
        self.uses_soft_targets, self._unreported_dones = (
            uses_soft_targets,
            np.zeros(self.n_envs, int),
        )
        self.next_card_losses: list[float] = []  # One for each update, for the run's history.

    @override
    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "recorder", "teacher", "games"]

    def collect_rollouts(self, env: Any, callback: BaseCallback, *_: Any, **__: Any) -> bool:
        """Record a batch of games. Returns false if the callback stops the run first."""
        callback.on_rollout_start()
        vars(self).pop("games", None)  # Free the last batch before the next is allocated.
        # A callback may have changed the opponents.
        self.recorder.tables.set_opponents(env.tables.policies.pools)
        student, logs = self._sample_student(), []
        seed = int(np.random.randint(MAX_SEED, dtype=np.int64))
        for log in iter_demonstrations(self.recorder, self.teacher, student, seed):
            logs.append(log)
            table_indices = np.unique(log.tables)
            self._unreported_dones[table_indices] += self.recorder.tables.finished()[table_indices]
            if not self._report_steps(len(log.tables), callback):
                return False
        self.games = build_demonstrations(self.recorder, logs)
        callback.on_rollout_end()
        return True

    def _report_steps(self, step_count: int, callback: BaseCallback) -> bool:
        """Call `on_step` once for each `n_envs` steps, as SB3's callbacks expect."""
        total_steps, n_envs = self.num_timesteps + step_count, self.n_envs
        for call_index in range(self.num_timesteps // n_envs, total_steps // n_envs):
            self.num_timesteps, dones = (call_index + 1) * n_envs, self._unreported_dones > 0
            self._unreported_dones -= dones
            callback.update_locals({"dones": dones, "infos": [{}] * n_envs})
            if not callback.on_step():
                return False
        self.num_timesteps = total_steps
        return True

    def _sample_student(self) -> Policy | None:
        student_acts = self.own_games and np.random.random() < self.own_games
        architecture = self.policy.features_extractor.architecture
        return export_policy(self, architecture) if student_acts else None

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        losses = []
        for batch in self._iter_minibatches():
            batch_card_loss, batch_imitation_loss = self.compute_loss_terms(*batch)
            self.policy.apply_gradients(
                batch_card_loss + self.imitation * batch_imitation_loss, self.max_grad_norm
            )
            losses.append((batch_card_loss.item(), batch_imitation_loss.item()))
        card_losses, imitation_losses = np.transpose(losses)
        # A minibatch without flip ticks has no next-card loss, so it is left out of the mean.
        next_card_loss = float(card_losses.sum() / max(np.count_nonzero(card_losses), 1))
        imitation_loss = float(imitation_losses.mean())
        self.next_card_losses.append(next_card_loss)
        self.logger.record("train/next_card_loss", next_card_loss)
        self.logger.record("train/imitation_loss", imitation_loss)

    def _iter_minibatches(self) -> Iterator[list[Tensor]]:
        games = self.games
        lengths = games.mask.sum(axis=1)
        columns = games.observations, games.next_rank, games.next_odds, games.actions
        for row_indices in group_by_length(lengths, self.batch_size):
            max_length = lengths[row_indices].max()
            yield [
                torch.as_tensor(column[row_indices, :max_length], device=self.device)
                for column in columns
            ]

    def compute_loss_terms(
        self,
        observations: Tensor,
        next_rank: Tensor,
        next_probabilities: Tensor,
        preferences: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the next-card and imitation cross-entropies, for games from their first tick.

        Each action is weighted by the magnitude of the teacher's preference. A student with less
        information than its teacher then learns the best action in expectation, rather than the
        teacher's most frequent one.
        """
        backbone = self.policy.features_extractor.body
        outputs = backbone.unroll(observations, backbone.new_memory(len(observations), self.device))
        is_flip_tick = next_rank != NO_CARD_LANDED
        targets = (next_probabilities if self.uses_soft_targets else next_rank)[is_flip_tick]
        rank_logits = backbone.next_card_logits(outputs)[is_flip_tick]
        next_card_loss = cross_entropy(rank_logits, targets, reduction="sum")
        next_card_loss = next_card_loss / is_flip_tick.sum().clamp(min=1)
        if not self.imitation:
            return next_card_loss, torch.zeros(())
        logits = self.policy.compute_slap_logits(backbone.features(outputs))
        slap_targets, weights = (preferences > 0).float(), preferences.abs()
        weights = weights / weights.sum().clamp(min=_EPSILON)
        return next_card_loss, binary_cross_entropy_with_logits(
            logits, slap_targets, weights, reduction="sum"
        )
