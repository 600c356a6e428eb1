"""Experiments that span several runs or matches, and the processes that execute them."""
