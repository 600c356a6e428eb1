# One set of weights for 2 to 8 seats, and for quick or slow hands.
steps: 120_000_000
mix:                        # An entry that is repeated is drawn more often.
  - {players: 2}
  - {players: 3}
  - {players: 3}
  - {players: 3}
  - {players: 3}
  - {players: 3, reflex_ms: [{mean: 500, sd: 100}, {mean: 450, sd: 100}, {mean: 400, sd: 100}]}
  - {players: 4}
  - {players: 4}
  - {players: 5}
  - {players: 6}
  - {players: 8}
opponents: {odds: 10, reflex: 1}
network: {hidden: [96, 48]}
batch_size: 8192
learning_rate: [4e-3, 0]
gamma: 0.98
ppo: {n_steps: 64, entropy: [0.03, 0.002], seeing: 0, routine_share: 1}
validation_games: 2200
