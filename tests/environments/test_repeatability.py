"""An RNG key determines the game across adapters, copies and snapshots."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest

import ers_agents
import ers_env
from ers_agents import SeatedTables
from ers_agents.evaluation.matches.evaluation import schedule_match
from ers_agents.evaluation.matches.schedule import make_tables
from ers_env.engine.rng import EVALUATION, TRAINING, VALIDATION
from ers_env.utils.storage import ENVIRONMENT_VERSION
from helpers import EveryFifthTick, make_random_network
from playthroughs import GOLDEN, render_playthrough

SEED = 11
ACTIONS = (np.random.default_rng(0).random(1500) < 0.1).astype(int)


@pytest.mark.parametrize("preset", ers_env.PRESETS)
def test_playthrough_matches_golden_file(preset):
    assert gymnasium.spec(ENVIRONMENT_VERSION)
    assert render_playthrough(preset) == (GOLDEN / f"{preset}.txt").read_text()


def record_trace(reset, step, actions=ACTIONS):
    """Return the first table's observations and rewards over several games."""
    trace = [reset(SEED).tolist()]
    for action in actions:
        observation, reward, ended = step(action)
        trace.append((observation.tolist(), float(reward), bool(ended)))
        if ended:
            trace.append(reset(None).tolist())
    return trace


def record_parallel_trace():
    env, opponent = ers_env.parallel_env(), ers_agents.load("sloppy")

    def step_env(action):
        opponent_action = opponent(env.views()[1:]).item()
        observations, rewards, *_ = env.step({"player_0": action, "player_1": opponent_action})
        return observations["player_0"], rewards["player_0"], not env.agents

    return record_trace(lambda seed: env.reset(seed)[0]["player_0"], step_env)


def record_aec_trace():
    env, opponent = ers_env.env(), ers_agents.load("sloppy")

    def step_env(action):
        env.step(action)
        env.step(opponent(env.views()[1:]).item())
        return env.last()[:3]

    return record_trace(lambda seed: env.reset(seed) or env.observe("player_0"), step_env)


def record_gymnasium_trace():
    env = gymnasium.make("ers_env:ERS-v0", opponents="sloppy")
    return record_trace(lambda seed: env.reset(seed=seed)[0], lambda action: env.step(action)[:3])


def record_vector_trace(num_envs, threads=1):
    envs = gymnasium.make_vec("ers_env:ERS-v0", num_envs, opponents="sloppy", threads=threads)

    def step_env(action):
        return [part[0] for part in envs.step(np.full(num_envs, action))[:3]]

    return record_trace(
        lambda seed: step_env(0)[0] if seed is None else envs.reset(seed=seed)[0][0], step_env
    )


def record_sb3_trace():
    venv, latest = ers_agents.make_sb3_env(5, opponents="sloppy", seed=SEED), []

    def step_env(action):
        observations, rewards, dones, infos = venv.step(np.full(5, action))
        latest[:] = observations
        return infos[0].get("terminal_observation", observations[0]), rewards[0], dones[0]

    return record_trace(lambda seed: latest[0] if seed is None else venv.reset()[0], step_env)


def test_same_key_produces_same_game_in_every_adapter():
    expected = record_parallel_trace()
    assert len(expected) > len(ACTIONS) + 5
    assert record_aec_trace() == expected
    assert record_gymnasium_trace() == expected
    assert record_vector_trace(1) == record_vector_trace(33) == expected
    assert record_vector_trace(1100, threads=2) == expected
    assert record_sb3_trace() == expected


def test_tables_are_independent_of_batch_size_and_thread_count():
    options = {"rules": ["house", {"players": 5}], "opponents": {"odds": 1, "random": 1}}
    batches = [
        SeatedTables(num_tables, threads=thread_count, **options)
        for num_tables, thread_count in ((2051, 1), (2051, 2), (70, 1))
    ]
    for batch in batches:
        batch.reset(SEED)
    for action in ACTIONS[:300]:
        serial, threaded, small = (
            batch.step(np.full(batch.num_tables, action)) for batch in batches
        )
        for expected, threaded_part, small_part in zip(serial, threaded, small, strict=True):
            assert np.array_equal(expected, threaded_part)
            assert np.array_equal(expected[:70], small_part)


