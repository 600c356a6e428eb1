"""Stable-Baselines3 through SuperSuit: one network plays every seat."""

import supersuit
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed

import ers_agents
import ers_env

# Hints make the task small enough to learn in a minute. `ers train` does not use them.
env = ers_env.parallel_env("reflex", observation={"hints": True})
seat_envs = supersuit.pettingzoo_env_to_vec_env_v1(env)
venv = supersuit.concat_vec_envs_v1(seat_envs, 8, base_class="stable_baselines3")

set_random_seed(0)  # PPO(seed=...) calls a method that SuperSuit's wrapper lacks.
model = PPO("MlpPolicy", venv, n_steps=128, batch_size=512, learning_rate=3e-3, gamma=0.8)
policy = ers_agents.ObservationPolicy(
    lambda observations: model.predict(observations, deterministic=True)[0],
    env.observation_spec,
    name="PPO",
)

print("before:", ers_agents.evaluate(policy, "reflex", 1000, rules="reflex"))
model.learn(100_000)
print("after:", ers_agents.evaluate(policy, "reflex", 1000, rules="reflex"))
