"""Policies: the base class, baselines, trained networks, SB3 zips and custom policies."""
