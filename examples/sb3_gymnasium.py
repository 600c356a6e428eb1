"""Plain Stable-Baselines3 on `gymnasium.make`."""

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import ers_agents

# Hints make the task small enough to learn in a minute. `ers train` does not use them.
OPTIONS = {"rules": "reflex", "observation": {"hints": True}}

venv = DummyVecEnv([lambda: gymnasium.make("ers_env:ERS-v0", opponents="reflex", **OPTIONS)] * 16)
model = PPO("MlpPolicy", venv, n_steps=128, batch_size=512, learning_rate=3e-3, gamma=0.8, seed=0)
policy = ers_agents.ObservationPolicy(
    lambda observations: model.predict(observations, deterministic=True)[0],
    venv.get_attr("observation_spec")[0],
    name="PPO",
)

print("before:", ers_agents.evaluate(policy, "reflex", 1000, rules="reflex"))
model.learn(100_000)
print("after:", ers_agents.evaluate(policy, "reflex", 1000, rules="reflex"))
