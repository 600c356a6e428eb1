"""Training config: the schema, file loading and `--set` overrides."""
