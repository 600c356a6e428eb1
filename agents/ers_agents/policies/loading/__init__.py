"""Policy lookup by name, and policy file formats."""
