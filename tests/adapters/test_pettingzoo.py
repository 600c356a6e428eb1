"""Conformance to the PettingZoo API and the requirements of tools built on it."""

import warnings

import numpy as np
import pettingzoo
import pytest
from pettingzoo import test as pettingzoo_test

import ers_env
from ers_env.batch.infos import INFO_KEYS


@pytest.fixture(autouse=True)
def raise_on_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


@pytest.mark.parametrize("players", [2, 5])
@pytest.mark.parametrize("preset", ers_env.PRESETS)
def test_environments_pass_pettingzoo_suites(preset, players):
    options = {"rules": preset, "players": players}
    pettingzoo_test.parallel_api_test(ers_env.parallel_env(**options), num_cycles=300)
    pettingzoo_test.api_test(ers_env.env(**options), num_cycles=300)
    pettingzoo_test.parallel_seed_test(lambda: ers_env.parallel_env(**options))
    pettingzoo_test.seed_test(lambda: ers_env.env(**options))
    pettingzoo_test.state_test(ers_env.env(**options), ers_env.parallel_env(**options))


def test_environments_pass_pettingzoo_max_cycles_test():
    pettingzoo_test.max_cycles_test(ers_env)


@pytest.mark.skipif(not hasattr(pettingzoo, "make"), reason="the registry requires 1.27")
def test_pettingzoo_registry_creates_environments():
    assert pettingzoo.make("parallel", "ers-v0", players=3, max_cycles=9).max_cycles == 9
    assert isinstance(pettingzoo.make("aec", "ers-v0"), pettingzoo.AECEnv)


def test_agents_persist_until_game_end_with_bool_flags_and_flat_infos():
    env = ers_env.parallel_env(players=4, slap_in="never", reward="win")
    _, infos = env.reset(seed=0, options={"another tool's key": 1})
    out_count, actions = 0, dict.fromkeys(env.agents, 0) | {"player_0": 1}
    while env.agents:
        assert env.agents == list(infos) == env.possible_agents
        for info in infos.values():
            assert tuple(info) == INFO_KEYS == ("cards", "out", "won", "took", "burned", "slap_ms")
            assert {type(value) for value in info.values()} <= {int, float}
            out_count += info["out"]
            info["written by RLlib"] = None
        observations, rewards, terminations, truncations, infos = env.step(actions)
        assert {type(flag) for flag in (*terminations.values(), *truncations.values())} == {bool}
        assert {type(reward) for reward in rewards.values()} == {float}
        assert len(set(terminations.values())) == len(set(truncations.values())) == 1
        assert all(
            env.observation_space(name).contains(observation)
            for name, observation in observations.items()
        )
        assert env.state_space.contains(env.state())
    assert out_count
    assert all(terminations.values())


@pytest.mark.parametrize("make_env", [ers_env.parallel_env, ers_env.env])
def test_space_accessors_return_identical_objects(make_env):
    env = make_env()
    assert env.observation_space("player_1") is env.observation_space("player_1")
    assert env.action_space("player_0") is env.action_space("player_0")
    assert env.observation_space("player_0").dtype == np.float32


def test_assigned_max_cycles_truncates_unless_last_tick_wins():
    for max_cycles, expects_win in ((3, False), (4, True)):
        env = ers_env.parallel_env()
        env.max_cycles = max_cycles
        env.reset(options={"stacks": ["A 3 4", "2"]})
        for _ in range(max_cycles):
            _, _, terminated, truncated, _ = env.step(dict.fromkeys(env.agents, 0))
        assert (terminated["player_0"], truncated["player_0"], env.agents) == (
            expects_win,
            not expects_win,
            [],
        )


def test_observations_are_not_overwritten_by_later_steps():
    env = ers_env.parallel_env()
    env.reset(seed=0)
    observation = env.step(dict.fromkeys(env.agents, 0))[0]["player_0"]
    before = observation.copy()
    env.step(dict.fromkeys(env.agents, 1))
    assert (observation == before).all()


def test_aec_rewards_reach_each_agent_once():
    env, totals = ers_env.env(players=3), {}
    env.reset(seed=0)
    for turn_index, agent in enumerate(env.agent_iter()):
        _, reward, terminated, _, info = env.last()
        totals[agent] = totals.get(agent, 0) + reward + (-info["won"] if terminated else 0)
        env.step(None if terminated else int(turn_index % 7 == 0))
    assert sorted(totals.values()) == pytest.approx([-18 / 52, -17 / 52, -17 / 52], abs=1e-5)


def test_ansi_render_describes_slap_and_table():
    env = ers_env.parallel_env(render_mode="ansi", reflex_ms={"mean": 400, "sd": 0})
    env.reset(options={"stacks": ["7H 2 3", "7d 10"]})
    for slap in (0, 0, 0, 1):
        env.step({"player_0": 0, "player_1": slap})
    assert env.render().splitlines() == [
        "player_1 reflex slaps at 400 ms",
        "player_1 takes 2 cards with a slap: double and top bottom",
        "tick 4: player_0 to flip",
        "  pile: empty | player_0 2, player_1 3",
    ]
