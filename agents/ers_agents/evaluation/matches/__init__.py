"""Playing a fixed list of games between policies."""
