"""PPO for an MLP, an LSTM or a torch module. Learning, logging and callbacks are SB3's.

It differs from SB3's own PPO in four ways:

- The network has a memory. If `memory_size` > 0, it trains on full sequences.
- An eliminated seat keeps its row until the game ends, and is excluded from the loss.
- Show ticks that the policy gets right are subsampled and importance-weighted. See `Rollout`.
- The loss has two auxiliary terms: `seeing` (slap on slappable piles only) and `next_card`.
"""

from collections import defaultdict
from typing import Any, NamedTuple, override

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import FloatSchedule, explained_variance
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, softplus

from ers_env.engine.cards import ACE, NO_RANK
from ers_env.engine.jit.fields import Array
from ers_train.algorithms.actor_critic import ActorCritic, Forward, Outputs
from ers_train.algorithms.env import TrainingEnv
from ers_train.algorithms.rollout import Minibatch, Rollout

# The `seeing` loss weight per tick type. Slappable piles are rare, so they are upweighted.
_UNSLAPPABLE_WEIGHT, _SLAPPABLE_WEIGHT, _FLIP_WEIGHT = 2, 12, 0.25
# The `seeing` loss targets "wait" on most show ticks. Without a nonzero slap target on flip ticks,
# the network learns to wait on flip ticks too, and never explores risk slaps.
_FLIP_SLAP_PROBABILITY = 0.2
_KL_MARGIN = 1.5  # SB3 stops an update at this multiple of `target_kl`.


class LossTerms(NamedTuple):
    """The loss terms before their coefficients are applied. A disabled term is 0."""

    policy_gradient: Tensor
    value: Tensor
    entropy: Tensor
    seeing: Tensor
    next_card: Tensor


