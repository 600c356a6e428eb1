from examples_run import assert_example_learns
from tianshou.env import PettingZooEnv

import ers_env


def test_example_learns():
    assert_example_learns("tianshou_dqn.py")


def test_game_continues_after_seat_elimination():
    env = PettingZooEnv(ers_env.env(players=4, slap_in="never"))
    observation, _ = env.reset(seed=0)
    terminated, has_elimination = False, False
    while not terminated:
        has_elimination |= bool(env.env.parallel.tables.scene().out)
        observation, _, terminated, _, _ = env.step(int(observation["agent_id"] == "player_0"))
    assert has_elimination
    assert env.env.parallel.tables.scene().winner is not None