def test_baseline_matches_in_kernel_and_python():
    class DelegatingPolicy(ers_agents.Policy):
        uses_recall = True

        def act(self, views, memory):
            return ers_agents.load(self.name)(views)

    for name in ("counter_odds", "sloppy"):
        delegating = DelegatingPolicy()
        delegating.name = name
        kernel_result, python_result = (
            ers_agents.evaluate(policy, games=60, players=3) for policy in (name, delegating)
        )
        assert kernel_result == python_result


def test_adjacent_seeds_tables_episodes_and_purposes_share_no_deals():
    tables, deals = ers_env.Tables(200), []
    for purpose in (TRAINING, VALIDATION, EVALUATION):
        tables.buffers.setup["dealer"]["purpose"] = purpose
        for seed in (0, None, None, 1, None, 2, None, 200):
            tables.reset(seed)
            deals += map(bytes, tables.games["face"])
    assert len(set(deals)) == len(deals)


def test_evaluation_rotates_each_deal_and_uses_keys_disjoint_from_training():
    schedule = schedule_match("odds", "reflex", ers_env.Rules(players=3), 3, 0)
    first_flippers, faces = set(), set()
    for game_index in range(3):
        tables, scheduled = make_tables(schedule), schedule.games[game_index]
        tables.configure_dealer(first_table_index=scheduled["deal"], rotation=scheduled["rotation"])
        tables.reset()
        first_flippers.add(tables.scene().flipper)
        faces.add(bytes(tables.games["face"]))
    training = ers_env.Tables(1, players=3)
    training.reset(0)
    assert (first_flippers, len(faces)) == ({0, 1, 2}, 1)
    assert bytes(training.games["face"]) not in faces


def make_opponent_pool():
    return {EveryFifthTick(): 1, make_random_network("lstm"): 1, "sloppy": 1}


def step_parallel(env, action):
    return env.step(dict.fromkeys(env.agents, action)) if env.agents else env.reset()


def step_aec(env, action):
    env.step(action) if env.parallel.agents else env.reset()
    return env.last()


def step_gymnasium(env, action):
    result = env.step(action)
    return env.reset() if result[2] else result


def step_batch(env, action):
    return env.step(np.full(8, action))[:3]


ADAPTERS = {
    "parallel": (ers_env.parallel_env, step_parallel),
    "aec": (ers_env.env, step_aec),
    "gymnasium": (
        lambda: gymnasium.make("ERS-v0", opponents=make_opponent_pool(), players=3),
        step_gymnasium,
    ),
    "vector": (
        lambda: gymnasium.make_vec("ERS-v0", 8, opponents=make_opponent_pool(), players=3),
        step_batch,
    ),
    "sb3": (
        lambda: ers_agents.make_sb3_env(8, opponents=make_opponent_pool(), players=3),
        step_batch,
    ),
}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_mid_game_copy_continues_identically(adapter, clone):
    make_env, step_env = ADAPTERS[adapter]
    env = make_env()
    env.reset()
    for action in ACTIONS[:23]:
        step_env(env, action)
    env_copy = clone(env)
    for action in ACTIONS[23:400]:
        np.testing.assert_equal(step_env(env, action), step_env(env_copy, action))


def test_copies_of_unseeded_env_play_different_games():
    env = ers_env.parallel_env()
    env_copy = pickle.loads(pickle.dumps(env))
    env.reset(), env_copy.reset()
    assert (env.tables.games["face"] != env_copy.tables.games["face"]).any()


def test_snapshot_restores_alive_mask():
    tables = ers_env.Tables(4, max_cycles=1)
    tables.reset(SEED)
    snapshot = tables.snapshot()
    tables.step(np.zeros((4, 2), int))
    assert not tables.alive().any()
    tables.restore(snapshot)
    assert tables.alive().all()


def test_snapshot_restores_games_and_opponent_memory():
    def collect_observations(tables):
        return [tables.step(np.full(8, action)).observations.tolist() for action in ACTIONS[:200]]

    tables, other = (SeatedTables(8, opponents=make_opponent_pool(), players=3) for _ in range(2))
    tables.reset(SEED)
    collect_observations(tables)
    snapshot, expected = tables.snapshot(), collect_observations(tables)
    for batch in (tables, tables, other):
        batch.set_opponents("never")
        batch.restore(snapshot)
        assert collect_observations(batch) == expected
    tables.restore(snapshot)
    for memory in tables.policies.memories.values():
        memory.rows[:] = 0
    assert collect_observations(tables) != expected
    with pytest.raises(ers_env.InputError, match="same size, rules and observation"):
        SeatedTables(8, opponents=make_opponent_pool(), players=3, burn=1).restore(snapshot)
