# Train under house rules, with a higher slap latency than the opponents.
rules:
  preset: house
  reflex_ms: [{mean: 480, sd: 100}, {mean: 450, sd: 100}]
opponents: [reflex, odds]
steps: 8_000_000
