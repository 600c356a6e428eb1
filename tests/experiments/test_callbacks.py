"""Callbacks work as Stable-Baselines3 documents them."""

import numpy as np
import pytest
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EvalCallback,
    StopTrainingOnMaxEpisodes,
)

import ers_agents
import ers_train
from ers_agents.evaluation.benchmark.entries import PolicyRecord
from ers_env import InputError

MINIMAL_SETTINGS = {
    "steps": 8192,
    "tables": 32,
    "batch_size": 256,
    "validation_games": 4,
    "max_cycles": 40,
}
SUPERVISED = {"algorithm": "supervised", "network": {"module": "memoryless"}}
PRETRAINING = {"pretraining": {"share": 0.3}, "network": {"module": "memoryless"}}


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch, disable_curve_plots):
    monkeypatch.chdir(tmp_path)


class StepCallback(BaseCallback):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self) is not False


def run_training(*callbacks, **settings):
    return ers_train.train(MINIMAL_SETTINGS | settings, callback=list(callbacks), games=2)


@pytest.mark.parametrize("settings", [{}, PRETRAINING])
def test_hyperparameter_set_by_callback_persists(settings):
    def set_on_first_step(callback):
        if callback.n_calls == 1:
            callback.model.lr_schedule = lambda _: 1e-5
            callback.model.ent_coef, callback.model.gamma = 0.5, 0.25

    run_training(callback := StepCallback(set_on_first_step), **settings)
    model = callback.model
    assert model.policy.optimizer.param_groups[0]["lr"] == 1e-5
    assert (model.ent_coef, model.rollout_buffer.gamma) == (0.5, 0.25)
    assert model.seeing_coef < 0.5  # Other schedules continue.


def test_target_kl_ends_updates_and_edited_rewards_are_stored():
    def set_target_kl_and_rewards(callback):
        callback.model.target_kl = 1e-12
        callback.locals["rewards"][:] = 7

    run_training(callback := StepCallback(set_target_kl_and_rewards), ppo={"epochs": 5})
    assert callback.model._n_updates <= 2 * 8192 // (32 * 32)
    assert np.median(callback.model.rollout_buffer.rewards) == 7


@pytest.mark.parametrize("settings", [{}, {"league": True}, SUPERVISED, PRETRAINING])
def test_opponents_set_by_callback_are_used_and_recorded(settings):
    def set_on_first_step(callback):
        if callback.n_calls == 1:
            callback.training_env.set_attr("opponents", "counter")

    run = run_training(callback := StepCallback(set_on_first_step), **settings)
    tables = getattr(callback.model, "recorder", callback.training_env).tables
    assert {tables.lineup(index)[0].name for index in range(32)} == {"counter"}
    assert PolicyRecord.from_policy(run.policy).met_held_out == ["counter"]


def test_opponents_are_rejected_in_self_play():
    callback = StepCallback(lambda callback: callback.training_env.set_attr("opponents", "odds"))
    with pytest.raises(InputError, match="every seat is a learner"):
        run_training(callback, learners="all")


def test_supervised_runs_call_on_step_once_for_each_n_envs_steps(tmp_path):
    env = ers_agents.make_sb3_env(2, observation={"comparisons": True}, max_cycles=20)
    evaluation, steps = EvalCallback(env, eval_freq=100, verbose=0), []
    step_recorder = StepCallback(lambda callback: steps.append(callback.num_timesteps))
    run = run_training(evaluation, CheckpointCallback(200, "zips"), step_recorder, **SUPERVISED)
    assert steps == list(range(32, run.history.steps + 1, 32))
    assert evaluation.last_mean_reward > -np.inf
    assert (tmp_path / "zips/rl_model_6400_steps.zip").exists()
    assert not run_training(StopTrainingOnMaxEpisodes(2), **SUPERVISED).finished


def test_stop_does_not_wait_for_teacher_games(tmp_path):
    source = "import pathlib\ndef teach(views):\n    pathlib.Path('ticks').open('a').write('.')\n"
    (tmp_path / "teacher.py").write_text(source + "    return views['slappable']\n")

    def stop_training(callback):
        (tmp_path / "ticks").rename(tmp_path / "before")
        return False

    class ResetCallLogCallback(StepCallback):
        def _on_training_start(self):
            (tmp_path / "ticks").write_text("")

    run_training(ResetCallLogCallback(stop_training), teacher="teacher.py:teach", **SUPERVISED)
    assert (tmp_path / "before").read_text() == "."
    assert not (tmp_path / "ticks").exists()


def test_validation_keys_persist_after_logger_dump():
    def record_key_presence(callback):
        callback.logger.dump()
        has_key.append("validation/mean" in callback.logger.name_to_value)

    has_key = []
    run_training(StepCallback(record_key_presence), checkpoints=2)
    assert has_key == [False] * 128 + [True] * 128


@pytest.mark.parametrize(
    ("opponent", "expected"),
    [
        ("reflex:miss=0.15,false=0.02", ["sloppy"]),
        ("pile:size=108,miss=0.15,false=0.02", ["sloppy"]),
        ("mine.py:Mine", ["counter"]),
        ("odds:miss=0.15,false=0.02", []),
        ("counter_odds:forget=0.1", []),
    ],
)
def test_held_out_opponent_is_detected_under_any_name(opponent, expected, tmp_path):
    (tmp_path / "mine.py").write_text("import ers_agents\nMine = ers_agents.load('counter')")
    run = run_training(opponents=[opponent], steps=1024)
    assert PolicyRecord.from_policy(run.policy).met_held_out == expected
