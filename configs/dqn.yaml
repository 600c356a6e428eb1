# DQN instead of PPO.
algorithm: dqn
steps: 5_000_000
learning_rate: [4e-3, 0]    # [start, end] is a linear schedule over the run.
gamma: 0.9
dqn:
  exploration: [0.2, 0.02]
  buffer_size: 200_000
  target_every: 30_000
