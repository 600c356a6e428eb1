# The strongest two-seat policy on the default observation.
steps: 300_000_000
opponents: {reflex: 5, odds: 2, last_attempt: 1, pile: 0.5, challenge: 0.5}
network: {hidden: [96, 48]}
batch_size: 8192
learning_rate: [4e-3, 0]
gamma: 0.98
ppo: {n_steps: 64, entropy: [0.03, 0.002], seeing: 0, routine_share: 1}
checkpoints: 10
validation_games: 2000
