"""The game rules, implemented once as small Numba functions over a fixed-size record."""
