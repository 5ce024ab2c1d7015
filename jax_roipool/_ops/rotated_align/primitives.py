"""RoI Align's pair of primitives, for boxes of five numbers."""

from jax_roipool._ops.align.primitives import make_sampler
from jax_roipool._ops.rotated_align.xla import turned_samples

rotated_align_p, _ = make_sampler("rotated_align", turned_samples)
