"""RoI Align, on one map and across a feature pyramid."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import regions, sharding
from jax_roipool._core.arguments import ArrayInput, Implementation, Layout
from jax_roipool._ops.align.primitives import align_p
from jax_roipool._ops.boxes.geometry import area

_MAX_LEVELS = 32
_MAX_SAMPLING_RATIO = 1024


class _Settings(NamedTuple):
    output_size: tuple[int, int]
    scales: tuple[float, ...]
    sampling_ratio: int
    aligned: bool
    channels_last: bool
    implementation: Implementation


def roi_align(
    features: ArrayInput,
    boxes: ArrayInput,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    sampling_ratio: int = 0,
    aligned: bool = True,
    valid: ArrayInput | None = None,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """Divides each box into a grid of bins and averages bilinear samples in each bin.

    Equals torchvision's `roi_align` within rounding; its default is `aligned=False`. The result is
    linear in the features, and derivatives of every mode and order work. Boxes get none.

    Args:
      features: `[*B, H, W, C]` with boxes per image, or `[*B, N, H, W, C]` with indexed boxes.
        float32, float64, bfloat16 or float16.
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)` in image pixels, or `[*B, R, 5]` with the image
        index first. A row whose index is out of range is padding.
      output_size: the number of bins, an int or `(ph, pw)`.
      spatial_scale: feature cells per image pixel, such as `1 / 16`.
      sampling_ratio: samples for each bin and axis. If it is not positive, about one for each cell.
      aligned: whether cell `i` is centred on `i + 0.5`, and not on `i`.
      valid: `[*B, R]` booleans; false marks padding.
      layout: `"NCHW"` if features end in `C, H, W`; the result then ends in `C, ph, pw`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type. Padding gives 0, and a box with a NaN or infinite
      corner or extent gives NaN.

    Example:
      >>> features = jnp.arange(16.0).reshape(4, 4, 1)
      >>> roi_align(features, [[0, 0, 4, 4]], 2)[0, :, :, 0].tolist()
      [[2.5, 4.5], [10.5, 12.5]]
    """
    return multilevel_roi_align(
        [features],
        boxes,
        output_size,
        [check.positive("spatial_scale", spatial_scale)],
        sampling_ratio=sampling_ratio,
        aligned=aligned,
        valid=valid,
        layout=layout,
        implementation=implementation,
    )


def multilevel_roi_align(
    features: Sequence[ArrayInput],
    boxes: ArrayInput,
    output_size: int | Sequence[int],
    spatial_scales: Sequence[float],
    *,
    levels: ArrayInput | None = None,
    sampling_ratio: int = 0,
    aligned: bool = True,
    valid: ArrayInput | None = None,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """`roi_align` across a feature pyramid: each box is sampled from one level.

    This is torchvision's `MultiScaleRoIAlign` (with `aligned=False`) and detectron2's `ROIPooler`.
    No level is padded, concatenated or copied. The other arguments are `roi_align`'s.

    Args:
      features: a list or tuple of up to 32 maps, finest first, which differ only in `H` and `W`.
      spatial_scales: each map's cells per image pixel.
      levels: `[*B, R]`, each box's index into `features`; one out of range marks padding. By
        default, `assign_levels(boxes, spatial_scales)`.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type.

    Example:
      >>> maps = [jnp.full((64, 64, 1), 1.0), jnp.full((32, 32, 1), 2.0)]
      >>> boxes = [[0, 0, 64, 64], [0, 0, 128, 128]]
      >>> multilevel_roi_align(maps, boxes, 1, [1 / 4, 1 / 8]).ravel().tolist()
      [1.0, 2.0]
    """
    ratio = check.integer("sampling_ratio", sampling_ratio, -check.MAX_INDEX, _MAX_SAMPLING_RATIO)
    settings = _Settings(
        regions.output_size(output_size),
        check.several("spatial_scales", spatial_scales, check.positive),
        max(ratio, 0),
        check.flag("aligned", aligned),
        check.is_channels_last(layout),
        check.implementation(implementation),
    )
    maps = _checked_maps(features, len(settings.scales))
    boxes = regions.checked_boxes(boxes, maps[0].ndim)
    grids = [regions.check_features("features", x, boxes, settings.channels_last) for x in maps]
    if len({(grid.items, grid.channels) for grid in grids}) > 1:
        raise ValueError(
            "features must have the same images and channels on every level, but got shapes "
            f"{[x.shape for x in maps]}."
        )
    if levels is not None:
        levels = check.real_array("levels", levels)
        check.check_shape("levels", levels, boxes.shape[:-1], "one entry for each box")
    pooled: jax.Array = _align(
        settings, maps, boxes, levels, check.valid_mask(valid, boxes.shape[:-1])
    )
    return pooled


def assign_levels(
    boxes: ArrayInput,
    spatial_scales: Sequence[float],
    *,
    canonical_size: float = 224,
    canonical_scale: float = 1 / 16,
) -> jax.Array:
    """The pyramid level for each box, by the rule of the FPN paper, torchvision and detectron2.

    A box with the area of a `canonical_size` square goes to the level of `canonical_scale`, and
    each doubling of its sides moves it one level on.

    Args:
      boxes: `[*B, R, 4]`, or `[*B, R, 5]` with the image index first.
      spatial_scales: the levels' scales, finest first, each half of the one before.
      canonical_size: in image pixels.
      canonical_scale: in cells per image pixel.

    Returns:
      `[*B, R]` int32 indices into `spatial_scales`; 0 where the area is negative or NaN.

    Example:
      >>> assign_levels([[0, 0, 50, 50], [0, 0, 224, 224]], [1 / 4, 1 / 8, 1 / 16, 1 / 32]).tolist()
      [0, 2]
    """
    scales = check.several("spatial_scales", spatial_scales, check.positive)
    size = check.positive("canonical_size", canonical_size)
    canonical_level = -math.log2(check.positive("canonical_scale", canonical_scale))
    corners = lax.stop_gradient(regions.checked_boxes(boxes)[..., -4:])
    level = jnp.floor(jnp.log2(jnp.sqrt(area(corners)) / size) + canonical_level + 1e-6)
    index = jnp.clip(level + round(math.log2(scales[0])), 0, len(scales) - 1)
    return jnp.where(jnp.isnan(index), 0, index).astype(jnp.int32)


def _checked_maps(features: Any, count: int) -> list[jax.Array]:
    if not isinstance(features, list | tuple):
        raise TypeError(
            f"features must be a list or tuple of maps, finest first, but got "
            f"{type(features).__name__}. For one map, use roi_align."
        )
    if len(features) != count:
        raise ValueError(
            f"spatial_scales must have one scale for each of the {len(features)} maps in features, "
            f"but has {count}."
        )
    check.check_limit("The number of maps in features", count, _MAX_LEVELS)
    maps = [check.float_array("features", level) for level in features]
    if len({level.dtype for level in maps}) > 1:
        raise TypeError(
            "features must have the same type on every level, but got "
            f"{[level.dtype.name for level in maps]}."
        )
    return maps


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _align(
    settings: _Settings,
    maps: Sequence[jax.Array],
    boxes: jax.Array,
    levels: jax.Array | None,
    valid: jax.Array | None,
) -> Any:
    corners, image = regions.corners_and_images(boxes, valid, maps[0].dtype)
    if levels is not None:
        level = regions.as_index(lax.stop_gradient(levels))
    else:
        level = assign_levels(boxes, settings.scales) if len(maps) > 1 else jnp.zeros_like(image)
    operands = [*(regions.with_image_axis(x, boxes) for x in maps), corners, image, level]
    return align_p.bind(*sharding.agree(operands, boxes.ndim - 2), **settings._asdict())[0]
