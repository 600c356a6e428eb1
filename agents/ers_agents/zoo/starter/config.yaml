# A short run on the default observation.
steps: 10_000_000
opponents: {reflex: 2, odds: 2, last_attempt: 2, pile: 1, challenge: 1}
ppo: {seeing: 0, routine_share: 1}
