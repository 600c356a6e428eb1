"""Belief tracking from public events, and inference about the hidden cards."""
