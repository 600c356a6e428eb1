# The strongest network: zoo/master, given foresight and trained further.
start_from: zoo/master
observation: {foresight: true}
steps: 120_000_000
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
  - {preset: memory}
  - {preset: memory}
  - {preset: memory}
  - {preset: memory}
  - {preset: house}
  - {preset: beginner}
  - {preset: slapjack}
  - {preset: paper}
  - {preset: reflex}
  - {players: 4}
  - {reflex_ms: [{mean: 500, sd: 100}, {mean: 450, sd: 100}], risk_ms: [{mean: 280, sd: 80}, {mean: 250, sd: 80}]}
opponents: {zoo/master: 16, expert: 2, odds: 1, reflex: 1}
checkpoints: 5
network: {value_hidden: [128, 32]}
batch_size: 4096
learning_rate: [2.5e-3, 0]
gamma: [0.98, 0.99]
ppo: {n_steps: 64, epochs: 2, gae_lambda: 0.8, entropy: [0.02, 0.002], seeing: 0, routine_share: 0.5, value_warmup: 0.005}
validation_games: 320
