"""Files stored by a release load without loss in later releases. Never regenerate stored/."""

import json
import shutil
import threading

import pytest
import torch
from safetensors.torch import load_file

import ers_agents
from ers_agents.evaluation.catalogue import load_zoo_result
from ers_agents.evaluation.loading import load_results
from ers_agents.policies.fingerprint import compute_fingerprint
from ers_agents.policies.loading.registry import ZOO_DIRECTORY, list_zoo_names
from ers_agents.reports.report import to_json
from ers_train.experiments import seeds
from ers_train.play.replay import read_replay, save_replay
from ers_train.runs.run_directory import RunDirectory
from ers_train.training.trainer import Trainer
from helpers import ROOT

STORED = ROOT / "tests/stored"


def test_results_of_suite_v1_round_trip_and_render(ers):
    path = STORED / "results-1.json"
    results = load_results(path)
    assert len({result.kind for result in results}) == 6
    assert json.loads(to_json(results)) == json.loads(path.read_text())
    stdout = ers("report", path, "--save", "all.csv", "--save", "all.html").out
    assert all(title in stdout for title in ("Ratings", "knock-outs", "Methods", "Best responses"))


def test_results_of_suite_v2_round_trip_and_render(ers):
    path = STORED / "results-2.json"
    assert json.loads(to_json(load_results(path))) == json.loads(path.read_text())
    stdout = ers("report", path, "--save", "all.csv", "--save", "all.html").out
    assert all(text in stdout for text in ("v2: open", "Methods on", "is better than"))


def test_replay_round_trips(tmp_path):
    save_replay(read_replay(STORED / "replay-1.jsonl"), tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_text() == (STORED / "replay-1.jsonl").read_text()


def test_unfinished_run_reproduces_results_and_resumes(ers, tmp_path):
    directory = RunDirectory(shutil.copytree(STORED / "run-1", tmp_path / "run"))
    (stored,) = load_results(directory.path / "results.json")
    actual = ers_agents.evaluate(directory.path, stored.opponent, stored.games)
    assert (actual.wins, actual.mean_ticks, actual.slaps) == (
        stored.wins,
        stored.mean_ticks,
        stored.slaps,
    )
    assert directory.read_history().steps < directory.read_config().steps
    assert (directory.read_config().ppo.seeing, directory.read_config().ppo.routine_share) == (
        (0, 0),
        1,
    )
    ers("train", "--resume", "--out", directory.path, "--games", 2)
    assert directory.read_history().steps == directory.read_config().steps


@pytest.mark.slow
@pytest.mark.parametrize("name", list_zoo_names())
def test_zoo_entry_reproduces_stored_benchmark(name):
    stored, *_ = load_zoo_result(name).matches["betting"]
    directory = RunDirectory(ZOO_DIRECTORY / name[len("zoo/") :])
    policy = ers_agents.load(name)
    assert compute_fingerprint(policy) == load_zoo_result(name).policies["betting"].sha256
    is_slow = policy.architecture.module or policy.uses_foresight
    num_games = stored.games // 15 if is_slow else stored.games
    actual = ers_agents.evaluate(
        policy, stored.opponent, num_games, rules=stored.rules, seed=stored.seed
    )
    tolerance = (
        3 / num_games if num_games == stored.games else 0.1
    )  # BLAS libraries round differently.
    assert actual.win_rate == pytest.approx(stored.win_rate, abs=tolerance)
    history, config = directory.read_history(), directory.read_config()
    assert (history.seed, history.steps >= config.steps) == (config.seed, True)


def test_zoo_size_is_below_5_mb():
    assert sum(file.stat().st_size for file in ZOO_DIRECTORY.rglob("*")) < 5e6


@pytest.mark.parametrize("ranks", [["6", "9"], ["!x+1 ?"]])
def test_stored_pattern_loads_although_now_rejected_as_input(ranks, ers, tmp_path):
    pattern = {"name": "mine", "ranks": ranks}
    directory = RunDirectory(shutil.copytree(STORED / "run-1", tmp_path / "run"))
    config = directory.config_file.read_text()
    directory.config_file.write_text(config.replace("- marriage", f"- {json.dumps(pattern)}"))
    ers("train", "--resume", "--out", "run", "--games", 2)
    (result,) = load_results(directory.results_file)
    assert result.rules.patterns[-1].model_dump(mode="json") == pattern
    assert ers_agents.load("run").provenance.rules == (result.rules,)


def test_resumed_format_1_run_preserves_settings_in_format_2(ers, tmp_path):
    directory = RunDirectory(shutil.copytree(STORED / "run-1", tmp_path / "run"))
    expected = directory.read_config().to_settings()
    ers("train", "--resume", "--out", "run", "--games", 2)
    assert (directory.read_history().format, directory.read_config().to_settings()) == (2, expected)


@pytest.mark.parametrize("name", ["ppo", "dqn", "recurrent_ppo", "module"])
def test_run_stopped_by_0_2_0_resumes_with_optimizer_state(name, tmp_path, disable_curve_plots):
    directory = RunDirectory(shutil.copytree(STORED / "stopped-runs" / name, tmp_path / "run"))
    checkpoint, initial_steps = load_file(directory.checkpoint_file), directory.read_history().steps
    (job,) = seeds.reopen_runs(directory.path, trust=True).list_unfinished_jobs()
    trainer = Trainer(*job, threading.Event())
    network = trainer.model.policy
    names = {weight: name for name, weight in network.named_parameters()}
    weights = network.optimizer.param_groups[0]["params"]
    for index, weight in enumerate(weights):
        assert torch.equal(weight, checkpoint[f"network/{names[weight]}"])
        moments = network.optimizer.state[weight]
        assert moments["exp_avg"].shape == weight.shape
        assert all(
            torch.equal(moments[key], checkpoint[f"optimizer/{index}/{key}"]) for key in moments
        )
    assert 0 < initial_steps < trainer.run().steps == directory.read_config().steps
    assert all(
        network.optimizer.state[weight]["step"] > checkpoint["optimizer/0/step"]
        for weight in weights
    )
