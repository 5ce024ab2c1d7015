"""The operators, in families that share an engine. pyproject.toml says which may import which."""
