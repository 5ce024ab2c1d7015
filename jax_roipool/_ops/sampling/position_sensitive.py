"""Position-sensitive pooling, as in R-FCN."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import cells, regions
from jax_roipool._core.arguments import ArrayInput, Implementation, Layout
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._ops.boxes.geometry import unfused
from jax_roipool._ops.sampling import calls
from jax_roipool._ops.sampling.align import checked_settings, sample_upright
from jax_roipool._ops.sampling.operands import Sampled, Settings
from jax_roipool._ops.sampling.primitives import make_sampler
from jax_roipool._ops.sampling.xla import Geometry, Loop, Reading, Tap, scaled, upright_samples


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
    `(c * ph + i) * pw + j`. Equals torchvision's within rounding. It has `roi_align`'s derivatives.

    Args:
      features: `[*B, H, W, C * ph * pw]` floats with boxes per image, or with an axis `N` before
        `H` with indexed boxes.
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)` in image pixels, or `[*B, R, 5]` with the image
        index first.
      output_size: the number of bins, an int or `(ph, pw)`.
      spatial_scale: feature cells per image pixel, such as `1 / 16`.
      sampling_ratio: samples for each bin and axis. If it is not positive, about one for each cell.
      valid: `[*B, R]` booleans; false marks padding.
      layout: `"NCHW"` if features end in `C, H, W`; the result then ends in `C, ph, pw`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type.

    Raises:
      ValueError: if the shapes do not fit together, the channels are no multiple of `ph * pw`, or a
        setting or a size is out of range.
      TypeError: if the features are not floats, or a setting is traced.

    Examples:
      >>> features = jnp.ones((4, 4, 1)) * jnp.arange(4.0).reshape(1, 1, 4)
      >>> ps_roi_align(features, [[0, 0, 4, 4]], 2)[0, :, :, 0].tolist()
      [[0.0, 1.0], [2.0, 3.0]]
    """
    scales = (check.positive("spatial_scale", spatial_scale),)
    settings = checked_settings(output_size, scales, sampling_ratio, layout, implementation)
    return _pool(_ps_align_p, features, boxes, valid, settings)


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

    The channels are those of `ps_roi_align`. Equals MXNet's `contrib.PSROIPooling` within rounding.
    It is linear in the features, with every derivative. Corners are rounded, so their slope is 0.

    Args:
      features: `[*B, H, W, C * ph * pw]` floats with boxes per image, or with an axis `N` before
        `H` with indexed boxes.
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)` in image pixels, or `[*B, R, 5]` with the image
        index first.
      output_size: the number of bins, an int or `(ph, pw)`.
      spatial_scale: feature cells per image pixel, such as `1 / 16`.
      valid: `[*B, R]` booleans; false marks padding.
      layout: `"NCHW"` if features end in `C, H, W`; the result then ends in `C, ph, pw`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type. A bin without cells gives 0.

    Raises:
      ValueError: if the shapes do not fit together, the channels are no multiple of `ph * pw`, or a
        setting or a size is out of range.
      TypeError: if the features are not floats, or a setting is traced.

    Examples:
      >>> features = jnp.arange(8.0).reshape(1, 4, 2)
      >>> ps_roi_pool(features, [[0, 0, 3, 0]], (1, 2))[0, :, :, 0].tolist()
      [[1.0, 6.0]]
    """
    scales = (check.positive("spatial_scale", spatial_scale),)
    settings = checked_settings(output_size, scales, 0, layout, implementation)
    return _pool(_ps_pool_p, features, boxes, valid, settings)


def _pool(
    sampler: NamedPrimitive[Sampled, Settings],
    features: Any,
    boxes: Any,
    valid: Any,
    settings: Settings,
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
    return sample_upright([features], boxes, None, valid, settings=settings, sampler=sampler)


def _divide_any_extent(extent: jax.Array, bins: int) -> jax.Array:
    """`extent / bins` for any float, where `roi_pool`'s integer division needs a whole number.

    XLA's quotient may be a unit off, which moves bin edges. The exact remainder corrects the
    quotient.
    """
    guess = unfused(extent / bins)
    mantissa = np.finfo(extent.dtype).nmant
    # Bins have at most 13 bits, so both products are exact.
    high = lax.reduce_precision(guess, np.finfo(extent.dtype).nexp, mantissa - 12)
    remainder = (extent - high * bins) - (guess - high) * bins
    return jnp.where(jnp.isfinite(remainder), guess + remainder / bins, guess)


def _whole_cells(reading: Reading, settings: Settings) -> Loop:
    """`ps_roi_pool`'s samples: each cell of a bin, with equal weights."""
    (grid, scale, boxes, in_use, _), output_size = reading, settings.output_size
    start = scaled(lax.round(boxes[..., :2]), scale)
    extent = scaled(lax.round(boxes[..., 2:]) + 1, scale) - start
    finite = jnp.isfinite(extent).all(-1)

    def bins_along(axis: int, bins: int, length: Any) -> tuple[jax.Array, jax.Array]:
        step = _divide_any_extent(jnp.maximum(extent[..., axis, None], 0.1), bins)
        edges = unfused(jnp.arange(bins + 1, dtype=step.dtype) * step) + start[..., axis, None]
        edges = jnp.where((in_use & finite)[..., None], jnp.clip(edges, 0, length), 0)
        first = jnp.floor(edges[..., :-1]).astype(jnp.int32)
        return first, jnp.ceil(edges[..., 1:]).astype(jnp.int32) - first

    top, height = map(cells.along_y, bins_along(1, output_size[0], grid.height))
    left, width = map(cells.along_x, bins_along(0, output_size[1], grid.width))

    def tap(first: jax.Array, count: jax.Array, step: jax.Array) -> list[Tap]:
        return [Tap(first + step, 1 / jnp.maximum(count, 1).astype(boxes.dtype), step < count)]

    return Loop(
        finite,
        height.max(initial=0),
        width.max(initial=0),
        lambda i, j: (tap(top, height, i), tap(left, width, j)),
    )


_ps_align_p = make_sampler(
    "ps_roi_align",
    Geometry(upright_samples, is_position_sensitive=True),
    forward=calls.reading_kernels("jax_roipool_ps_align_v1"),
    adjoint=calls.adjoint_kernels(
        "jax_roipool_ps_align_adjoint_v1", "jax_roipool_ps_align_adjoint_v2"
    ),
    slopes=(
        calls.reading_kernels("jax_roipool_ps_align_slope_v1"),
        calls.slope_adjoint_kernels("jax_roipool_ps_align_slope_adjoint_v1"),
    ),
)
_ps_pool_p = make_sampler(
    "ps_roi_pool",
    Geometry(_whole_cells, is_position_sensitive=True),
    forward=calls.reading_kernels("jax_roipool_ps_pool_v1"),
    adjoint=calls.adjoint_kernels(
        "jax_roipool_ps_pool_adjoint_v1", "jax_roipool_ps_pool_adjoint_v2"
    ),
    slopes=None,  # The corners are rounded.
)
