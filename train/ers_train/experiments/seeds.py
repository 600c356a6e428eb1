"""Starting and resuming runs: one seed or several, locally or on a cluster."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

from ers_agents import Evaluation, Workers
from ers_agents.evaluation.matches.evaluation import evaluate_all, schedule_match
from ers_agents.policies.loading.policy_file import read_policy
from ers_agents.policies.loading.registry import is_trusted
from ers_agents.policies.user_code.source import split_member
from ers_env.errors import InputError, validate_integer
from ers_train.algorithms.models import check_device
from ers_train.config.loading import ConfigLike, load_config
from ers_train.config.overrides import Changes
from ers_train.config.train_config import TrainConfig
from ers_train.experiments.concurrent_training import train_concurrently
from ers_train.runs.learning_curve import plot_curves
from ers_train.runs.numbering import RUNS_DIRECTORY
from ers_train.runs.policy_copies import filter_storable, has_copies, load_copies, save_copies
from ers_train.runs.run_directory import RunDirectory, list_seed_directories
from ers_train.runs.run_lock import create_output_directory, find_started_run, lock_directory
from ers_train.training.module_args import convert_module_args
from ers_train.training.plan import Plan, make_plan, read_trusted_source
from ers_train.training.stop_signals import stop_on_signals
from ers_train.training.trainer import OnProgress, run_training
from ers_train.training.warm_start import apply_start_settings, read_module_source

MAX_SEEDS = 1000


@dataclass(frozen=True)
class Runs:
    """One run in `path`, or one for each seed in its subdirectories."""

    path: Path
    plans: Sequence[Plan]
    directories: Sequence[RunDirectory]

    def run(
        self,
        workers: Workers | None = None,
        on_progress: OnProgress | None = None,
        callbacks: Sequence[BaseCallback] = (),
    ) -> None:
        """Train each run from its last checkpoint to its step budget.

        `on_progress` and `callbacks` apply only to a single run in this process. On Ctrl-C or
        SIGTERM, every run saves a checkpoint before the signal takes effect.
        """
        jobs, workers = self.list_unfinished_jobs(), workers or Workers()
        with stop_on_signals() as stop:
            if len(jobs) == 1 and not workers.scheduler:
                run_training(*jobs[0], stop, on_progress, callbacks)
            elif jobs:
                train_concurrently(jobs, workers, stop)
            configs_by_parent = {
                directory.path.parent: plan.config
                for plan, directory in zip(self.plans, self.directories, strict=True)
                if directory.path != self.path
            }
            for parent_path, config in configs_by_parent.items():
                histories = [run.read_history() for run in list_seed_directories(parent_path)]
                plot_curves(histories, config, RunDirectory(parent_path).curve_file)

    def list_unfinished_jobs(self) -> list[tuple[Plan, RunDirectory]]:
        jobs = zip(self.plans, self.directories, strict=True)
        return [
            (plan, directory)
            for plan, directory in jobs
            if directory.read_history().steps < plan.config.steps
        ]

    def evaluate(self, games: int | None, workers: Workers | None = None) -> list[Evaluation]:
        """Evaluate each run's policy against each of its opponents, under each of its rule sets."""
        schedules, changes = [], []
        for plan, directory in zip(self.plans, self.directories, strict=True):
            policy, config = directory.load_policy(), plan.config
            changes_by_rules = dict(
                zip(config.table_rules, config.to_settings()["mix"] or [{}], strict=True)
            )
            for rules, change in changes_by_rules.items():
                schedules += [
                    schedule_match(policy, opponent, rules, games or config.closing_games, 0)
                    for opponent in plan.opponents.values()
                ]
                changes += [change] * len(plan.opponents)
        results = zip(evaluate_all(schedules, workers), changes, strict=True)
        return [result.model_copy(update={"swept": change}) for result, change in results]


def open_runs(
    source: ConfigLike,
    changes: Changes,
    out: Path | None,
    seeds: int | None = None,
    resume: bool = False,
    trust: bool = False,
    remote: bool = False,
) -> Runs:
    """Create the runs or, with `resume`, reopen those in `out` if there are any."""
    name = Path(source).stem if isinstance(source, str | os.PathLike) else None
    if resume and (path := find_started_run(out, name)):
        runs = reopen_runs(path, load_config(path if source is None else source, changes), trust)
        if seeds not in (None, len(runs.plans)):
            raise make_mismatch_error(path, "seeds", len(runs.plans), seeds)
        return runs
    if resume and source is None and not changes.keys() - {("device",)}:
        location = out or f"{RUNS_DIRECTORY}/"
        raise InputError(
            f"there is no run to resume in {location}: specify its directory with --out, or "
            "a config to start a new run"
        )
    return create_runs(load_config(source, changes), out, name or "default", seeds, trust, remote)


