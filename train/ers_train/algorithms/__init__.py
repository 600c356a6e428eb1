"""PPO and DQN, with their networks, buffers and environment."""
