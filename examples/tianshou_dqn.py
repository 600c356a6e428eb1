"""DQN in Tianshou, collecting straight from the Gymnasium environment."""

import gymnasium
import numpy as np
import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net

import ers_agents


def make_env():
    # Hints make the task small enough to learn in a minute. `ers train` does not use them.
    return gymnasium.make("ers_env:ERS-Reflex-v0", observation={"hints": True})


torch.manual_seed(0)
np.random.seed(0)  # Tianshou explores with NumPy's global generator.
env, envs = make_env(), DummyVectorEnv([make_env] * 16)
envs.seed(0)
net = Net(state_shape=env.observation_space.shape, action_shape=2, hidden_sizes=[64])
dqn = DQN(
    policy=DiscreteQLearningPolicy(model=net, action_space=env.action_space, eps_training=0.2),
    optim=AdamOptimizerFactory(lr=1e-3),
    gamma=0.5,
    target_update_freq=100,
)
policy = ers_agents.ObservationPolicy(
    lambda observations: net(observations)[0].argmax(-1), env.unwrapped.observation_spec, name="DQN"
)
collector = Collector(dqn, envs, VectorReplayBuffer(50_000, len(envs)), exploration_noise=True)

print("before:", ers_agents.evaluate(policy, "reflex", 1000, rules="reflex"))
dqn.run_training(
    OffPolicyTrainerParams(
        training_collector=collector,
        max_epochs=1,
        epoch_num_steps=60_000,
        collection_step_num_env_steps=160,
        update_step_num_gradient_steps_per_sample=0.05,
        batch_size=256,
        show_progress=False,
    )
)
print("after:", ers_agents.evaluate(policy, "reflex", 1000, rules="reflex"))