def create_runs(
    config: TrainConfig,
    out: Path | None = None,
    name: str = "default",
    seeds: int | None = None,
    trust: bool = False,
    remote: bool = False,
) -> Runs:
    """Validate `config` and create its directory, with one run per seed if `seeds` is set."""
    seed_count = 1 if seeds is None else validate_integer("seeds", seeds, 1, MAX_SEEDS)
    plan = make_plan(config, trust=trust)
    if not remote:
        check_device(config.device)
    plans = [plan.replace_seed(config.seed + offset) for offset in range(seed_count)]
    return create_run_directories(plans, out, name, nested=seeds is not None)


def create_run_directories(
    plans: Sequence[Plan], out: Path | None, name: str, nested: bool
) -> Runs:
    with create_output_directory(out, name) as path:
        directories = [
            RunDirectory(path / f"seed-{plan.config.seed}" if nested else path) for plan in plans
        ]
        for directory, plan in zip(directories, plans, strict=True):
            directory.path.mkdir(exist_ok=True)
            save_copies(plan.policies, directory.copies_directory, plan.config.table_rules[0])
            directory.initialize_run(plan.config, plan.architecture.source)
    return Runs(path, plans, directories)


def reopen_runs(
    path: Path, requested_config: TrainConfig | None = None, trust: bool = False
) -> Runs:
    """Reopen the runs in `path`, with the settings and policies that they started with.

    `requested_config` must match the first run's config, except for `device`.
    """
    directories = list_seed_directories(path)
    requested_config = requested_config or directories[0].read_config()
    trust = _is_implicitly_trusted(requested_config, directories[0]) or trust
    plans = [
        _load_stored_plan(directory, requested_config.device, trust) for directory in directories
    ]
    _check_settings_match(path, plans[0], requested_config)
    return Runs(path, plans, directories)


def _is_implicitly_trusted(requested_config: TrainConfig, directory: RunDirectory) -> bool:
    """Return whether `requested_config` itself names the run's stored code, which implies trust."""
    stored_module = directory.read_config().network.module
    stored_source = read_module_source(stored_module)
    requested_source = read_module_source(requested_config.network.module)
    if stored_source and requested_source and not stored_source.is_copy_of(requested_source):
        raise InputError(
            f"{requested_source.path} is not the network that {directory.path} was started "
            f"with, which is stored as {stored_module}; --resume cannot change a run's settings"
        )
    is_original_source_requested = bool(
        stored_source and requested_source and not requested_source.is_stored_copy
    )
    return is_original_source_requested or is_trusted(requested_config.start_from or "")


def _load_stored_plan(directory: RunDirectory, device: str, trust: bool) -> Plan:
    config = directory.read_config().replace_settings(device=device)
    read_trusted_source(config.network.module, trust)
    if 0 < directory.read_history().steps < config.steps and not directory.checkpoint_file.exists():
        raise InputError(
            f"{directory.checkpoint_file} is missing, and starting again would replace the run's "
            f"policy: restore it, or start a new run with --set start_from={directory.path}"
        )
    policy_copies = load_copies(directory.copies_directory, config.table_rules[0])
    if (
        config.start_from
        and config.start_from not in policy_copies
        and directory.checkpoint_file.exists()
    ):
        # A format 1 run may have no copy of `start_from`. Only that policy's architecture is
        # needed, and the run's own policy has the same one.
        policy_copies[config.start_from] = read_policy(directory.policy_file, trust=trust)
        policy_copies[config.start_from].name = config.start_from
    plan = make_plan(config, policy_copies, trust, is_new=False)
    if not has_copies(directory.copies_directory) and (names := filter_storable(plan.opponents)):
        print(f"{directory.path} had no copy of {', '.join(names)}; saving one.", file=sys.stderr)
        with lock_directory(directory.path):
            save_copies(plan.policies, directory.copies_directory, config.table_rules[0])
    return plan


def _check_settings_match(path: Path, plan: Plan, requested_config: TrainConfig) -> None:
    stored_settings = plan.config.to_settings()
    requested_settings = apply_start_settings(plan.start, requested_config).to_settings()
    if plan.architecture.source and split_member(requested_settings["network"].get("module", "")):
        requested_settings["network"]["module"] = stored_settings["network"][
            "module"
        ]  # The sources are identical.
    has_different_args = requested_settings["network"].get("args") != stored_settings[
        "network"
    ].get("args")
    if has_different_args and plan.architecture.module:
        requested_architecture = plan.architecture.model_copy(
            update={"args": requested_config.network.args}
        )
        requested_settings["network"]["args"] = convert_module_args(requested_architecture)
    for key in stored_settings | requested_settings:
        if requested_settings.get(key) != stored_settings.get(key):
            raise make_mismatch_error(
                path, key, stored_settings.get(key), requested_settings.get(key)
            )


def make_mismatch_error(path: Path, key: str, stored: object, requested: object) -> InputError:
    return InputError(
        f"{path} was started with {key}: {stored}, got {requested}; "
        "--resume cannot change a run's settings"
    )
