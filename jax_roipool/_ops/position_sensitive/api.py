"""Position-sensitive pooling, as in R-FCN."""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive

from jax_roipool._core import arguments as check
from jax_roipool._core import regions
from jax_roipool._core.arguments import ArrayInput, Implementation, Layout
from jax_roipool._ops.align.api import checked_settings, sample_upright
from jax_roipool._ops.align.primitives import Settings
from jax_roipool._ops.position_sensitive.primitives import ps_align_p, ps_pool_p


def ps_roi_align(
    features: ArrayInput,
    boxes: ArrayInput,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    sampling_ratio: int = 0,
    valid: ArrayInput | None = None,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """`roi_align` with `aligned=True`, in which each bin reads channels of its own.

    The features have `C * ph * pw` channels, and bin `(i, j)` of channel `c` reads channel
    `(c * ph + i) * pw + j`. Equals torchvision's within rounding. The arguments are `roi_align`'s.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type.

    Example:
      >>> features = jnp.ones((4, 4, 1)) * jnp.arange(4.0).reshape(1, 1, 4)
      >>> ps_roi_align(features, [[0, 0, 4, 4]], 2)[0, :, :, 0].tolist()
      [[0.0, 1.0], [2.0, 3.0]]
    """
    scales = (check.positive("spatial_scale", spatial_scale),)
    settings = checked_settings(output_size, scales, sampling_ratio, layout, implementation)
    return _pool(ps_align_p, features, boxes, valid, settings)


def ps_roi_pool(
    features: ArrayInput,
    boxes: ArrayInput,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    valid: ArrayInput | None = None,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """R-FCN's original pooler: each bin averages whole cells, in channels of its own.

    The channels are those of `ps_roi_align`, and the arguments `roi_pool`'s. Equals MXNet's
    `contrib.PSROIPooling` within rounding. It is linear in the features, with every derivative.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type. A bin without cells gives 0.

    Example:
      >>> features = jnp.arange(8.0).reshape(1, 4, 2)
      >>> ps_roi_pool(features, [[0, 0, 3, 0]], (1, 2))[0, :, :, 0].tolist()
      [[1.0, 6.0]]
    """
    scales = (check.positive("spatial_scale", spatial_scale),)
    settings = checked_settings(output_size, scales, 0, layout, implementation)
    return _pool(ps_pool_p, features, boxes, valid, settings)


def _pool(
    primitive: Primitive, features: Any, boxes: Any, valid: Any, settings: Settings
) -> jax.Array:
    features = check.float_array("features", features)
    boxes = regions.checked_boxes(boxes, features.ndim)
    grid = regions.check_features("features", features, boxes, settings.channels_last)
    bins = math.prod(settings.output_size)
    if grid.channels % bins != 0:
        raise ValueError(
            f"features must have C * ph * pw channels, a multiple of {bins}, but got "
            f"{grid.channels}: check output_size and layout."
        )
    check.check_limit("N*H*W*ph*pw of features", math.prod(grid[:3]) * bins, check.MAX_INDEX)
    valid = check.valid_mask(valid, boxes.shape[:-1])
    return sample_upright([features], boxes, None, valid, settings=settings, primitive=primitive)
