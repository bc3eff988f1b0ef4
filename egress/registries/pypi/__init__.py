"""Python's packages: pip, uv and Poetry."""
