"""Times jax_roipool beside its peers. See docs/benchmarks.md."""
