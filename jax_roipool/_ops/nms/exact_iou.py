"""The kernels' overlap test, bit for bit, on devices that divide and fuse their own way."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core.order import as_bits
from jax_roipool._ops.boxes.geometry import unfused

# Floats that are further apart than this many units compare alike, however they were rounded.
_CLOSE = 4


def iou_exceeds(
    shared: jax.Array, area_a: jax.Array, area_b: jax.Array, threshold: Any
) -> jax.Array:
    """`shared / (area_a + area_b - shared) > threshold`, with every operation correctly rounded."""
    union = unfused(area_a) + unfused(area_b) - unfused(shared)
    # A threshold of 0 is met by any quotient that does not underflow.
    threshold = jnp.maximum(jnp.asarray(threshold, shared.dtype), np.finfo(shared.dtype).tiny)
    return (shared > 0) & _quotient_exceeds(shared, union, threshold)


def _quotient_exceeds(top: jax.Array, bottom: jax.Array, bound: jax.Array) -> jax.Array:
    """The rounded quotient exceeds the bound if the exact one is past halfway to the next float."""
    info = np.finfo(top.dtype)
    product = bound * bottom
    is_close = (abs(as_bits(top) - as_bits(product)) <= _CLOSE) & (product >= info.tiny)

    def split(value: jax.Array) -> tuple[jax.Array, jax.Array]:
        """An integer and a power of two."""
        bits, one = as_bits(value), 1 << info.nmant
        return bits & (one - 1) | one, (bits >> info.nmant) + (info.minexp - 1 - info.nmant)

    (t, t_power), (b, b_power), (n, n_power) = map(split, (top, bottom, bound))
    # Both sides overflow, but in a close call their difference does not.
    excess = (t << (t_power - b_power - n_power + 1)) - b * (2 * n + 1)
    return jnp.where(is_close & (product <= info.max), excess > 0, top > product)
