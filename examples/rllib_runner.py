"""RLlib's environment wrapper and runner, in this process, with no Ray cluster started.

To train, use the same `config`: `config.build_algo().train()`.
"""

import os

os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

import ers_env

register_env("ers", lambda options: ParallelPettingZooEnv(ers_env.parallel_env(**options)))
config = (
    PPOConfig()
    .environment("ers", env_config={"players": 3})
    .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    .env_runners(num_env_runners=0)
)

if __name__ == "__main__":
    for episode in MultiAgentEnvRunner(config).sample(num_episodes=3):
        returns = [round(seat.get_return(), 2) for seat in episode.agent_episodes.values()]
        print(f"{len(episode)} ticks, returns {returns}")
