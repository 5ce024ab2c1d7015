"""Pasting masks into their images, in plain JAX."""
