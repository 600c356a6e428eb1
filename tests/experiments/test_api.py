"""Training from Python."""

import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from omegaconf import OmegaConf
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback

import ers_agents
import ers_train
from ers_agents.evaluation.loading import load_results
from ers_env import InputError
from ers_train.runs.run_directory import RunDirectory
from helpers import ROOT, make_tiny_flags, read_weights

MINIMAL_SETTINGS = {
    "steps": 8192,
    "tables": 32,
    "batch_size": 256,
    "validation_games": 4,
    "checkpoints": 2,
}


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch, disable_curve_plots):
    monkeypatch.chdir(tmp_path)


class WinRateRecorder(BaseCallback):
    def __init__(self, stop_at=None):
        super().__init__()
        self.win_rates, self.stop_at = {}, stop_at

    def _on_step(self):
        logged = self.logger.name_to_value
        if "validation/steps" in logged:
            self.win_rates[logged["validation/steps"]] = logged["validation/odds"]
        return self.stop_at is None or self.num_timesteps < self.stop_at

    _on_training_end = _on_step


def test_train_function_matches_cli(ers, tmp_path):
    ers("train", "--out", "command", *make_tiny_flags("ppo.epochs=2", "ppo.n_steps=8", "burn=1"))
    config = OmegaConf.create(MINIMAL_SETTINGS | {"ppo": {"n_steps": 8}})
    run = ers_train.train(config, ppo={"epochs": 2}, burn=1, games=10)
    assert read_weights(run.folder) == read_weights(tmp_path / "command")
    assert run.results == load_results(run.folder / "results.json")
    assert run.results[0] == ers_agents.evaluate(run.policy, "reflex", 10, burn=1)
    tuned = ers_train.train("zoo/starter", start_from=run.folder, games=2, **MINIMAL_SETTINGS)
    assert (tuned.folder.name, tuned.policy.provenance.start_from) == (
        "starter-1",
        "runs/default-1",
    )


def test_callback_observes_every_checkpoint_and_can_stop_run():
    first = ers_train.train(
        MINIMAL_SETTINGS, "run", first_recorder := WinRateRecorder(stop_at=5500), resume=True
    )
    assert (first.finished, first.results, first.history.steps) == (False, [], 5120)
    assert "unfinished" in first.policy.name
    last = ers_train.train(
        MINIMAL_SETTINGS, "run", second_recorder := WinRateRecorder(), resume=True, games=2
    )
    rates = {point.steps: point.win_rates["odds"] for point in last.history.validation}
    assert (last.finished, first_recorder.win_rates | second_recorder.win_rates) == (True, rates)
    assert list(rates) == [4096, 5120, 8192]
    assert ers_train.train(MINIMAL_SETTINGS, callback=WinRateRecorder(stop_at=0)).policy is None


@pytest.mark.parametrize("lstm", [None, 4])
def test_builtin_sb3_callbacks_are_supported(lstm, tmp_path):
    env = ers_agents.make_sb3_env(2, observation={"comparisons": True}, max_cycles=20)
    callbacks = [EvalCallback(env, eval_freq=200, verbose=0), CheckpointCallback(256, "zips")]
    algorithm = "recurrent_ppo" if lstm else "ppo"
    run = ers_train.train(
        MINIMAL_SETTINGS, None, callbacks, games=2, algorithm=algorithm, network={"lstm": lstm}
    )
    assert -1 < callbacks[0].last_mean_reward < 1
    name = "zips/rl_model_8192_steps.zip:comparisons=true"
    if lstm:
        with pytest.raises(InputError, match="must be loaded from its run directory"):
            ers_agents.load(name)
    else:
        assert ers_agents.load(name).spec == run.policy.spec
        assert ers_agents.evaluate(name, games=2).games == 2


def test_runs_on_concurrent_threads_are_deterministic():
    def train_and_read_weights(out):
        return read_weights(ers_train.train(MINIMAL_SETTINGS, out, games=2).folder)

    with ThreadPoolExecutor(2) as executor:
        assert len(set(executor.map(train_and_read_weights, ["a", "b"]))) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stepz": 1}, "did you mean 'steps'"),
        ({"ppo": {"epochs": 2}, "ppo.epochs": 3}, "ppo.epochs is set twice"),
        ({"config": 7}, "config must be a file, a zoo name or a mapping"),
        ({"games": 0}, "games must be"),
        ({"callback": 7}, "callback must be"),
        ({"resume": True}, "no run to resume"),
    ],
)
def test_invalid_arguments_raise_before_directory_creation(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        ers_train.train(**arguments)
    assert not list(tmp_path.iterdir())


def test_optuna_example_prunes_and_finishes_trials(monkeypatch, capsys, tmp_path):
    train = ers_train.train
    monkeypatch.setattr(
        ers_train, "train", lambda **kwargs: train(**kwargs | MINIMAL_SETTINGS), raising=False
    )
    monkeypatch.setattr("optuna.Trial.should_prune", lambda trial: trial.number == 1)
    monkeypatch.setattr(sys, "argv", ["search", "--trials=2", "--games=2"])
    runpy.run_path(ROOT / "examples/optuna_search.py", run_name="__main__")
    assert "1 of 2 trials were pruned.\nTrial 0 won" in capsys.readouterr().out
    assert RunDirectory(tmp_path / "runs/search/trial-1").read_history().steps == 4096


@pytest.mark.parametrize(
    "command",
    [["train", *make_tiny_flags()], ["eval", "odds"], ["tournament", "odds"], ["benchmark", "odds"],
     ["compare", "odds", "pile"], ["exploit", "odds", *make_tiny_flags()]],
    ids=lambda command: command[0],
)  # fmt: skip
def test_parallel_commands_accept_cores_option(command, ers, run_invalid, monkeypatch):
    def iter_results(workers, *_, **__):
        if workers.progress:  # Validation has no progress callback, and runs in-process.
            raise InputError(f"{workers.cores} cores")
        return original_iter_results(workers, *_, **__)

    original_iter_results = ers_agents.Workers.iter_results
    monkeypatch.setattr(ers_agents.Workers, "iter_results", iter_results)
    assert "error: 3 cores" in ers(*command, "--cores", 3, code=2).err
    assert "would be ignored" in run_invalid(*command, "--cores", 3, "--scheduler", "nowhere")
