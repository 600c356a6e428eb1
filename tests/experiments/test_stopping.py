"""Signals, races and a full disk lose no training, and the run reports its state."""

import errno
import itertools
import json
import os
import re
import shutil
import signal
import threading
from pathlib import Path

import joblib
import psutil
import pytest
import torch
from stable_baselines3 import PPO

import ers_agents
from ers_agents.policies.loading.policy_file import save_policy
from ers_env import InputError
from ers_train.experiments import seeds as runs
from ers_train.runs.run_directory import RunDirectory, list_seed_directories
from ers_train.training import trainer
from forked_process import ForkedProcess
from helpers import (
    ROOT,
    make_config,
    make_random_network,
    make_tiny_assignments,
    make_tiny_flags,
    make_trainer,
    wait_until,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("disable_curve_plots")]

UNBOUNDED_SETTINGS = ("steps=1e9", "checkpoints=1")  # Only a stop can trigger a checkpoint.


uses_forkserver = pytest.mark.xdist_group("forks")  # Only one xdist worker starts the fork server.


def start_training(*arguments):
    return ForkedProcess("ers_train", "train", *arguments)


@uses_forkserver
@pytest.mark.parametrize(("signal_number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopped_run_saves_policy_and_resumes(signal_number, code, ers, run_invalid, tmp_path):
    settings = make_tiny_flags("steps=51200", "checkpoints=10", "league=true")
    directory = RunDirectory(tmp_path / "runs/default-1")
    with start_training(*settings) as process:
        wait_until(
            lambda: directory.history_file.exists() and directory.read_history().steps, process
        )
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(InputError, match="being trained by another process"):
            runs.reopen_runs(directory.path).run()
        process.send_signal(signal_number), process.send_signal(signal.SIGCONT)
        stderr = process.wait()
    assert process.returncode == code
    assert ("ers train --resume --out runs/default-1" in stderr) == (signal_number == signal.SIGINT)
    before = directory.read_history()
    assert 0 < before.steps < 51_200
    assert ers_agents.evaluate(directory.path, games=2).games == 2
    assert "was started with seed: 0, got 5" in run_invalid("train", "--resume", "--seed", 5)
    ers("train", "--resume", *settings)
    after = directory.read_history()
    assert 51_200 <= after.steps < 51_200 + 1024  # A run completes its last rollout.
    assert after.validation[: len(before.validation)] == before.validation


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


SLOW_OPPONENT = """
import os, pathlib
calls = 0
def mine(views):
    global calls
    calls += 1
    if calls == 1500:
        pathlib.Path(__file__).with_name(f"playing-{os.getpid()}").touch()
    return views["slappable"]
"""


@uses_forkserver
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_every_seed_saves_checkpoint_when_parent_terminates(signal_number, tmp_path):
    (tmp_path / "mine.py").write_text(SLOW_OPPONENT)
    settings = make_tiny_flags(*UNBOUNDED_SETTINGS, f"opponents={tmp_path}/mine.py:mine")
    with start_training("--seeds", 2, "--out", tmp_path / "run", *settings) as process:
        wait_until(
            lambda: len(list(tmp_path.glob("playing-*"))) == min(2, joblib.cpu_count()), process
        )
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal_number)
        process.wait()
    wait_until(lambda: all(map(has_ended, workers)))
    stderr = process.output
    has_policy = [
        run.read_history().policy_steps > 0 for run in list_seed_directories(tmp_path / "run")
    ]
    assert sum(has_policy) == len(workers) == min(2, joblib.cpu_count())
    assert "Traceback" not in stderr
    assert ("Stopped. " in stderr) == (signal_number == signal.SIGTERM)


@uses_forkserver
def test_stop_retrieves_checkpoints_from_cluster(training_cluster, tmp_path):
    (tmp_path / "mine.py").write_text(SLOW_OPPONENT)
    settings = make_tiny_flags(*UNBOUNDED_SETTINGS, f"opponents={tmp_path}/mine.py:mine")
    cluster_flags = "--scheduler", training_cluster.scheduler_address, "--out", tmp_path / "run"
    with start_training(*cluster_flags, *settings) as process:
        wait_until(lambda: list(tmp_path.glob("playing-*")), process)
        process.send_signal(signal.SIGTERM)
        assert "The best policy so far is saved" in process.wait()
    assert RunDirectory(tmp_path / "run").read_history().policy_steps


@uses_forkserver
def test_killed_client_retains_checkpoints_and_releases_worker(training_cluster, tmp_path):
    directory = RunDirectory(tmp_path / "run")
    (tmp_path / "mine.py").write_text(SLOW_OPPONENT)
    settings = make_tiny_flags(
        "steps=1e9", "checkpoints=40000", f"opponents={tmp_path}/mine.py:mine"
    )
    cluster_flags = "--scheduler", training_cluster.scheduler_address, "--out", directory.path
    with start_training(*cluster_flags, *settings) as process:
        wait_until(
            lambda: directory.history_file.exists() and directory.read_history().steps, process
        )
    (orphan,) = (int(file.name.removeprefix("playing-")) for file in tmp_path.glob("playing-*"))
    wait_until(lambda: not psutil.pid_exists(orphan))
    assert ers_agents.evaluate(directory.path, games=2).games == 2
    assert runs.reopen_runs(directory.path).list_unfinished_jobs()


@pytest.mark.parametrize(
    "command",
    [
        ["train", "mine.yaml"],
        ["train", "--set=network.module=net.py:Net"],
        ["exploit", "odds"],
        ["benchmark", "--train", "mine.yaml", "--seeds", 2],
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_same_command_starts_and_resumes_run(command, ers, run_invalid, monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    shutil.copy(ROOT / "examples/my_net.py", "net.py")
    Path("mine.yaml").write_text("network: {module: net.py:Net}")
    monkeypatch.setattr(runs.Runs, "run", raise_interrupt)
    arguments = [*command, "--out", "run", "--resume", *make_tiny_flags("ppo.n_steps=2")[:-1]]
    for _ in range(2):
        assert "Run directory: run" in ers(*arguments, code=130).err
    assert "was started with gamma" in run_invalid(*arguments, "--set", "gamma=0.5")
    Path("net.py").write_text(Path("net.py").read_text().replace("64", "32"))
    if command[0] != "exploit":
        assert "net.py is not the network that run" in run_invalid(*arguments)


@pytest.mark.parametrize("failure_step", [4096, 8192])
def test_validation_failure_preserves_checkpoint(failure_step, tmp_path, monkeypatch):
    def validate_or_fail(policy, *others):
        if policy.name == f"step {failure_step}":
            raise ers_agents.PolicyError("it failed")
        return original_validate(policy, *others)

    original_validate, directory = trainer.validate_policy, RunDirectory(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ers_agents.PolicyError):
        patch.setattr(trainer, "validate_policy", validate_or_fail)
        (first := make_trainer(tmp_path)).run()
    assert "unfinished: 4,096" in ers_agents.load(tmp_path).name
    resumed = trainer.Trainer(
        *runs.reopen_runs(tmp_path).list_unfinished_jobs()[0], threading.Event()
    )
    torch.testing.assert_close(resumed.model.policy.state_dict(), first.model.policy.state_dict())
    assert resumed.run().validation[-1].steps == directory.read_history().steps == 8192


@pytest.mark.filterwarnings("error")
def test_full_disk_during_logging_prints_one_line_error(ers, monkeypatch):
    def write_or_fail(*_):
        if next(write_counter) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    write_counter = itertools.count()
    monkeypatch.setattr(
        "tensorboard.summary.writer.record_writer.RecordWriter.write", write_or_fail
    )
    monkeypatch.setattr(threading, "excepthook", threading.__excepthook__)
    stderr = ers("train", *make_tiny_flags(), code=2).err
    assert "No space left on device" in stderr.splitlines()[-1]
    assert "Traceback" not in stderr


@uses_forkserver
def test_interrupt_at_startup_reports_no_policy(run_invalid, tmp_path):
    with start_training(
        "--seeds", 2, "--out", "run", *make_tiny_flags(*UNBOUNDED_SETTINGS)
    ) as process:
        wait_until(lambda: "Run directory" in process.output, process)
        os.killpg(process.pid, signal.SIGINT)
        stderr = process.wait()
    assert "Nothing has been learned" in stderr
    assert "Traceback" not in stderr
    for command in (["eval", "run/seed-0"], ["benchmark", "run"], ["watch", "run/seed-1", "odds"]):
        assert "has no trained policy yet" in run_invalid(*command)


def test_untrained_run_policy_is_rejected(tmp_path):
    make_trainer(tmp_path, stop_at=0).run()
    assert not RunDirectory(tmp_path).policy_file.exists()
    save_policy(make_random_network(), RunDirectory(tmp_path).policy_file)  # Format 1 allows that.
    for name in (tmp_path, RunDirectory(tmp_path).policy_file, f"{tmp_path}:sample=true"):
        with pytest.raises(InputError, match="has no trained policy yet"):
            ers_agents.load(name)


def test_unfinished_run_is_labelled_in_every_result(ers, tmp_path):
    make_trainer(tmp_path / "run", stop_at=2048).run()
    label = "run (unfinished: 2,048 of 8,192 steps)"
    assert label in str(ers_agents.evaluate("run", games=2))
    assert label in ers("eval", "odds", "--against", "run", "--games", 2, "--json").out
    assert label in ers("watch", "run", "odds", "--text", "--ticks", 1).out
    ers("tournament", "run", "--games", 20, "--save", "all.csv", "--save", "all.html")
    assert all(label in (tmp_path / name).read_text("utf-8") for name in ("all.csv", "all.html"))
    assert "unfinished" not in ers("train", "--resume", "--out", "run", "--games", 2).out


def test_resuming_finished_run_preserves_results(ers, tmp_path):
    ers("train", "--out", "run", *make_tiny_flags())
    before = (tmp_path / "run/results.json").read_bytes()
    assert "run: win rates" in ers("train", "--resume", "--games", 2, "--out", "run").out
    assert (tmp_path / "run/results.json").read_bytes() == before


def test_concurrent_creation_of_output_directory_has_one_writer(tmp_path):
    def create_run(seed, out):
        config = make_config(f"seed={seed}")
        barrier.wait()
        try:
            winners.append(runs.create_runs(config, out).plans[0].config.seed)
        except InputError as error:
            errors.append(str(error))

    for attempt in range(10):
        barrier, winners, errors, out = threading.Barrier(2), [], [], tmp_path / str(attempt)
        threads = [threading.Thread(target=create_run, args=(seed, out)) for seed in (1, 2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (
            winners
            == [RunDirectory(out).read_config().seed]
            == [RunDirectory(out).read_history().seed]
        )
        assert "is in use" in errors[0]


@pytest.mark.parametrize("successful_writes", range(4))
def test_retry_succeeds_after_full_disk_at_startup(
    successful_writes, ers, run_invalid, monkeypatch
):
    def sync_or_fail(_):
        if next(sync_counter) >= successful_writes:
            raise OSError(errno.ENOSPC, "No space left on device")

    command = ["train", "--out", "run", *make_tiny_flags("opponents=zoo/starter")]
    sync_counter = iter(range(99))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync_or_fail)
        assert re.fullmatch("error: run/.+: No space left on device", run_invalid(*command))
    assert "no run to resume in run" in run_invalid("train", "--out", "run", "--resume")
    ers(*command, *["--resume"] * (successful_writes % 2))


def test_non_empty_output_directory_is_not_modified(run_invalid, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.yaml").write_text("steps: 1")
    assert run_invalid("train", "--out", "mine").endswith("is in use: choose another --out")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["config.yaml"]


def test_resume_uses_stored_policies_from_any_working_directory(tmp_path, monkeypatch):
    (original_directory := tmp_path / "home").mkdir()
    monkeypatch.chdir(original_directory)
    save_policy(make_random_network(), Path("net.safetensors"))
    shutil.copy(ROOT / "examples/my_policy.py", "mine.py")
    PPO("MlpPolicy", ers_agents.make_sb3_env(observation={"depth": 2})).save("model.zip")
    names = ["net.safetensors:sample=true", "mine.py:Opportunist", "model.zip:depth=2"]
    before = [ers_agents.evaluate(name, games=20) for name in names]
    settings = f"opponents={json.dumps(names)}", "start_from=net.safetensors"
    runs.create_runs(make_config(*make_tiny_assignments(*settings)), tmp_path / "run")
    save_policy(make_random_network(seed=1), Path("net.safetensors"))
    Path("mine.py").write_text("def Opportunist(views): return views['show_tick']")
    Path("model.zip").unlink()
    monkeypatch.chdir(tmp_path)
    reopened = runs.reopen_runs(Path("run"))
    assert [
        ers_agents.evaluate(policy, games=20) for policy in reopened.plans[0].opponents.values()
    ] == before
    assert (
        reopened.plans[0].start.weights["layers.0.bias"]
        == make_random_network().weights["layers.0.bias"]
    ).all()
    reopened.run()
    assert not reopened.list_unfinished_jobs()


def test_opponent_with_changed_data_is_rejected(tmp_path):
    source = "import pathlib\nFIELD = pathlib.Path(__file__).with_name('field').read_text()\n"
    (tmp_path / "mine.py").write_text(source + "def mine(views): return views[FIELD]")
    (tmp_path / "field").write_text("slappable")
    runs.create_runs(make_config(f"opponents={tmp_path}/mine.py:mine"), tmp_path / "run")
    assert runs.reopen_runs(tmp_path / "run").list_unfinished_jobs()
    (tmp_path / "field").write_text("show_tick")
    with pytest.raises(InputError, match="takes different actions"):
        runs.reopen_runs(tmp_path / "run")


def test_exploit_resumes(ers, run_invalid, monkeypatch, serial_training, tmp_path):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    command = ["exploit", "odds", "--out", "run", *make_tiny_flags()]
    monkeypatch.setattr(runs, "train_concurrently", raise_interrupt)
    assert "--resume --out run" in ers(*command, code=130).err
    assert "add --resume" in run_invalid(*command)
    assert "was started with seed: 0, got 4" in run_invalid(*command, "--resume", "--seed", 4)
    assert "responses to pile" in run_invalid("exploit", "pile", *command[2:], "--resume")
    monkeypatch.setattr(runs, "train_concurrently", serial_training)
    for seed in (3, 4):  # Format 1 may have only the same-information responses.
        shutil.rmtree(tmp_path / f"run/seed-{seed}")
    assert "Best responses to odds" in ers(*command, "--resume").out


def test_run_with_missing_checkpoint_is_not_restarted(tmp_path):
    make_trainer(tmp_path, stop_at=2048).run()
    RunDirectory(tmp_path).checkpoint_file.unlink()
    with pytest.raises(InputError, match="is missing, and starting again would replace"):
        runs.reopen_runs(tmp_path)


def test_policy_saved_during_first_rollout_is_rejected(tmp_path):
    make_trainer(tmp_path, stop_at=1024).run()
    assert "unfinished" in ers_agents.load(tmp_path).name
    directory = RunDirectory(tmp_path)
    directory.write_history(
        directory.read_history().model_copy(update={"format": 1, "policy_steps": 64})
    )
    with pytest.raises(InputError, match="has no trained policy yet"):
        ers_agents.load(tmp_path)
