# RecurrentPPO on the standard game. zoo/glimpse's config has a task that needs the memory.
algorithm: recurrent_ppo
steps: 2_500_000
network: {lstm: 32}
ppo:
  n_steps: 16
  seeing: [0.2, 0]          # These patterns are easy to detect, and the step budget is small.
