"""Box arithmetic and anchors, in plain JAX."""
