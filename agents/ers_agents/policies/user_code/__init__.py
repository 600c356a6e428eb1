"""Runs a custom Python file together with its sibling modules."""
