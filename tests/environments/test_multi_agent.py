"""The multi-agent environment, and its TorchRL and Stable-Baselines3 forms."""

import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers.vector import DictInfoToList
from stable_baselines3 import PPO
from torchrl.envs import GymEnv, GymWrapper, RewardSum, StepCounter, check_env_specs

import ers_agents
import ers_env
from ers_agents import make_multi_agent_env, make_sb3_env, make_torchrl_env
from ers_env import InputError, NotPlayingError
from ers_env.batch.infos import INFO_KEYS

MIX = [{"players": 2}, {"players": 3}, {"players": 5}]


def sample_slaps(steps, *shape):
    return np.random.default_rng(0).random((steps, *shape)) < 0.3


@pytest.mark.parametrize("reward", ["cards", "worth", "win"])
@pytest.mark.parametrize("learners", ["all", [1, 3]])
def test_same_seed_matches_pettingzoo(learners, reward):
    options = {"players": 4, "reward": reward, "observation": {"seats": True}}
    seats, opponent_options = (
        (range(4), {}) if learners == "all" else (learners, {"opponents": "sloppy"})
    )
    envs = make_multi_agent_env(3, learners=learners, **options, **opponent_options)
    parallel_env, sloppy = ers_env.parallel_env(**options), ers_agents.load("sloppy")
    names, game_count, returns = [parallel_env.possible_agents[seat] for seat in seats], 0, 0
    envs.reset(seed=5), parallel_env.reset(seed=5)
    for slaps in sample_slaps(500, 3, len(seats)):
        actions = dict(zip(parallel_env.agents, sloppy(parallel_env.views()), strict=True))
        *expected, expected_infos = parallel_env.step(
            actions | dict(zip(names, slaps[0], strict=True))
        )
        observations, rewards, terminated, truncated, infos = envs.step(slaps)
        assert terminated.shape == truncated.shape == rewards.shape == (3, len(seats))
        for actual, expected_by_agent in zip((observations, rewards), expected, strict=False):
            assert (actual[0] == [expected_by_agent[name] for name in names]).all()
        assert all(
            infos[key][0].tolist() == [expected_infos[name][key] for name in names]
            for key in INFO_KEYS
        )
        assert (envs.state()[0] == parallel_env.state()).all()
        out = np.array([expected_infos[name]["out"] for name in names])
        returns = returns + rewards[0]
        ended = not parallel_env.agents or out.all()
        assert (terminated[0] == ended).all()
        assert (infos["alive"][0] == ((out == 0) & (not ended))).all()
        assert infos["episode"]["r"][0] == pytest.approx(returns * ended, abs=1e-5)
        assert (infos["episode"]["l"][0] == parallel_env.tables.scene().tick * ended).all()
        if ended:
            parallel_env.reset()
            assert not envs.step(slaps)[1][0].any()
            game_count, returns = game_count + 1, 0
    assert game_count > 2


def test_autoreset_modes_are_equivalent():
    same_step, manual = (
        make_multi_agent_env(16, MIX, autoreset_mode=mode) for mode in ("same_step", "disabled")
    )
    same_step.reset(seed=0), manual.reset(seed=0)
    termination_count = 0
    for slaps in sample_slaps(300, 16, 5):
        observations, *flags, infos = same_step.step(slaps)
        manual_observations, *manual_flags, manual_infos = manual.step(slaps)
        np.testing.assert_equal([flags, infos["episode"]], [manual_flags, manual_infos["episode"]])
        if (ended := infos["_final_obs"]).any():
            assert (infos["final_obs"][ended] == manual_observations[ended]).all()
            assert (infos["final_info"]["won"] == manual_infos["won"]).all()
            with pytest.raises(NotPlayingError, match="reset_mask"):
                manual.step(slaps)
            manual_observations, manual_infos = manual.reset(options={"reset_mask": ended})
            termination_count += 1
        assert (observations == manual_observations).all()
        assert all((infos[key] == manual_infos[key]).all() for key in (*INFO_KEYS, "alive"))
    assert termination_count > 10


def test_absent_seats_are_zero_and_never_alive():
    envs = make_multi_agent_env(60, MIX)
    envs.reset(seed=0)
    for slaps in sample_slaps(200, 60, 5):
        observations, rewards, terminated, _, infos = envs.step(slaps)
        absent = np.arange(5) >= [
            [envs.tables.rules_at(table_index).seats] for table_index in range(60)
        ]
        parts = observations, rewards, infos["alive"], infos["cards"], infos["episode"]["r"]
        assert not any(part[absent].any() for part in parts)
        assert (terminated == terminated[:, :1]).all()
    assert set(absent.sum(axis=1)) == {0, 2, 3}
    assert envs.observation_space.contains(observations)
    assert envs.single_state_space.contains(envs.state()[0])


def test_threads_and_pickling_preserve_results():
    options = {"rules": MIX, "learners": [0, 2], "opponents": {"odds": 1, "zoo/glimpse": 1}}
    serial, threaded = (
        make_multi_agent_env(1030, threads=threads, **options) for threads in (1, 2)
    )
    serial.reset(seed=0), threaded.reset(seed=0)
    for slaps in sample_slaps(40, 1030, 2):
        np.testing.assert_equal(serial.step(slaps), threaded.step(slaps))
        threaded = pickle.loads(pickle.dumps(threaded))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learners": [0, 2]}, "seat must be an integer from 0 to 1, got 2"),
        ({"learners": [1, 0]}, "in ascending order"),
        ({"learners": []}, "'all' or a list of seats"),
        ({"learners": 2}, "'all' or a list of seats"),
        ({"learners": [2], "rules": MIX}, "must include a seat of the smallest table"),
        ({"opponents": "odds"}, "opponents must be None when learners='all'"),
        ({"learners": [1], "players": 3, "opponents": ["odds"]}, "one item for each of 2 seats"),
    ],
)
def test_invalid_seat_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        make_multi_agent_env(2, **options)


