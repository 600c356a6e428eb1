"""Training a method for the benchmark: one run for each track and seed, in `TRACK/seed-N`."""

import sys
from collections.abc import Mapping
from pathlib import Path

from ers_agents import Workers, aggregate, load_results
from ers_agents.evaluation.benchmark.entries import Entry
from ers_agents.evaluation.benchmark.results import (
    Benchmark,
    CurvePoint,
    Method,
    build_curve_chart,
)
from ers_agents.evaluation.benchmark.scoring import score_entry
from ers_agents.evaluation.benchmark.suite import HELD_OUT, Suite, Track
from ers_agents.policies.loading.policy_file import read_policy
from ers_agents.reports.report import filter_by_type
from ers_agents.reports.saving import save_chart, save_results
from ers_env.errors import InputError, validate_integer
from ers_env.rules import RULE_KEYS, Rules
from ers_train.algorithms.models import check_device
from ers_train.config.loading import load_config
from ers_train.config.overrides import Changes, get_rule_path
from ers_train.config.train_config import TrainConfig
from ers_train.experiments.method_directory import iter_method_runs
from ers_train.experiments.seeds import (
    MAX_SEEDS,
    Runs,
    create_run_directories,
    make_mismatch_error,
    reopen_runs,
)
from ers_train.runs.run_directory import RunDirectory, list_seed_directories
from ers_train.runs.run_lock import create_output_directory, is_initialized
from ers_train.training.plan import make_plan

_CURVE_BLOCKS = 4  # Number of suite blocks played for each point of the curve.


def load_method_config(file: Path, changes: Changes) -> TrainConfig:
    keys = [path[0] for path in map(get_rule_path, changes)]
    if rule_keys := [key for key in keys if key in (*RULE_KEYS, "rules", "mix")]:
        raise InputError(
            f"--set {rule_keys[0]} would be ignored, since each track has its own rules"
        )
    config = load_config(file, changes)
    if config.table_rules != (Rules(),):
        print(f"Each track's rules override those in {file}.", file=sys.stderr)
    return config


def make_track_config(config: TrainConfig, track: Track) -> TrainConfig:
    """Apply `track`'s rules, and replace default opponents with the track's, except `HELD_OUT`."""
    first_rules, *other_rules = track.rules
    opponents = config.opponents
    if opponents == TrainConfig().opponents:
        opponents = {name: 1.0 for name in track.opponents if name not in HELD_OUT}
    mix = (first_rules, *other_rules) if other_rules else ()
    return config.replace_settings(
        rules=first_rules, mix=mix, opponents=opponents, keep_checkpoints=True
    )


def open_method(
    suite: Suite,
    config: TrainConfig,
    seeds: int,
    out: Path | None,
    resume: bool,
    trust: bool,
    remote: bool,
) -> Runs:
    """Create the runs. With `resume`, reopen the tracks in `out` and create the missing ones."""
    for name, track in suite.tracks.items():
        if config.has_supervised_stage and not any(rules.risk_slaps for rules in track.rules):
            raise InputError(f"supervised cannot train on the {name} track: add --suite memory")
    seed_values = range(config.seed, config.seed + validate_integer("seeds", seeds, 2, MAX_SEEDS))
    started_tracks = [
        name for name in suite.tracks if resume and out and is_initialized(out / name)
    ]
    runs_by_track = {
        name: _reopen_track(out / name, suite.tracks[name], config, seeds, trust)
        for name in started_tracks
        if out
    }
    plans = {
        name: make_plan(make_track_config(config, track), trust=trust)
        for name, track in suite.tracks.items()
        if name not in started_tracks
    }
    if not remote:
        check_device(config.device)
    if not (resume and out and any((out / name).is_dir() for name in suite.tracks)):
        with create_output_directory(out, "method") as out:
            pass
    for name, plan in plans.items():
        runs_by_track[name] = create_run_directories(
            list(map(plan.replace_seed, seed_values)), out / name, name, nested=True
        )
    return _merge_runs(out, [runs_by_track[name] for name in suite.tracks])


def check_official_results(suite: Suite, directory: RunDirectory) -> None:
    """Raise if a partial benchmark would overwrite the official scores in `directory`."""
    stored_results = load_results(directory.results_file) if directory.results_file.exists() else []
    if suite.quick_look and any(
        not result.quick_look for result in filter_by_type(stored_results, Method)
    ):
        raise InputError(
            f"{directory.results_file} has official scores, which a partial benchmark would "
            f"overwrite: omit --train, and pass {directory.path} as the policy"
        )


