# Learns to count cards from default observations alone. It needs torch.
steps: 24_000_000
max_cycles: 3000
mix: [{preset: standard}, {preset: standard}, {preset: memory}]
opponents: {expert: 3, counter_odds: 2, zoo/champion: 2, reflex: 1}
network: {module: mnemonist, hidden: [96, 48]}
tables: 256
batch_size: 2560
learning_rate: [6e-3, 0]
gamma: [0.9, 0.975]
ppo:
  n_steps: 256
  next_card: 1
  entropy: [0.02, 0.002]
  seeing: [0.3, 0]
  gae_lambda: 0.7
  routine_share: 1
checkpoints: 3
validation_games: 60
