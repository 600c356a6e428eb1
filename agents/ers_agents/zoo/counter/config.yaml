# Uses recall, and is trained against the best scripted counter.
steps: 200_000_000
observation: {recall: true}
mix:
  - {}
  - {shuffle_slapped_pile: false}
  - {shuffle_slapped_pile: false}
  - {shuffle_slapped_pile: false}
  - {risk_slaps: false}     # A counter seldom needs its reflexes, and without this it loses them.
opponents: [counter_odds]
network: {hidden: [96, 48]}
batch_size: 8192
learning_rate: [4e-3, 0]
gamma: 0.995
ppo: {n_steps: 64, gae_lambda: 0.85, entropy: [0.03, 0.002], seeing: 0, routine_share: 1}
validation_games: 5000
