"""Describing a policy's behaviour from its recorded games alone."""
