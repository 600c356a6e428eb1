"""Adapters that expose batches with opponent policies through each RL library's interface."""
