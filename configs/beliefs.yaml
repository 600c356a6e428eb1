# PPO that observes the belief state, and whether the pile is slappable.
observation: {depth: 1, hints: true, beliefs: true}
network: {hidden: [64, 32]}
gamma: 0.96
ppo:
  entropy: [0.02, 0.005]
  seeing: [0.05, 0]         # With hints, this loss needs little weight.
