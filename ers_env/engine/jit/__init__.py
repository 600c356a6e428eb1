"""JIT compilation, disk caching and record declarations for the engine."""
