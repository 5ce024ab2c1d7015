"""The operators written in plain JAX operations, for devices without native kernels."""
