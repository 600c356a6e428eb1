"""Watching a game, storing it as a replay, and playing live."""
