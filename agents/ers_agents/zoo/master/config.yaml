# One network on beliefs, for any preset and 2 to 8 seats.
steps: 300_000_000
observation: {depth: 1, hints: true, beliefs: true, comparisons: false}
max_cycles: 4000            # Some games of `house` would go on for ever, and crowd out the rest.
mix:                        # An entry that is repeated is drawn more often.
  - {preset: standard}
  - {preset: standard}
  - {preset: standard}
  - {preset: standard}
  - {preset: standard}
  - {preset: standard}
  - {preset: standard}
  - {preset: standard}
  - {preset: standard}
  - {preset: standard}
  - {preset: memory}
  - {preset: memory}
  - {preset: memory}
  - {preset: memory}
  - {preset: memory}
  - {preset: house}
  - {preset: beginner}
  - {preset: slapjack}
  - {preset: paper}
  - {preset: reflex}
  - {players: 3}
  - {players: 3}
  - {players: 4}
  - {players: 6}
  - {players: 8}
  - {reflex_ms: [{mean: 500, sd: 100}, {mean: 450, sd: 100}], risk_ms: [{mean: 280, sd: 80}, {mean: 250, sd: 80}]}
  - {reflex_ms: [{mean: 500, sd: 100}, {mean: 450, sd: 100}], risk_ms: [{mean: 280, sd: 80}, {mean: 250, sd: 80}]}
  - {reflex_ms: [{mean: 400, sd: 100}, {mean: 450, sd: 100}], risk_ms: [{mean: 220, sd: 80}, {mean: 250, sd: 80}]}
opponents: {expert: 6, counter_odds: 4, odds: 4, reflex: 12}
league: {size: 3, weight: 1.2}
checkpoints: 15
network: {hidden: [128, 64], value_hidden: [64, 32]}
batch_size: 4096
learning_rate: [3e-3, 0]
gamma: [0.96, 0.992]
ppo: {n_steps: 64, gae_lambda: 0.8, entropy: [0.02, 0.002], seeing: [0.02, 0], routine_share: 0.3}
validation_games: 280
