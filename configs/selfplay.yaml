# Self-play: a league of baselines and the learner's own frozen checkpoints.
steps: 40_000_000
opponents: {reflex: 2, odds: 1, last_attempt: 1}   # Run directories and zoo names work here too.
league:
  size: 6                   # Maximum number of checkpoints; the newest replaces the weakest.
  weight: 0.5               # Each checkpoint's sampling weight, relative to `opponents`.
checkpoints: 16             # Each checkpoint joins the league.
batch_size: 4096
gamma: 0.95
validation_games: 500