def _reopen_track(
    path: Path, track: Track, config: TrainConfig, seed_count: int, trust: bool
) -> Runs:
    requested_config, directories = make_track_config(config, track), list_seed_directories(path)
    # A format 1 run may have trained against the default opponents.
    if directories[0].read_config().opponents == config.opponents:
        requested_config = requested_config.replace_settings(opponents=config.opponents)
    if len(directories) != seed_count:
        raise make_mismatch_error(path.parent, "seeds", len(directories), seed_count)
    return reopen_runs(path, requested_config, trust)


def _merge_runs(path: Path, track_runs: list[Runs]) -> Runs:
    plans = [plan for runs in track_runs for plan in runs.plans]
    return Runs(path, plans, [directory for runs in track_runs for directory in runs.directories])


def score_method(
    suite: Suite, runs: Runs, name: str, workers: Workers
) -> tuple[list[Benchmark], Method]:
    """Score each seed's policies as one entry, and their checkpoints for the curve."""
    directories_by_seed = dict(iter_method_runs(runs.path, suite))
    entries = [
        Entry(
            f"{name}, {seed}",
            {track: directory.load_policy() for track, directory in directories.items()},
            suite,
        )
        for seed, directories in directories_by_seed.items()
    ]
    results = [score_entry(entry, workers, suite.blocks) for entry in entries]
    method = aggregate(results, name)
    final_steps = min(directory.read_history().steps for directory in runs.directories)
    curve = [
        _make_curve_point(
            steps,
            _score_checkpoints(suite, scheduled_step, list(directories_by_seed.values()), workers),
        )
        for steps, scheduled_step in _compute_checkpoint_steps(runs).items()
        if steps < final_steps
    ]
    settings = runs.plans[0].config.to_settings().items()
    shared_settings = {
        key: value for key, value in settings if key not in ("rules", "mix", "opponents")
    }
    update = {"curve": [*curve, _make_curve_point(final_steps, method)], "config": shared_settings}
    return results, method.model_copy(update=update)


def save_method(directory: RunDirectory, entries: list[Benchmark], method: Method) -> list[Path]:
    """Write the results and their figures, and return the figures' paths."""
    save_results([*entries, method], directory.results_file, overwrite=True)
    save_chart(build_curve_chart([method]), directory.curve_file)
    if not method.get_suite().axis_label:
        return [directory.curve_file]
    method.save(directory.levels_file, overwrite=True)
    return [directory.curve_file, directory.levels_file]


def _compute_checkpoint_steps(runs: Runs) -> dict[int, int]:
    """Map each curve point's step count to the step at which its checkpoints were scheduled.

    A run saves a checkpoint at the end of the rollout that contains the scheduled step. Tracks with
    more learners have longer rollouts and save later, so a point uses the earliest step count.
    """
    config = runs.plans[0].config
    scheduled_steps = [
        -(-config.steps * checkpoint_index // config.checkpoints)
        for checkpoint_index in range(1, config.checkpoints)
    ]
    return {
        min(
            _find_next_checkpoint(scheduled_step, directory)[0] for directory in runs.directories
        ): scheduled_step
        for scheduled_step in scheduled_steps
    }


def _find_next_checkpoint(scheduled_step: int, directory: RunDirectory) -> tuple[int, Path]:
    checkpoints = directory.list_policy_checkpoints().items()
    return min((steps, path) for steps, path in checkpoints if steps >= scheduled_step)


def _score_checkpoints(
    suite: Suite,
    scheduled_step: int,
    seed_directories: list[Mapping[str, RunDirectory]],
    workers: Workers,
) -> Method:
    results = []
    for directories in seed_directories:
        files = {
            track: _find_next_checkpoint(scheduled_step, directory)[1]
            for track, directory in directories.items()
        }
        policies = {track: read_policy(file, trust=True) for track, file in files.items()}
        entry = Entry("", dict(policies), suite)
        results.append(score_entry(entry, workers, min(_CURVE_BLOCKS, suite.blocks)))
    return aggregate(results, "")


def _make_curve_point(steps: int, method: Method) -> CurvePoint:
    return CurvePoint(steps=steps, score=method.score, ci95=method.ci95)
