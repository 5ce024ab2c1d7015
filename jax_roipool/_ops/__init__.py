"""A folder for each operator: `api.py`, `primitives.py`, and its plain-JAX version in `xla.py`."""
