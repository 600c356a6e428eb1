# PPO with every setting at its default, as `ers train` runs it.
algorithm: ppo
