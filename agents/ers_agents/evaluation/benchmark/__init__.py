"""The benchmark: its suite, divisions, entries, scores and methods."""
