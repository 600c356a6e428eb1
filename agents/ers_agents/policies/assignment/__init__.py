"""Assigning policies to seats, and running them in compiled code."""
