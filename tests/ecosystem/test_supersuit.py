import numpy as np
import pytest
import supersuit
from examples_run import assert_example_learns

import ers_env


@pytest.mark.parametrize("example", ["sb3_gymnasium.py", "sb3_supersuit.py"])
def test_example_learns(example):
    assert_example_learns(example)


def test_concatenated_copies_play_different_games():
    seats = supersuit.pettingzoo_env_to_vec_env_v1(ers_env.parallel_env())
    venv = supersuit.concat_vec_envs_v1(seats, 4, base_class="stable_baselines3")
    venv.reset()
    games = np.stack([venv.step(np.zeros(8, int))[0][::2] for _ in range(20)], axis=1)
    assert len({game.tobytes() for game in games}) == 4
