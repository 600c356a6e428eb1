algorithm: dqn
seed: 0
steps: 4096
rules:
  players: 2
  spectators: 0
  decks: auto
  jokers: 0
  patterns:
  - double
  - sandwich
  - top_bottom
  - marriage
  challenges: true
  ten_stops_challenge: false
  risk_slaps: true
  burn: 2
  burn_face_up: false
  false_slap: burns
  shuffle_slapped_pile: true
  shuffle_stack_after_slap: false
  lead_after_slap: left
  short_payer: passes
  slap_in: once
  last_chance_cards: 0
  reflex_ms:
    mean: 450.0
    sd: 100.0
  risk_ms:
    mean: 250.0
    sd: 80.0
  max_cycles: 50000
mix: []
reward: worth
card_worth:
  plain: 0.15
  jack: 5.0
  queen: 3.2
  king: 2.2
  ace: 1.8
reward_scale: 10.0
observation:
  depth: null
  hints: false
  recall: false
  comparisons: true
  seats: false
  beliefs: false
opponents:
  odds: 1.0
learners:
- 0
league: null
start_from: null
network:
  hidden:
  - 4
  lstm: null
tables: 32
batch_size: 256
learning_rate:
- 0.005
- 0.0
gamma:
- 0.93
- 0.93
dqn:
  buffer_size: 2048
  gradient_steps: 1
  target_every: 50000
  exploration:
  - 0.5
  - 0.02
checkpoints: 1
validation_games: 4
threads: 1
device: cpu
