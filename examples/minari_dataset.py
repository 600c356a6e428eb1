"""Recorded games as a Minari dataset. It needs `pip install "minari[create,hdf5]"`."""

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

import ers_agents


def iter_episodes(games):
    """Yield a buffer per game. A Minari episode has one more observation than actions."""
    for game_index, length in enumerate(games.mask.sum(axis=1)):
        is_last = np.arange(length) == length - 1
        yield EpisodeBuffer(
            observations=np.vstack(
                [games.observations[game_index, :length], games.last_observations[game_index]]
            ),
            actions=games.actions[game_index, :length],
            rewards=games.rewards[game_index, :length],
            terminations=is_last & games.terminated[game_index],
            truncations=is_last & games.truncated[game_index],
        )


env = gymnasium.make("ERS-Memory12-v0", opponents="odds")
batches = ers_agents.record_batches("expert", "odds", games=300, batch_size=100, rules="memory_12")
dataset = minari.create_dataset_from_buffers(
    "ers/memory-12/expert-v0",
    list(iter_episodes(next(batches))),
    env=env,
    algorithm_name="expert",
    description="The baseline expert against odds, with a deck of 12 cards.",
)
for games in batches:  # Only one batch is in memory at a time.
    dataset.update_dataset_from_buffer(list(iter_episodes(games)))
print(f"{dataset.total_episodes} games, {dataset.total_steps} steps")
