# For the memory suite: ers benchmark --suite memory --train configs/memory/memoryless.yaml
algorithm: supervised
network: {module: memoryless}
teacher: expert
steps: 2_000_000
learning_rate: [6e-3, 0]
checkpoints: 1
validation_games: 20
