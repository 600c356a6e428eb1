"""Game logic: dealing, forking, ticks and rewards. The entry point is tick.py."""
