import pytest
from examples_run import assert_example_learns
from torchrl.envs import PettingZooWrapper, check_env_specs

import ers_env


@pytest.mark.parametrize(
    "command", ["torchrl_ppo.py", "multi_agent_ppo.py", "multi_agent_ppo.py --independent"]
)
def test_self_play_beats_perfect_reflexes(command):
    assert_example_learns(*command.split(), min_win_percent=55)


def test_rollout_continues_after_seat_elimination():
    env = PettingZooWrapper(ers_env.parallel_env(players=4, slap_in="never"), seed=0)
    check_env_specs(env)
    infos = env.rollout(50_000)["next", "player", "info"]
    assert infos["out"][:-1].any()
    assert infos["won"][-1].sum() == 1