@pytest.mark.parametrize("options", [{"rules": MIX}, {"players": 3, "learners": [1]}])
def test_torchrl_native_and_generic_resets_match(options):
    check_env_specs(make_torchrl_env(4, **options))
    native = make_torchrl_env(8, seed=3, **options)
    generic = make_torchrl_env(8, seed=3, **options).append_transform(RewardSum())
    envs = make_multi_agent_env(8, autoreset_mode="same_step", **options)
    slaps = sample_slaps(200, *envs.action_space.shape)

    def collect_rollout(env):
        actions = iter(torch.from_numpy(slaps).long())
        return env.rollout(
            200,
            lambda tensordict: tensordict.set(env.action_key, next(actions)),
            break_when_any_done=False,
        )

    rollouts = collect_rollout(native), collect_rollout(generic)
    observations, infos = envs.reset(seed=3)
    for step_index, actions in enumerate(slaps):
        expected = {"observation": observations, "mask": infos["alive"]}
        state = envs.state()
        observations, rewards, terminated, _, infos = envs.step(actions)
        for transition in (rollout[:, step_index] for rollout in rollouts):
            assert all(
                (transition["agents", key].numpy() == value).all()
                for key, value in expected.items()
            )
            assert (transition["state"].numpy() == state).all()
            assert (transition["next", "agents", "reward"][..., 0].numpy() == rewards).all()
            assert (transition["next", "done"].numpy() == terminated).all()
            final = transition["next", "agents", "observation"].numpy()[terminated]
            assert (final == infos["final_obs"][terminated]).all()
    assert rollouts[0]["next", "done"].sum() > 4


def test_torchrl_wraps_the_gymnasium_environments():
    assert GymEnv("ERS-v0").rollout(5)["observation"].shape == (5, 80)
    vector = GymWrapper(gymnasium.make_vec("ERS-v0", 3, autoreset_mode="same_step"))
    assert vector.rollout(300, break_when_any_done=False)["next", "done"].any()


def test_sb3_has_a_row_for_each_seat():
    venv = make_sb3_env(4, players=3, learners="all", seed=0)
    envs = make_multi_agent_env(4, players=3, autoreset_mode="same_step")
    assert (venv.reset() == envs.reset(seed=0)[0].reshape(12, -1)).all()
    termination_count = 0
    for slaps in sample_slaps(200, 4, 3):
        *rows, row_infos = venv.step(slaps.ravel())
        *tables, _, infos = envs.step(slaps)
        assert all(
            (actual.ravel() == expected.ravel()).all()
            for actual, expected in zip(rows, tables, strict=True)
        )
        returns = [info["episode"]["r"] if info else 0 for info in row_infos]
        assert returns == infos["episode"]["r"].ravel().tolist()
        termination_count += any(returns)
    assert termination_count > 2
    assert PPO("MlpPolicy", venv, n_steps=256).learn(1).ep_info_buffer


def test_torchrl_rollout_has_one_complete_game_per_table():
    env = make_torchrl_env(4, seed=0)
    rollout = env.rollout(5000, break_when_any_done=False, break_when_all_done=True)
    playing = rollout["next", "done"].cumsum(dim=1) <= 1  # TorchRL repeats a table's last step.
    returns = (rollout["next", "agents", "reward"][..., 0] * playing).sum(dim=1)
    assert returns.abs().numpy() == pytest.approx(0.5, abs=1e-5)
    with pytest.raises(InputError, match="only finished tables"):
        env.step(env.rand_action(env.reset()).set("_step", torch.tensor([True, False] * 2)))


@pytest.mark.parametrize("transform", [RewardSum, lambda: StepCounter(9)])
def test_torchrl_finishes_every_table_under_transform(transform):
    env = make_torchrl_env(6, seed=0, burn=10).append_transform(transform())
    ended = env.rollout(500, break_when_any_done=False, break_when_all_done=True)["next"]
    assert ended["done"][:, -1].all()
    assert (ended["agents", "done"] == ended["done"][:, :, None]).all()


def test_step_counter_is_rejected_on_affected_torchrl_versions(monkeypatch):
    monkeypatch.setattr("ers_agents.environments.torchrl_env._HAS_STEP_COUNTER_BUG", True)
    assert make_torchrl_env(2).rollout(3).shape == (2, 3)
    with pytest.raises(InputError, match="StepCounter does not end a group's episodes"):
        make_torchrl_env(2).append_transform(StepCounter(9)).rollout(3)


def test_torchrl_state_does_not_alias_observation():
    tensordict = make_torchrl_env(2).reset()
    tensordict["agents", "observation"].zero_()
    assert tensordict["state"].any()


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_infos_convert_to_per_table_list(mode):
    envs = DictInfoToList(make_multi_agent_env(3, autoreset_mode=mode, max_cycles=1))
    assert [info["cards"].tolist() for info in envs.reset(seed=0)[1]] == [[26, 26]] * 3
    infos = envs.step(np.zeros((3, 2), int))[-1]
    assert [info["episode"]["l"].tolist() for info in infos] == [[1, 1]] * 3
    envs.reset(seed=0)
    episode = envs.env.step(np.zeros((3, 2), int))[-1]["episode"]
    assert episode["_r"].tolist() == episode["_l"].tolist() == [True] * 3  # For Gymnasium 1.1.
