# A custom torch module, which also learns to predict the next card.
network:
  module: ../examples/my_net.py:Net   # The path is relative to this file.
steps: 3_000_000
ppo:
  next_card: 0.3            # The weight of the loss on the next card.
