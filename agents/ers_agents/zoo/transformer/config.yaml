# A general network that counts cards from plain observations, at any table. It needs torch.
steps: 85_000_000
observation: {seats: true}
network:
  module: transformer
  args: {width: 96, layers: 4, heads: 3, stride: 2, gated: true}
  hidden: [64, 32]
pretraining: {share: 0.89, tables: 768, batch_size: 6144, learning_rate: [7e-3, 0]}
teacher: zoo/master
supervised: {ticks: 768, imitation: 2, target: odds, own_games: [0, 0.2]}
max_cycles: 2000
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
  - {preset: memory}
  - {preset: house}
  - {preset: house}
  - {preset: house}
  - {preset: house}
  - {players: 3}
  - {players: 4}
  - {players: 4}
  - {players: 4}
  - {players: 5}
  - {players: 6}
  - {players: 6}
  - {preset: reflex, max_cycles: 128}
  - {preset: reflex, max_cycles: 128}
  - {preset: beggar, max_cycles: 64}
  - {preset: beginner, max_cycles: 256}
  - {preset: slapjack, max_cycles: 256}
  - {preset: paper, max_cycles: 256}
  - {preset: memory_12, max_cycles: 256}
  - {preset: memory_16, max_cycles: 256}
  - {preset: memory_26, max_cycles: 256}
  - {preset: memory_52, max_cycles: 256}
opponents: {expert: 8, counter_odds: 2, odds: 3, reflex: 2, last_attempt: 1, pile: 1}
tables: 192
batch_size: 4096
learning_rate: [1e-3, 0]
gamma: [0.95, 0.975]
ppo: {n_steps: 256, next_card: 1, entropy: [0.005, 0.001], seeing: [0.1, 0], value_warmup: 0.015}
checkpoints: 10
validation_games: 200
closing_games: 60
threads: 2
