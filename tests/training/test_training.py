"""The trainer learns, is reproducible, resumes after a stop, and exports the trained weights."""

import json
import threading
from functools import partial

import numpy as np
import pytest
import torch

import ers_agents
from ers_agents.policies.loading.policy_file import save_policy
from ers_agents.policies.planner.policy import PlannerOptions
from ers_agents.policies.policy import is_belief_state_needed
from ers_env import InputError, Tables
from ers_train.config.train_config import TrainConfig
from ers_train.experiments import best_responses
from ers_train.experiments import seeds as runs
from ers_train.runs.run_directory import Point, RunDirectory
from ers_train.training.league import League
from ers_train.training.trainer import Trainer
from ers_train.training.validation import is_best, validate_policy
from helpers import (
    check_plays_as,
    make_config,
    make_random_network,
    make_tiny_flags,
    make_trainer,
    read_weights,
)

ALGORITHMS = {
    "ppo": ["network.hidden=[16, 8]"],
    "dqn": ["algorithm=dqn", "dqn.buffer_size=4096"],
    "recurrent_ppo": ["algorithm=recurrent_ppo", "network.lstm=8"],
}


@pytest.mark.slow
def test_short_default_run_beats_reflex_baseline(ers, tmp_path):
    stdout = ers("train", "--set", "steps=2e6", "--set", "checkpoints=2", "--games", 1000).out
    directory = tmp_path / "runs/default-1"
    results = json.loads((directory / "results.json").read_text())["results"]
    assert (results[0]["opponent"], results[0]["ci95"][0] > 0.55) == ("reflex", True)
    assert f"{results[0]['win_rate']:.1%}" in stdout
    history = RunDirectory(directory).read_history()
    assert (len(history.validation), "torch" in history.versions) == (2, True)
    assert (directory / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert b"validation/reflex" in next(directory.glob("tensorboard/events*")).read_bytes()


def test_seeded_run_is_reproducible_and_never_overwritten(ers, run_invalid, tmp_path):
    for seed, ambient_threads in ((1, 2), (1, 1), (2, 1)):
        torch.set_num_threads(ambient_threads)
        ers("train", "--seed", seed, *make_tiny_flags("league=true"))
    first, repeated, other = (
        read_weights(tmp_path / f"runs/default-{run_index}") for run_index in (1, 2, 3)
    )
    assert first == repeated != other
    assert "is in use" in run_invalid("train", "--out", "runs/default-1", *make_tiny_flags())
    assert read_weights(tmp_path / "runs/default-1") == first


def assert_same_logits(policy, model):
    """Compare logits, not actions, since any two networks that always wait have equal actions."""
    tables, network, logits = Tables(64), model.policy, []
    memory, state = policy.new_memory(64), torch.zeros(64, policy.memory_size)
    tables.reset(0)
    for _ in range(30):
        observations = policy.spec.encode(tables.views()[:, 0])
        inputs = torch.from_numpy(observations)
        if hasattr(network, "q_net"):
            scores = network.q_net(inputs).diff()[:, 0]
        else:
            (scores, *_), state = network(inputs, state)
        logits.append(policy.network.logits(observations, memory))
        assert logits[-1] == pytest.approx(scores.detach().numpy(), abs=1e-4)
        tables.step(np.zeros((64, 2), int))
    assert np.std(logits) > 0.002


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_policy_file_matches_torch_model_logits(algorithm, tmp_path):
    trainer = make_trainer(tmp_path, *ALGORITHMS[algorithm], "checkpoints=1", "burn=0")
    trainer.run()
    assert_same_logits(ers_agents.load(tmp_path), trainer.model)
    assert ers_agents.evaluate(tmp_path, games=4).games == 4


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_start_from_loads_weights_into_torch_model(algorithm, tmp_path):
    start = make_random_network(
        "lstm" if "recurrent" in algorithm else "mlp", observation={"depth": 2}
    )
    save_policy(start, tmp_path / "start.safetensors")
    changes = f"algorithm={algorithm}", f"start_from={tmp_path}/start.safetensors"
    check_plays_as(start, make_trainer(tmp_path / "run", *changes).model)


def test_league_prioritizes_stronger_members_and_evicts_weakest():
    config = TrainConfig(opponents=["odds", "never"], league={"size": 2})
    league = League(config, {name: ers_agents.load(name) for name in config.opponents})
    odds, never = league.baselines
    checkpoints = [make_random_network(seed=seed) for seed in range(3)]
    for index, member in enumerate(checkpoints):
        member.name = f"step {index}"
    league.add_checkpoint(checkpoints[0]), league.add_checkpoint(checkpoints[1])
    league.record_results(
        {odds: (50, 100), never: (100, 100), checkpoints[0]: (25, 100), checkpoints[1]: (90, 100)}
    )
    pool = league.get_pool()
    assert pool[checkpoints[0]] > pool[odds] > pool[checkpoints[1]] > pool[never] > 0
    league.add_checkpoint(checkpoints[2])
    assert league.frozen == [checkpoints[0], checkpoints[2]]


def test_significantly_worse_checkpoint_is_not_selected():
    def is_last_selected(*rates):
        return is_best([Point(steps=0, win_rates={"odds": rate}) for rate in rates], TrainConfig())

    assert (
        is_last_selected(0.5, 0.6),
        is_last_selected(0.6, 0.59),
        is_last_selected(0.6, 0.5),
    ) == (True, True, False)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_checkpoint_restores_optimizer_schedule_and_league(algorithm, tmp_path):
    stopped = make_trainer(
        tmp_path, *ALGORITHMS[algorithm], "league=true", "gamma=[0.5, 0.9]", stop_at=5120
    )
    stopped.run()
    job, progress = runs.reopen_runs(tmp_path), []
    resumed = Trainer(
        job.plans[0],
        job.directories[0],
        threading.Event(),
        lambda _, steps: progress.append((steps, resumed.model.gamma)),
    )
    for get_state in (
        lambda policy: policy.state_dict(),
        lambda policy: policy.optimizer.state_dict()["state"],
    ):
        torch.testing.assert_close(get_state(resumed.model.policy), get_state(stopped.model.policy))
    assert [member.name for member in resumed.league.frozen] == ["step 4096", "step 5120"]
    assert resumed.league.win_rates == stopped.league.win_rates
    assert (resumed.run().steps, progress[0]) == (8192, (5120, pytest.approx(0.75)))


@pytest.mark.slow
@pytest.mark.xdist_group("forks")
def test_seeds_match_locally_and_on_one_worker_with_two_threads(ers, tmp_path, training_cluster):
    settings = "--seeds", 2, *make_tiny_flags("opponents=zoo/champion")
    ers("train", "--out", "here", *settings)
    ers("train", "--out", "away", "--scheduler", training_cluster.scheduler_address, *settings)
    local, remote = (
        [read_weights(tmp_path / name / f"seed-{seed}") for seed in (0, 1)]
        for name in ("here", "away")
    )
    assert local == remote
    assert len(set(local)) == 2
    assert (tmp_path / "away/curve.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "cuda:99"], "device: torch cannot use 'cuda:99'"),
        (["--set", "opponents=[oods]"], "did you mean 'odds'"),
        (["--set", "start_from=odds"], "not a run directory, policy file or zoo name"),
        (["--set", "start_from=zoo/glimpse"], "ppo cannot start from zoo/glimpse"),
        (["--set", "start_from=zoo/table", "--set", "network.hidden=[3]"], "remove the setting"),
        (["--set", "tables=1e10"], "GiB of memory"),
        (["--out", "odds"], "name of a built-in policy"),
        (["--set", "tables=1", "--set", "ppo.n_steps=1"], "at least 2"),
        (["--seeds", 0], "seeds must be"),
        (["--resume"], "no run to resume"),
    ],
)
def test_ers_train_rejects_invalid_arguments_before_creating_directory(
    run_invalid, tmp_path, arguments, message
):
    assert message in run_invalid("train", *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_exploit_reports_best_overall_and_best_with_equal_information(
    ers, serial_training, monkeypatch
):
    monkeypatch.setattr(best_responses, "PlannerOptions", partial(PlannerOptions, cards=1, forks=8))
    stdout = ers("exploit", "zoo/counter", *make_tiny_flags()[:-1], "--games", 400, "--json").out
    (result,) = json.loads(stdout)["results"]
    configs, rates = result["configs"], result["validation"]
    assert [config["start_from"] for config in configs] == [
        "zoo/counter",
        None,
        None,
        "zoo/master",
        None,
    ]
    assert [config["seed"] for config in configs] == [0, 1, 2, 3, 4]
    assert [config["observation"]["recall"] for config in configs] == [True] * 3 + [False] * 2
    assert [config["observation"]["beliefs"] for config in configs] == [False] * 3 + [True] * 2
    assert result["best"]["policy"] == max(rates, key=rates.get)
    assert {"expert", "never", "zoo/master", "planner:against=zoo/counter"} < rates.keys()
    assert is_belief_state_needed(ers_agents.load(result["best"]["policy"]))
    assert not ers_agents.load(result["best_alike"]["policy"]).uses_beliefs
    assert result["best"]["ci95"][0] > 0.6 > result["best_alike"]["win_rate"]
    assert result["best"]["opponent"] == "zoo/counter"


def test_diverged_run_raises_and_preserves_its_policy(tmp_path):
    def insert_nan(history, steps):
        trainer.env._reward_scale = np.nan if history.policy_steps else 1

    trainer = make_trainer(tmp_path, "algorithm=dqn", "dqn.buffer_size=4096")
    trainer.on_progress = insert_nan
    with pytest.raises(InputError, match="training diverged"):
        trainer.run()
    assert ers_agents.evaluate(tmp_path, games=2).games == 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_single_rollout_run_updates_weights(algorithm, tmp_path):
    trainer = make_trainer(tmp_path, *ALGORITHMS[algorithm], "steps=32")
    before = trainer._export_policy().weights
    trainer.run()
    after = ers_agents.load(tmp_path).weights
    assert all((after[name] != weight).any() for name, weight in before.items())


def test_schedules_are_evaluated_at_rollout_start(tmp_path):
    def record_progress(history, steps):
        model = trainer.model
        snapshots[steps] = model.ent_coef, model.policy.optimizer.param_groups[0]["lr"]

    trainer, snapshots = (
        make_trainer(tmp_path, "ppo.entropy=[0.5, 0.1]", "learning_rate=[0.008, 0]"),
        {},
    )
    trainer.on_progress = record_progress
    trainer.run()
    assert [snapshots[steps][0] for steps in (0, 2048, 7168)] == pytest.approx([0.5, 0.4, 0.15])
    assert [snapshots[steps][1] for steps in (1024, 2048, 8192)] == pytest.approx(
        [0.008, 0.007, 0.001]
    )


def test_only_critic_trains_during_value_warmup(tmp_path):
    def record_progress(history, steps):
        policy = trainer.model.policy
        snapshots[steps] = policy.action_net.weight.tolist(), policy.value_net.weight.tolist()

    trainer, snapshots = make_trainer(tmp_path, "ppo.value_warmup=0.5"), {}
    trainer.on_progress = record_progress
    history = trainer.run()
    (actor, values), (later_actor, later_values), (last_actor, _) = map(
        snapshots.get, (0, 4096, 5120)
    )
    assert actor == later_actor != last_actor
    assert values != later_values
    assert [point.steps for point in history.validation] == [8192]


EASY_TASK_SETTINGS = ["rules=reflex", "reward=cards", "gamma=0", "tables=256", "batch_size=512"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        ["algorithm=dqn", "steps=150_000", "dqn.buffer_size=100_000"],
        ["algorithm=recurrent_ppo", "network.lstm=16", "steps=150_000", "ppo.n_steps=8"],
    ],
    ids=["dqn", "lstm"],
)
def test_dqn_and_lstm_learn_to_detect_slappable_piles(changes, tmp_path):
    trainer = make_trainer(
        tmp_path, *EASY_TASK_SETTINGS, "opponents=never", "learning_rate=[0.02, 0]", *changes
    )
    trainer.run()
    slaps = ers_agents.evaluate(tmp_path, "never", 200, rules="reflex").slaps
    assert min(slaps.reflex_precision, slaps.reflex_recall) > 0.8


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_self_play_excludes_steps_of_eliminated_seats(algorithm, tmp_path):
    """Eliminated seats get corrupted rewards, so any use of their steps changes the weights."""

    def step_with_corrupt_rewards():
        observations, rewards, dones, infos = step_wait()
        eliminated_fractions.append((~trainer.env.acted).mean())
        return observations, np.where(trainer.env.acted, rewards, 1e12), dones, infos

    def make_self_play_trainer(directory):
        table = "learners=all", "mix=[{players: 3}, {players: 4}]", "burn=10", "slap_in=never"
        return make_trainer(tmp_path / directory, *ALGORITHMS[algorithm], *table, "max_cycles=30")

    make_self_play_trainer("clean").run()
    trainer, eliminated_fractions = make_self_play_trainer("corrupted"), []
    step_wait, trainer.env.step_wait = trainer.env.step_wait, step_with_corrupt_rewards
    trainer.run()
    assert np.mean(eliminated_fractions) > 0.15
    assert read_weights(tmp_path / "clean") == read_weights(tmp_path / "corrupted")
    assert not trainer.env.tables.policies.policy_pool


def test_adding_beliefs_to_start_policy_preserves_initial_actions(tmp_path):
    changes = "start_from=zoo/champion", "observation.beliefs=true"
    expanded, start = (
        make_trainer(tmp_path / "run", *changes)._export_policy(),
        ers_agents.load("zoo/champion"),
    )
    assert expanded.spec.size == start.spec.size + 43
    results = [ers_agents.evaluate(policy, "odds", 40) for policy in (expanded, start)]
    assert (results[0].wins, results[0].slaps) == (results[1].wins, results[1].slaps)


def test_repeated_mix_rules_are_validated_on_more_deals():
    policy, opponents = ers_agents.load("odds"), [ers_agents.load("reflex")]
    once, twice = (make_config(f"mix={mix}") for mix in ("[{}]", "[{}, {}]"))
    assert validate_policy(policy, opponents, twice) == validate_policy(policy, opponents, once)
