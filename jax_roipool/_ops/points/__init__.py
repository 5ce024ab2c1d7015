"""Weighted sums of bilinear reads at points: `sample_points` and the deformable operators."""
