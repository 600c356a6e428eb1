"""Compatibility with Gymnasium and its vector wrappers."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector

import ers_env
from ers_env.adapters.registration import GYMNASIUM_IDS
from helpers import NO_DISPLAY

SLAPS = np.ones(16, int)


def make_vector_env(**options):
    envs = gymnasium.make_vec("ers_env:ERS-v0", num_envs=len(SLAPS), **options)
    envs.reset(seed=0)
    return envs


def step_until_termination(envs):
    while not (step := envs.step(SLAPS))[2].any():
        pass
    return step


@pytest.mark.parametrize(("name", "preset"), GYMNASIUM_IDS.items())
def test_check_env_emits_no_warning(name, preset, monkeypatch, capsys):
    for variable in NO_DISPLAY:
        monkeypatch.delenv(variable, raising=False)
    env = gymnasium.make(f"ers_env:{name}").unwrapped
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)
    assert "no display" in capsys.readouterr().err
    assert env.tables.config.mix == (ers_env.make_rules(preset),)


@pytest.mark.parametrize(("reward", "expected_return"), [("cards", -13 / 52), ("win", -1 / 3)])
def test_episode_ends_when_learner_is_eliminated(reward, expected_return):
    env = gymnasium.make("ERS-v0", players=4, reward=reward, slap_in="never")
    env.reset(seed=1)
    rewards, terminated = [], False
    while not terminated:
        _, step_reward, terminated, _, info = env.step(1)
        rewards.append(step_reward)
    assert (info["out"], sum(rewards)) == (1, pytest.approx(expected_return))
    assert env.unwrapped.tables.scene().winner is None


def test_next_step_autoreset_is_the_default():
    envs = make_vector_env()
    assert envs.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    observations, _, ended, _, infos = step_until_termination(envs)
    assert envs.observation_space.contains(observations)
    assert envs.observation_space.sample().shape == observations.shape
    assert set(infos["cards"][ended]) <= {0, 52}
    _, rewards, next_ended, _, infos = envs.step(SLAPS)
    assert (infos["cards"][ended] == 26).all()
    assert not (rewards[ended].any() or next_ended[ended].any())


def test_same_step_autoreset_reports_the_final_observation():
    envs = make_vector_env(autoreset_mode="same_step")
    assert envs.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    assert make_vector_env().metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    final_observations, expected_rewards, _, _, expected_infos = step_until_termination(
        make_vector_env()
    )
    _, rewards, ended, _, infos = step_until_termination(envs)
    assert (rewards == expected_rewards).all()
    assert (np.stack(infos["final_obs"][ended]) == final_observations[ended]).all()
    assert (infos["final_info"]["cards"] == expected_infos["cards"]).all()
    assert (infos["_final_obs"] == ended).all()
    assert (infos["cards"][ended] == 26).all()


def test_disabled_autoreset_waits_for_a_mask():
    envs = make_vector_env(autoreset_mode=AutoresetMode.DISABLED)
    before, _, ended, _, _ = step_until_termination(envs)
    with pytest.raises(ers_env.NotPlayingError, match="reset_mask"):
        envs.step(SLAPS)
    after, infos = envs.reset(options={"reset_mask": ended})
    assert (after[~ended] == before[~ended]).all()
    assert (infos["cards"][ended] == 26).all()
    envs.step(SLAPS)


def test_max_episode_steps_truncates():
    envs = make_vector_env(max_episode_steps=3)
    assert [envs.step(SLAPS)[3].all() for _ in range(7)] == [0, 0, 1, 0, 0, 0, 1]


def test_builtin_vector_wrappers_are_compatible():
    envs = gymnasium.make_vec("ERS-v0", len(SLAPS))
    envs = vector.RecordEpisodeStatistics(vector.NormalizeObservation(envs))
    envs = vector.NormalizeReward(envs)
    envs.reset(seed=0)
    *_, ended, _, infos = step_until_termination(envs)
    assert infos["episode"]["r"][ended] == pytest.approx(infos["won"][ended] - 0.5, abs=1e-5)
    _, info_list = vector.DictInfoToList(make_vector_env()).reset()
    assert [info["cards"] for info in info_list] == [26] * len(SLAPS)


def test_pool_is_sampled_by_weight_only_at_reset():
    envs = gymnasium.make_vec("ERS-v0", 4000, opponents={"reflex": 3, "odds": 1, "never": 0})
    envs.reset(seed=0)
    tables = envs.unwrapped.tables

    def get_opponent_names():
        return np.array([tables.lineup(table_index)[0].name for table_index in range(4000)])

    before = get_opponent_names()
    assert set(before) == {"reflex", "odds"}
    assert (before == "odds").mean() == pytest.approx(0.25, abs=0.025)
    tables.set_opponents("pile")
    for _ in range(60):
        envs.step(np.ones(4000, bool))
    was_reset, after = tables.games["episode"] > 1, get_opponent_names()
    assert 0 < was_reset.mean() < 1
    assert (after == np.where(was_reset, "pile", before)).all()


def test_opponent_list_is_assigned_in_seat_order():
    env = gymnasium.make("ERS-v0", players=4, opponents=["odds", "never", "odds"])
    env.reset(seed=0)
    assert env.unwrapped.tables.get_seat_names() == ["learner", "odds #1", "never", "odds #3"]


def test_tables_with_different_rules_share_a_batch():
    tables = ers_env.Tables(200, [{"players": 2}, {"players": 6}])
    step = tables.reset(0)
    card_counts = step.infos["cards"].sum(axis=1)
    assert set(card_counts) == {52, 104}
    assert not step.observations[card_counts == 52, 2:].any()
    assert step.observations[card_counts == 104].any(axis=-1).all()


def test_explicit_slap_time_is_arbitrated_against_sampled_times():
    tables = ers_env.Tables(2, "reflex", reflex_ms={"mean": 400, "sd": 0})
    tables.reset(options={"stacks": ["7 2", "7 3"]})
    tables.step([[0, 0]] * 2)
    infos = tables.step([[1, 1]] * 2, slap_ms=[[399.5, -1], [400.5, -1]]).infos
    assert infos["took"].tolist() == [[2, 0], [0, 2]]
    assert infos["slap_ms"].tolist() == [[399.5, 400], [400.5, 400]]
    assert (tables.step([[1, 1]] * 2).infos["slap_ms"] == 400).all()


def test_info_values_sum_without_overflow():
    envs = make_vector_env()
    totals = dict.fromkeys(["cards", "won", "out", "took", "burned", "slap_ms"], 0)
    *_, infos = step_until_termination(envs)
    for _ in range(3000):
        totals = {key: total + infos[key] for key, total in totals.items()}
    for key, total in totals.items():
        assert total.tolist() == pytest.approx([3000 * value for value in infos[key].tolist()])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16])
def test_narrow_slap_time_dtype_preserves_values(dtype):
    tables = ers_env.Tables(1, "reflex")
    tables.reset(0)
    step = tables.step([[1, 1]], slap_ms=np.array([[100, 120]], dtype))
    assert step.infos["slap_ms"].tolist() == [[100, 120]]


@pytest.mark.parametrize("make_env", [gymnasium.make, gymnasium.make_vec])
def test_seeding_attributes_match_deals(make_env):
    def deal_cards(env, seed=None):
        env.reset(seed=seed)
        return env.unwrapped.tables.games["face"].tobytes()

    def deal_with_generator(generator):
        env = make_env("ERS-v0")
        env.np_random = generator
        return deal_cards(env)

    env, reference_env = make_env("ERS-v0"), make_env("ERS-v0")
    initial_seed = env.np_random_seed
    assert deal_cards(env) == deal_cards(reference_env, initial_seed)
    env = make_env("ERS-v0")
    assert deal_cards(env) == deal_cards(reference_env, env.np_random_seed)
    shared = np.random.default_rng(5)
    assert (
        deal_with_generator(shared) == deal_cards(reference_env, 5) != deal_with_generator(shared)
    )
    assert reference_env.np_random_seed == 5
    assert reference_env.np_random.random() == np.random.default_rng(5).random()
    spawned = [np.random.default_rng(5).spawn(2)[child_index] for child_index in (0, 0, 1)]
    first, repeated, sibling = map(deal_with_generator, spawned)
    assert first == repeated != sibling
    reference_env.np_random = np.random.default_rng(6)
    assert (deal_cards(reference_env), reference_env.np_random_seed) == (deal_cards(env, 6), -1)


def test_unknown_keyword_raises_standard_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'"):
        gymnasium.make("ERS-v0", frameskip=1)
    assert make_vector_env(autoreset_mode="same_step").autoreset_mode is AutoresetMode.SAME_STEP


def test_worth_and_comparisons_apply_in_every_adapter():
    worth, deal = {"plain": 1, "jack": 14}, {"stacks": ["J 2", "3 4"]}
    options = {"reward": "worth", "card_worth": worth, "observation": {"comparisons": True}}
    parallel, aec = ers_env.parallel_env(**options), ers_env.env(**options)
    single = gymnasium.make("ERS-v0", opponents="never", **options).unwrapped
    vector = gymnasium.make_vec("ERS-v0", opponents="never", **options)
    for env in (parallel, aec, single, vector):
        env.reset(options=deal)
        assert env.observation_spec.size == 86
    unit = 4 * (9 + 14 + 3.2 + 2.2 + 1.8) / 13
    for expected in np.array([-7, 0, 0.5, 7.5]) / unit:
        rewards = parallel.step(dict.fromkeys(parallel.agents, 0))[1]
        aec.step(0), aec.step(0)
        assert (
            rewards
            == aec.rewards
            == pytest.approx({"player_0": expected, "player_1": -expected}, abs=1e-5)
        )
        assert single.step(0)[1] == vector.step([0])[1].item() == rewards["player_0"]
    with pytest.raises(ers_env.InputError, match="card_worth would be ignored"):
        ers_env.parallel_env(card_worth=worth)


def test_autoreset_tables_match_across_thread_counts():
    serial, threaded = (
        ers_env.Tables(1100, players=3, autoreset=True, threads=thread_count)
        for thread_count in (1, 2)
    )
    serial.reset(0), threaded.reset(0)
    slaps = np.tile([1, 1, 0], (1100, 1))
    for _ in range(150):
        np.testing.assert_equal(tuple(serial.step(slaps)), tuple(threaded.step(slaps)))
    assert (serial.ticks() < 150).mean() > 0.5
