# Start from a trained policy, and fine-tune it for a larger burn penalty.
start_from: zoo/champion    # The network and the observation come from it.
burn: 4                     # Rule fields are also accepted outside `rules:`.
steps: 5_000_000
learning_rate: [2e-3, 0]
ppo:
  value_warmup: 0.1         # A policy file has no value network, so train a new one first.
