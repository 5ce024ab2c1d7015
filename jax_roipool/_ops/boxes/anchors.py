"""Anchors."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core import arguments as check


def grid_anchors(
    feature_size: int | Sequence[int],
    stride: float | Sequence[float],
    *,
    sizes: float | Sequence[float],
    ratios: float | Sequence[float] = (0.5, 1, 2),
    offset: float = 0.0,
) -> jax.Array:
    """The anchors of one feature map, as torchvision's `AnchorGenerator` makes them.

    Args:
      feature_size: the map's `(H, W)`.
      stride: image pixels per cell, one number or `(y, x)`. torchvision takes `image // grid`.
      sizes: the square roots of the anchors' areas.
      ratios: the anchors' heights over their widths.
      offset: where in a cell the anchors are centred, in strides.

    Returns:
      `[H, W, A, 4]` float32, with `A = len(ratios) * len(sizes)`, ratio-major.

    Example:
      >>> grid_anchors((1, 2), 16, sizes=[32], ratios=[1])[0, :, 0].tolist()
      [[-16.0, -16.0, 16.0, 16.0], [0.0, -16.0, 32.0, 16.0]]
    """
    height, width = check.pair("feature_size", feature_size, check.integer)
    stride_y, stride_x = check.pair("stride", stride, check.positive)
    offset = check.number("offset", offset)
    tallness = np.sqrt(np.array(check.several("ratios", ratios, check.positive), np.float32))
    lengths = np.array(check.several("sizes", sizes, check.positive), np.float32)
    w, h = np.outer(1 / tallness, lengths).ravel(), np.outer(tallness, lengths).ravel()
    around_origin = np.round(np.stack([-w, -h, w, h], axis=-1) / 2)
    y = (jnp.arange(height, dtype=jnp.float32)[:, None] + offset) * stride_y
    x = (jnp.arange(width, dtype=jnp.float32)[None, :] + offset) * stride_x
    return (
        jnp.stack(jnp.broadcast_arrays(x, y, x, y), axis=-1)[:, :, None] + around_origin[None, None]
    )
