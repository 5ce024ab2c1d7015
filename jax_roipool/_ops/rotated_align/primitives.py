"""RoI Align's pair of primitives, for boxes of five numbers."""

from jax_roipool._ops.align.primitives import also_of_bytes, make_sampler, reading_kernels
from jax_roipool._ops.rotated_align.xla import turned_samples

rotated_align_p, _ = make_sampler(
    "rotated_align",
    turned_samples,
    kernels=also_of_bytes("rotated_align", reading_kernels("rotated_align_v1")),
)