class ErsPPO(PPO):
    policy: ActorCritic
    rollout_buffer: Rollout
    clip_range: Any  # SB3 turns the number into a schedule.

    seeing_coef = next_card_coef = 0.0
    routine_share = 1.0

    @override
    def _setup_model(self) -> None:
        self.rollout_buffer_class = Rollout
        super()._setup_model()
        self.memory = torch.zeros(self.n_envs, self.policy.memory_size, device=self.device)
        self.next_card_losses: list[float] = []  # One for each update, for the run's history.

    # Rollout collection.

    def collect_rollouts(  # type: ignore[override]
        self,
        env: TrainingEnv,
        callback: BaseCallback,
        rollout_buffer: Rollout,
        n_rollout_steps: int,
    ) -> bool:
        """Fill the buffer. Returns false if the callback stops the run first."""
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        forward, observations = self.policy.make_rollout_forward(), np.asarray(self._last_obs)
        rollout_buffer.start_rollout(self.memory)
        for n_steps in range(n_rollout_steps):  # noqa: B007  # Exposed through `locals()`.
            logits, values, self.memory = self._run_forward(forward, observations, self.memory)
            # Logistic noise on a logit gives a slap with probability sigmoid(logit).
            actions = (logits > np.random.logistic(size=len(logits))).astype(np.int64)
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():  # As in SB3, a callback may modify `rewards` here.
                return False
            if dones.any():
                self._finish_games(forward, rewards, dones, infos)
            rollout_buffer.record(env, observations, logits, values, actions, rewards)
            self._last_obs = observations = np.asarray(new_obs)
        _, values, _ = self._run_forward(forward, observations, self.memory.clone())
        rollout_buffer.compute_returns_and_advantage(torch.as_tensor(values), env.is_starting)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    @torch.no_grad()
    def _run_forward(
        self, forward: Forward, observations: Array, memory: Tensor
    ) -> tuple[Array, Array, Tensor]:
        outputs, memory = forward(torch.as_tensor(observations, device=self.device), memory)
        return outputs.logits.numpy(force=True), outputs.values.numpy(force=True), memory

    def _finish_games(self, forward: Forward, rewards: Array, dones: Array, infos: Any) -> None:
        """Bootstrap the rewards of truncated games, and clear the memory of finished rows."""
        finished_rows = np.flatnonzero(dones).tolist()
        if truncated_rows := [
            row_index for row_index in finished_rows if infos[row_index]["TimeLimit.truncated"]
        ]:
            terminal_observations = np.stack(
                [infos[row_index]["terminal_observation"] for row_index in truncated_rows]
            )
            _, values, _ = self._run_forward(
                forward, terminal_observations, self.memory[truncated_rows]
            )
            rewards[truncated_rows] += self.gamma * values
        self.memory[finished_rows] = 0
        self._update_info_buffer(
            [infos[row_index] for row_index in finished_rows], dones[finished_rows]
        )

    # Optimization.

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        metrics: dict[str, list[float]] = defaultdict(list)
        for _ in range(self.n_epochs):
            self._n_updates += 1
            if not self._train_epoch(metrics):
                break
        self._log_metrics({name: float(np.mean(values)) for name, values in metrics.items()})

    def _train_epoch(self, metrics: dict[str, list[float]]) -> bool:
        """Train for one epoch. Return false if `target_kl` ends the update early."""
        for batch in self.rollout_buffer.iter_minibatches(self.batch_size, self.routine_share):
            terms, log_ratio = self.compute_loss_terms(batch)
            loss = self.compute_total_loss(terms)
            diagnostics = self._compute_diagnostics(loss, terms, log_ratio)
            for name, value in diagnostics.items():
                metrics[name].append(value)
            if self.target_kl and diagnostics["approx_kl"] > _KL_MARGIN * self.target_kl:
                return False
            self.policy.apply_gradients(loss, self.max_grad_norm)
        return True

    def compute_total_loss(self, terms: LossTerms) -> Tensor:
        return (
            terms.policy_gradient
            + self.vf_coef * terms.value
            + self.ent_coef * terms.entropy
            + self.seeing_coef * terms.seeing
            + self.next_card_coef * terms.next_card
        )

    def compute_loss_terms(self, batch: Minibatch) -> tuple[LossTerms, Tensor]:
        """Return the loss terms, and each action's log-probability ratio to the rollout policy."""
        outputs, zero = self.policy.unroll(batch.observations, batch.memory), torch.zeros(())
        logits, clip_range = outputs.logits, self.clip_range(self._current_progress_remaining)
        log_ratio = -softplus(logits * (1 - 2 * batch.actions)) - batch.log_probs
        advantages = batch.normalize_advantages() if self.normalize_advantage else batch.advantages
        ratio, values = log_ratio.exp(), self._clip_values(outputs.values, batch)
        objective = torch.min(
            advantages * ratio, advantages * ratio.clamp(1 - clip_range, 1 + clip_range)
        )
        terms = LossTerms(
            policy_gradient=-batch.compute_mean(objective),
            value=batch.compute_mean((values - batch.returns).square()),
            entropy=-batch.compute_mean(softplus(logits) - logits * logits.sigmoid()),
            seeing=compute_seeing_loss(logits, batch) if self.seeing_coef else zero,
            next_card=self._compute_next_card_loss(outputs, batch) if self.next_card_coef else zero,
        )
        return terms, log_ratio.detach()

    def _clip_values(self, values: Tensor, batch: Minibatch) -> Tensor:
        if self.clip_range_vf is None:
            return values
        clip_range = FloatSchedule(self.clip_range_vf)(self._current_progress_remaining)
        old_values = batch.returns - batch.advantages
        return old_values + (values - old_values).clamp(-clip_range, clip_range)

    def _compute_next_card_loss(self, outputs: Outputs, batch: Minibatch) -> Tensor:
        """Return the next-rank cross-entropy over the steps on which a card landed."""
        weights = batch.weights * (batch.next_ranks != NO_RANK)
        (landed_indices,) = weights.nonzero(as_tuple=True)
        rank_logits = self.policy.next_card_logits(outputs).index_select(0, landed_indices)
        losses = cross_entropy(
            rank_logits, batch.next_ranks[landed_indices] - ACE, reduction="none"
        )
        return losses @ weights[landed_indices] / weights.sum().clamp(min=1)

    def _compute_diagnostics(
        self, loss: Tensor, terms: LossTerms, log_ratio: Tensor
    ) -> dict[str, float]:
        ratio_minus_one, clip_range = (
            log_ratio.expm1(),
            self.clip_range(self._current_progress_remaining),
        )
        return {
            **{f"{name}_loss": term.item() for name, term in terms._asdict().items()},
            "loss": loss.item(),
            "approx_kl": (ratio_minus_one - log_ratio).mean().item(),
            "clip_fraction": (ratio_minus_one.abs() > clip_range).float().mean().item(),
        }

    def _log_metrics(self, means: dict[str, float]) -> None:
        buffer = self.rollout_buffer
        explained_fraction = explained_variance(
            buffer.values[buffer.acted], buffer.returns[buffer.acted]
        )
        for name, value in (means | {"explained_variance": explained_fraction}).items():
            self.logger.record(f"train/{name}", value)
        if self.next_card_coef and means:
            self.next_card_losses.append(means["next_card_loss"])


def compute_seeing_loss(logits: Tensor, batch: Minibatch) -> Tensor:
    """Return the supervised loss whose target is a slap on slappable piles only."""
    flip_ticks = 1 - batch.show_ticks
    unslappable = batch.show_ticks - batch.slappable
    weights = (
        _SLAPPABLE_WEIGHT * batch.slappable
        + _UNSLAPPABLE_WEIGHT * unslappable
        + _FLIP_WEIGHT * flip_ticks
    )
    targets = batch.slappable + _FLIP_SLAP_PROBABILITY * flip_ticks
    return batch.compute_mean(
        binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    )
