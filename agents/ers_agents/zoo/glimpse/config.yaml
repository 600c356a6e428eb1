# An LSTM that sees only the top card, and has to remember the two beneath it.
algorithm: recurrent_ppo
steps: 20_000_000
rules: {preset: reflex, patterns: [double, sandwich, marriage]}
observation: {depth: 1}
# With dear burns and a quick opponent, a fresh policy stops slapping before it learns to compare.
mix: [{burn: 0}, {burn: 1}, {burn: 2}]
opponents: {never: 3, reflex: 1}
reward: cards
gamma: 0                    # A slap pays or costs at once.
network: {lstm: 64}
tables: 512
batch_size: 1024
learning_rate: [1e-2, 0]
ppo: {n_steps: 16, entropy: [0.1, 0.02], seeing: 0, routine_share: 1}
