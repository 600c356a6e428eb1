"""One training run, from its first step or its last checkpoint to its end."""

import inspect
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import set_random_seed

from ers_agents.environments.opponents import PolicyWeights
from ers_agents.evaluation.benchmark.held_out import find_imitated
from ers_agents.policies.loading.policy_file import read_policy, save_policy
from ers_agents.policies.loading.run_status import RUN_FORMAT
from ers_agents.policies.networks.backbone import configure_torch
from ers_agents.policies.networks.blas import SINGLE_BLAS_THREAD
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.policy import Policy
from ers_agents.policies.traits import get_traits
from ers_env.errors import InputError
from ers_train.algorithms.actor_critic import DIVERGENCE_MESSAGE
from ers_train.algorithms.env import TrainingEnv
from ers_train.algorithms.models import ScheduleWriter, check_device, make_model
from ers_train.algorithms.weights import export_policy, load_actor_weights
from ers_train.config.train_config import TrainConfig
from ers_train.runs.learning_curve import plot_curves
from ers_train.runs.run_directory import History, Point, RunDirectory
from ers_train.runs.run_lock import lock_directory
from ers_train.training.checkpoint import load_checkpoint, save_checkpoint
from ers_train.training.league import League
from ers_train.training.plan import Plan
from ers_train.training.training_log import open_log
from ers_train.training.validation import is_best, validate_policy
from ers_train.training.warm_start import expand_input_weights

_CURVE_POINTS = 50
PAST_CHECKPOINTS_LABEL = "past selves"

OnProgress = Callable[[History, int], None]  # Receives the history and the current step count.


def run_training(
    plan: Plan,
    directory: RunDirectory,
    stop: threading.Event,
    on_progress: OnProgress | None = None,
    callbacks: Sequence[BaseCallback] = (),
) -> None:
    """Train until the step budget is used, `stop` is set, or a callback returns false."""
    check_device(plan.config.device)
    with lock_directory(directory.path):
        try:
            overrides = CallbackOverrides()
            if _is_pretraining_pending(plan.config, directory.read_history()):
                pretraining_config = plan.config.make_pretraining_config()
                Trainer(plan, directory, stop, on_progress, pretraining_config, overrides).run(
                    callbacks
                )
                if stop.is_set() or _is_pretraining_pending(plan.config, directory.read_history()):
                    return
            Trainer(plan, directory, stop, on_progress, None, overrides).run(callbacks)
        finally:
            plot_curves([directory.read_history()], plan.config, directory.curve_file)


def _is_pretraining_pending(config: TrainConfig, history: History) -> bool:
    return bool(config.pretraining and history.steps < config.make_pretraining_config().steps)


@dataclass
class CallbackOverrides:
    """Values overridden by callbacks. They persist for the rest of the run, across stages."""

    schedules: ScheduleWriter = field(default_factory=ScheduleWriter)
    opponent_pools: list[PolicyWeights] | None = None


