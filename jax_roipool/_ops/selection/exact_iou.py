"""The kernels' overlap test, bit for bit, on devices that divide and fuse their own way.

The kernels ask whether `shared / union`, correctly rounded, exceeds the threshold. A GPU's quotient
may be a unit off, which would keep other boxes. So this module never divides. It compares `shared`
with `threshold * union`, which settles all but the close calls, and decides those exactly in
integers.
"""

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
    return share_exceeds(shared, unfused(area_a) + unfused(area_b) - unfused(shared), threshold)


def share_exceeds(shared: jax.Array, whole: jax.Array, threshold: Any) -> jax.Array:
    """`shared / whole > threshold`, with the quotient correctly rounded."""
    # A threshold of 0 is met by any quotient that does not underflow.
    threshold = jnp.maximum(jnp.asarray(threshold, shared.dtype), np.finfo(shared.dtype).tiny)
    return (shared > 0) & _quotient_exceeds(shared, whole, threshold)


def _quotient_exceeds(top: jax.Array, bottom: jax.Array, bound: jax.Array) -> jax.Array:
    """Whether `top / bottom`, correctly rounded, is greater than `bound`.

    Write each float as an integer times a power of two: `top = t * 2^i`, `bottom = b * 2^j` and
    `bound = n * 2^k`. The quotient rounds to above `n` if it is past the halfway point `n + 1/2`,
    which is so if `t * 2^(i - j - k + 1) > b * (2n + 1)`. Both sides overflow the integers, but in
    a close call their difference is small, and so wraps around to its true value.
    """
    info = np.finfo(top.dtype)
    product = bound * bottom
    is_close = (abs(as_bits(top) - as_bits(product)) <= _CLOSE) & (product >= info.tiny)

    def split(value: jax.Array) -> tuple[jax.Array, jax.Array]:
        """An integer and a power of two."""
        bits, one = as_bits(value), 1 << info.nmant
        return bits & (one - 1) | one, (bits >> info.nmant) + (info.minexp - 1 - info.nmant)

    (t, t_power), (b, b_power), (n, n_power) = map(split, (top, bottom, bound))
    excess = (t << (t_power - b_power - n_power + 1)) - b * (2 * n + 1)
    return jnp.where(is_close & (product <= info.max), excess > 0, top > product)
