import runpy

import minari

from helpers import ROOT


def test_stored_episode_replays_in_recovered_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    runpy.run_path(f"{ROOT}/examples/minari_dataset.py")
    dataset = minari.load_dataset("ers/memory-12/expert-v0")
    assert dataset.total_episodes == 300
    env, game = dataset.recover_environment(), dataset[0]
    assert (env.reset(seed=0)[0] == game.observations[0]).all()
    for tick, action in enumerate(game.actions):
        observation, reward, terminated, _, _ = env.step(action)
        assert (observation == game.observations[tick + 1]).all()
        assert (reward, terminated) == (game.rewards[tick], game.terminations[tick])
    assert terminated
