"""Recording games as arrays."""