class Trainer(BaseCallback):
    """Runs SB3 and, between rollouts, updates the league, learning curve and checkpoints."""

    def __init__(
        self,
        plan: Plan,
        directory: RunDirectory,
        stop: threading.Event,
        on_progress: OnProgress | None = None,
        stage: TrainConfig | None = None,
        overrides: CallbackOverrides | None = None,
    ) -> None:
        super().__init__()
        self.plan, self.config, self.directory = plan, stage or plan.config, directory
        self.league = League(plan.config, plan.opponents)
        self.overrides = overrides or CallbackOverrides()
        self.stop, self.on_progress = stop, on_progress or (lambda _history, _steps: None)
        self.history, self._opponent_names = History(seed=self.config.seed), set[str]()
        set_random_seed(self._compute_seed())
        self.env = TrainingEnv(self.config, plan.architecture.observation, self.league.get_pool())
        self._assigned_pools = self.env.tables.policies.pools
        with configure_torch(self.config.threads):  # Initial weights depend on the thread count.
            self.model = make_model(self.config, plan.architecture, self.env, plan.teacher)
        if plan.start:
            load_actor_weights(
                self.model, expand_input_weights(plan.start, plan.architecture.observation)
            )
        self._sentinel_weight = self.model.policy.get_actor_weights()["layers.0.bias"]
        self._initial_weights = self._export_policy().weights
        if directory.read_history().format < RUN_FORMAT:
            directory.write_config(plan.config, plan.architecture.source)
        if self.config.pretraining and not directory.read_history().pretrained_steps:
            self._load_pretrained_weights()
        elif directory.checkpoint_file.exists():
            self._restore_checkpoint()
        if not self.config.is_self_play:
            self._record_opponents(self.league.baselines)
        self._assign_opponents()
        self._apply_schedules()

    def _compute_seed(self) -> int:
        """Derive the seed from the step count, so that a resumed run plays new games."""
        entropy = np.random.SeedSequence([self.config.seed, self.history.steps])
        return int(entropy.generate_state(1).item())

    def _restore_checkpoint(self) -> None:
        path, architecture = self.directory.checkpoint_file, self.plan.architecture
        self.history = load_checkpoint(path, self.model.policy, self.league, architecture)
        self.model.num_timesteps = self.history.steps

    def _load_pretrained_weights(self) -> None:
        """Load only the actor: pretraining's checkpoint has a different optimizer and no critic."""
        self.history = self.directory.read_history()
        load_actor_weights(self.model, read_policy(self.directory.policy_file, trust=True).weights)
        self.history.pretrained_steps = self.model.num_timesteps = self.history.steps
        save_checkpoint(
            self.directory.checkpoint_file, self.model.policy, self.league, self.history
        )
        self.directory.write_history(self.history)

    def run(self, callbacks: Sequence[BaseCallback] = ()) -> History:
        self.model.set_random_seed(self._compute_seed())
        self._last_save_time, self._last_point_step = time.perf_counter(), self.history.steps
        self._trained_steps = self.history.steps
        remaining_steps = max(self.config.steps - self.history.steps, 0)
        with (
            configure_torch(self.config.threads),
            SINGLE_BLAS_THREAD,
            open_log(self.directory.log_directory) as logger,
        ):
            self.model.set_logger(logger)
            self._logger = logger
            model: Any = self.model  # SB3's annotations omit that `log_interval` may be None.
            model.learn(
                remaining_steps, [self, *callbacks], log_interval=None, reset_num_timesteps=False
            )
        self.on_progress(self.history, self.history.steps)
        return self.history

    # SB3 callback hooks.

    def _on_training_start(self) -> None:
        if self.history.steps > self.directory.read_history().steps:  # Was killed while validating.
            self._save_and_validate()
        self._record_last_validation()

    def _on_rollout_start(self) -> None:
        self._check_finite()
        self._apply_schedules()
        if self._is_due(self._last_point_step, _CURVE_POINTS):
            self._add_curve_point()
        if self._is_due(self.history.steps, self.config.checkpoints):
            self._save_and_validate()
        self.on_progress(self.history, self.model.num_timesteps)

    def _on_step(self) -> bool:
        self._check_opponent_override()
        return not self.stop.is_set()

    def _on_rollout_end(self) -> None:
        self._trained_steps = self.model.num_timesteps

    def _on_training_end(self) -> None:
        self._check_finite()
        self._check_opponent_override()
        steps = self.model.num_timesteps = self._trained_steps  # Drop any partial rollout.
        if steps >= self.config.steps and steps > self._last_point_step:
            self._add_curve_point()
        if steps > self.history.steps:
            self._save_and_validate()

    def _apply_schedules(self) -> None:
        start_step = self.history.pretrained_steps
        progress = (self.model.num_timesteps - start_step) / max(self.config.steps - start_step, 1)
        self.overrides.schedules.update_model(self.model, self.config, progress)

    def _assign_opponents(self) -> None:
        """Assign the league's pool, unless a callback has overridden the opponents."""
        self._check_opponent_override()
        if not self.config.is_self_play:
            self.env.opponents = self.overrides.opponent_pools or self.league.get_pool()
            self._assigned_pools = self.env.tables.policies.pools

    def _check_opponent_override(self) -> None:
        if (pools := self.env.tables.policies.pools) is not self._assigned_pools:
            self._assigned_pools = self.overrides.opponent_pools = pools
            self._record_opponents(policy for pool in pools for policy in pool)

    def _record_opponents(self, opponents: Iterable[Policy]) -> None:
        """Add each new name to the provenance, with any held-out baseline that it imitates."""
        for policy in opponents:
            if policy.name not in self._opponent_names:
                self._opponent_names.add(policy.name)
                has_user_code = get_traits(policy).has_user_code
                imitated_names = (
                    find_imitated(policy, self.config.table_rules) if has_user_code else []
                )
                recorded_names = [
                    *self.history.other_opponents,
                    *(self.plan.provenance.opponents or ()),
                ]
                names = dict.fromkeys([policy.name, *imitated_names])
                self.history.other_opponents += [
                    name for name in names if name not in recorded_names
                ]

    def _check_finite(self) -> None:
        """Raise if training diverged. Clipping spreads a NaN to all weights, so one is checked."""
        if not self._sentinel_weight.sum().isfinite():
            raise InputError(DIVERGENCE_MESSAGE)

    def _is_due(self, last_step: int, events_per_run: int) -> bool:
        """Whether an event that occurs `events_per_run` times, last at `last_step`, is due."""
        step_budget = self.plan.config.steps
        return (
            self.model.num_timesteps * events_per_run // step_budget
            > last_step * events_per_run // step_budget
        )

    def _add_curve_point(self) -> None:
        """Record the training win rates, and update the opponent weights from them."""
        self._last_point_step, win_counts = self.model.num_timesteps, self.env.pop_win_counts()
        self.league.record_results(win_counts)
        self._assign_opponents()
        counts_by_name: dict[str, Any] = defaultdict(int)
        for opponent, wins_and_games in win_counts.items():
            name = (
                opponent.name if opponent.name in self._opponent_names else PAST_CHECKPOINTS_LABEL
            )
            counts_by_name[name] += np.array(wins_and_games)
        rates = {name: float(wins / games) for name, (wins, games) in counts_by_name.items()}
        point = Point(
            steps=self._last_point_step, win_rates=rates, next_card_loss=self._pop_mean_loss()
        )
        self.history.training.append(point)
        self._log_win_rates("training", rates)

    def _pop_mean_loss(self) -> float | None:
        if not (losses := getattr(self.model, "next_card_losses", None)):
            return None
        self.model.logger.record("training/next card loss", loss := statistics.fmean(losses))
        losses.clear()
        return loss

    # Checkpoints.

    def _save_and_validate(self) -> None:
        """Save before validating, so that a failure or kill during validation loses no weights."""
        self._save_checkpoint()
        history = self.history
        is_validated = bool(history.validation) and history.validation[-1].steps == history.steps
        if not is_validated and self._has_learned(policy := self._export_policy()):
            self._evaluate_checkpoint(policy)
            self._save_checkpoint()
        self.directory.write_history(history)

    def _has_learned(self, policy: NetworkPolicy) -> bool:
        """Whether there is a policy to export. The actor is unchanged during value warm-up."""
        is_done = self.history.steps >= self.config.steps
        if self.history.policy_steps or (is_done and self.config.start_from):
            return True
        return any(
            (policy.weights[name] != weight).any() for name, weight in self._initial_weights.items()
        )

    def _evaluate_checkpoint(self, policy: NetworkPolicy) -> None:
        """Validate a checkpoint, save it as the policy if it is best, and add it to the league."""
        history, steps = self.history, self.history.steps
        planned_provenance = self.plan.provenance
        opponent_names = (*(planned_provenance.opponents or ()), *history.other_opponents)
        policy.name = f"step {steps}"
        policy.provenance = planned_provenance._replace(steps=steps, opponents=opponent_names)
        if self.config.keep_checkpoints:
            self.directory.save_policy_checkpoint(policy, steps)
        try:
            rates = validate_policy(policy, list(self.league.baselines), self.config)
        except Exception:
            if not history.policy_steps:  # The only checkpoint so far is the best by default.
                self._save_best_policy(policy)
                self._save_checkpoint()
                self.directory.write_history(history)
            raise
        history.validation.append(Point(steps=steps, win_rates=rates))
        # If the run does not train to beat the opponents, their win rates do not select the policy.
        is_evaluation_only = self.config.is_self_play or self.config.algorithm == "supervised"
        candidates = [
            point for point in history.validation if point.steps >= history.pretrained_steps
        ]
        if is_evaluation_only or is_best(candidates, self.config):
            self._save_best_policy(policy)
        self.league.add_checkpoint(policy)
        self._assign_opponents()
        self._log_win_rates("validation", _summarize_point(history.validation[-1]))

    def _save_best_policy(self, policy: NetworkPolicy) -> None:
        save_policy(policy, self.directory.policy_file)
        self.history.policy_steps = self.history.steps

    def _save_checkpoint(self) -> None:
        history, now = self.history, time.perf_counter()
        history.seconds += now - self._last_save_time
        history.steps, self._last_save_time = self.model.num_timesteps, now
        save_checkpoint(self.directory.checkpoint_file, self.model.policy, self.league, history)

    def _export_policy(self) -> NetworkPolicy:
        return export_policy(self.model, self.plan.architecture)

    # Logging.

    def _log_win_rates(self, section: str, rates: dict[str, float]) -> None:
        for name, rate in rates.items():
            self.model.logger.record(f"{section}/{name}", rate)
        self.model.dump_logs()
        self._record_last_validation()

    def _record_last_validation(self) -> None:
        """Expose the last validation in the logger, where callbacks read it."""
        for point in self.history.validation[-1:]:
            values = _summarize_point(point).items()
            self._logger.persistent_values = {f"validation/{name}": value for name, value in values}
            self._logger.restore_persistent_values()


def _summarize_point(point: Point) -> dict[str, float]:
    return point.win_rates | {"mean": point.mean, "steps": point.steps}


def validate_callbacks(callback: MaybeCallback) -> list[BaseCallback]:
    """Normalize what SB3 accepts (a callback, a list or a function) to a list of callbacks."""
    items = callback if isinstance(callback, list) else [] if callback is None else [callback]
    if not all(isinstance(item, BaseCallback) or inspect.isroutine(item) for item in items):
        raise InputError(
            f"callback must be an instance of SB3's BaseCallback, got {callback!r:.60}"
        )
    return [item if isinstance(item, BaseCallback) else ConvertCallback(item) for item in items]
