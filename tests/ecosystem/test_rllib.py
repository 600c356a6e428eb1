import runpy

import pytest

from helpers import ROOT


def test_runner_samples_complete_episodes_without_starting_ray():
    example = runpy.run_path(f"{ROOT}/examples/rllib_runner.py")  # Disables Ray's auto-connect.
    import ray

    episodes = example["MultiAgentEnvRunner"](example["config"]).sample(num_episodes=3)
    assert len(episodes) == 3
    for episode in episodes:
        returns = sorted(seat.get_return() for seat in episode.agent_episodes.values())
        assert episode.is_terminated
        assert returns == pytest.approx([-1 / 3, -1 / 3, 2 / 3], abs=0.02)
    assert not ray.is_initialized()
