# Shared self-play: one network controls every seat, and trains against no scripted opponent.
learners: all
steps: 20_000_000           # Each seat's tick is a step.
opponents: [reflex, odds]   # Used only for evaluation, since the learner has every seat.
