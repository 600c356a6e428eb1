import os
import shutil
import sys
from typing import NamedTuple

import pytest

from ers_train.gc_tuning import raise_gc_threshold

raise_gc_threshold()
# Tests run in parallel, and spinning threads would slow all of them.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def ers(tmp_path, monkeypatch, capsys):
    """Run the `ers` command in this process, in an empty directory.

    The CPU count is 1, since starting a worker takes longer than most tests.
    """
    from ers_train.cli import main

    def run_command(*arguments, code=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ers", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        result = CommandResult(exit_info.value.code or 0, *capsys.readouterr())
        assert result.code == code, result.err
        return result

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
    return run_command


@pytest.fixture
def run_invalid(ers):
    """Run `ers` with invalid input, and return its one-line error message."""

    def run_command(*arguments):
        result = ers(*arguments, code=2)
        (line,) = [line for line in result.err.splitlines() if "compiling" not in line]
        assert line.startswith("error: ")
        assert not result.out
        return line

    return run_command


@pytest.fixture(scope="session")
def cluster():
    from helpers import start_local_cluster

    with start_local_cluster(n_workers=2, threads_per_worker=1) as local_cluster:
        yield local_cluster


@pytest.fixture
def training_cluster():
    """One worker with two threads, in this process."""
    from helpers import start_local_cluster

    with start_local_cluster(n_workers=1, threads_per_worker=2, processes=False) as local_cluster:
        yield local_cluster


@pytest.fixture
def disable_curve_plots(monkeypatch):
    """Plotting a short run takes longer than training it."""
    for module in ("training.trainer", "experiments.seeds"):
        monkeypatch.setattr(f"ers_train.{module}.plot_curves", lambda *_: None)


@pytest.fixture
def serial_training(monkeypatch, disable_curve_plots):
    """Train several runs in this process, to avoid importing torch in each worker."""
    from ers_train.experiments import seeds as runs
    from ers_train.training import trainer

    def train_serially(jobs, workers, stop):
        for job in jobs:
            trainer.run_training(*job, stop)

    monkeypatch.setattr(runs, "train_concurrently", train_serially)
    return train_serially


@pytest.fixture
def small_suite(monkeypatch):
    from ers_agents.evaluation.benchmark import suite

    monkeypatch.setattr(suite, "NUM_BLOCKS", 2)
    monkeypatch.setattr(suite, "GAMES_PER_BLOCK", 12)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A copy of the packages, with an empty kernel cache."""
    from helpers import ROOT

    monkeypatch.setenv("NUMBA_OPT", "1")  # Faster compilation; these tests run few steps.
    for package in ("ers_env", "agents/ers_agents"):
        target = tmp_path / package.rpartition("/")[-1]
        shutil.copytree(ROOT / package, target, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path
