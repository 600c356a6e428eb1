"""One training run: its plan, league, checkpoints and validation."""
