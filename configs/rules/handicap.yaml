# Seat 0, which is the learner or the policy under evaluation, has the higher latency.
reflex_ms:
  - {mean: 500, sd: 100}
  - {mean: 450, sd: 100}
risk_ms:
  - {mean: 280, sd: 80}
  - {mean: 250, sd: 80}
