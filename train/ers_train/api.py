"""`ers train` as a function, for scripts and notebooks."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ers_agents import Evaluation, Policy, Workers
from ers_agents.environments.plain_spec import to_plain_data
from ers_agents.evaluation.matches.schedule import MAX_GAMES
from ers_agents.reports.report import to_json
from ers_env.errors import InputError, require_training, validate_bool, validate_integer
from ers_env.utils.settings import expand_path
from ers_env.utils.storage import write_atomically
from ers_train.config.loading import ConfigLike
from ers_train.config.overrides import parse_keyword_changes

if TYPE_CHECKING:
    from stable_baselines3.common.type_aliases import MaybeCallback

    from ers_train.runs.run_directory import History

_run_lock = threading.RLock()  # Serializes runs, which share process-wide RNGs.


class Run(NamedTuple):
    """A run that `train` has finished, or that its callback has stopped.

    Attributes:
        folder: The run directory, as a `Path`.
        policy: Its best checkpoint, or `None` if it was stopped before its first update.
        results: An `Evaluation` against each opponent. A stopped run has none.
        history: The contents of `run.json`: `steps`, and the `validation` and `training` curves.
        finished: Whether it reached its step budget.
    """

    folder: Path
    policy: Policy | None
    results: list[Evaluation]
    history: "History"
    finished: bool


def train(
    config: ConfigLike = None,
    out: str | os.PathLike[str] | None = None,
    callback: "MaybeCallback" = None,
    resume: bool = False,
    *,
    games: int | None = None,
    trust: bool = False,
    workers: Workers | None = None,
    **settings: Any,
) -> Run:
    """Train a policy and evaluate it, as `ers train` does. It needs the `train` extra.

    Args:
        config: A YAML file, a zoo name, a run directory or a mapping; `None` for the defaults.
        out: The run directory; by default, the next free `runs/NAME-N`.
        callback: A Stable-Baselines3 callback, or a list of them. Its logger holds the last
            checkpoint's win rates, and it stops the run by returning false from `_on_step`.
        resume: Resume the run in `out`, or start it if it does not exist.
        games: The number of games per opponent in the final evaluation; by default, the config's
            `closing_games`.
        trust: Execute the network code stored in run directories.
        workers: Where to play those games; in this process by default. With a scheduler, the run
            trains there too.
        **settings: Config overrides, such as `seed=1`, `burn=3` or `ppo={"epochs": 2}`. A
            section's other settings are unchanged.

    Returns:
        A `Run`.
    """
    require_training()
    from ers_train.experiments.seeds import open_runs
    from ers_train.training.trainer import validate_callbacks

    resume, trust = validate_bool("resume", resume), validate_bool("trust", trust)
    if games is not None:
        validate_integer("games", games, 1, MAX_GAMES)
    if not isinstance(workers, Workers | None):
        raise InputError(f"workers must be an ers_agents.Workers, got {workers!r:.60}")
    callbacks = validate_callbacks(callback)
    if (is_remote := bool(workers and workers.scheduler)) and callbacks:
        raise InputError("callback cannot be used with a scheduler: it runs in this process")
    source = to_plain_data(config) if isinstance(config, Mapping) else config
    changes = parse_keyword_changes(to_plain_data(settings))
    path = expand_path(out) if out else None
    with _run_lock:
        runs = open_runs(source, changes, path, None, resume, trust, is_remote)
        if len(runs.directories) > 1:
            raise InputError(
                f"{runs.path} contains several runs: specify one, as in {runs.directories[0].path}"
            )
        (directory,), had_unfinished_jobs = runs.directories, bool(runs.list_unfinished_jobs())
        runs.run(workers, callbacks=callbacks)
        history, finished = directory.read_history(), not runs.list_unfinished_jobs()
        results = runs.evaluate(games, workers) if finished else []
        if results and (had_unfinished_jobs or not directory.results_file.exists()):
            write_atomically(directory.results_file, to_json(results).encode())
        policy = directory.load_policy() if history.policy_steps else None
    return Run(directory.path, policy, results, history, finished)
