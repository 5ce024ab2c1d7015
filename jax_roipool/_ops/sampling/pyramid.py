"""Feature pyramids: their checks, and the level that each box goes to."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import regions
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.regions import Grid
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import area


def assign_levels(
    boxes: ArrayInput,
    spatial_scales: Sequence[float],
    *,
    canonical_size: float = 224,
    canonical_scale: float = 1 / 16,
    rotated: bool = False,
) -> jax.Array:
    """The pyramid level for each box, by the rule of the FPN paper, torchvision and detectron2.

    A box with the area of a `canonical_size` square wants `canonical_scale`, and each doubling of
    its sides halves the scale that it wants. The box goes to the level whose `-log2(scale)` is
    nearest to `k`, the first of equals:
    `k = floor(log2(sqrt(area) / canonical_size) - log2(canonical_scale) + 1e-6)`.

    Args:
      boxes: `[*B, R, 4]`, or `[*B, R, 5]` with the image index first.
      spatial_scales: the levels' scales, in any order.
      canonical_size: in image pixels.
      canonical_scale: in cells per image pixel.
      rotated: whether the boxes are `[*B, R, 5]` as `(cx, cy, w, h, degrees)`. If false, five
        numbers are taken for an image index and corners.

    Returns:
      `[*B, R]` int32 indices into `spatial_scales`; 0 where the area is negative or NaN.

    Raises:
      ValueError: if the boxes have another shape, or a scale or `canonical_size` is not positive.

    Examples:
      >>> assign_levels([[0, 0, 50, 50], [0, 0, 224, 224]], [1 / 4, 1 / 8, 1 / 16, 1 / 32]).tolist()
      [0, 2]
    """
    rotated = check.flag("rotated", rotated)
    return _assign(
        check.upright_or_rotated("boxes", boxes, True) if rotated else regions.checked_boxes(boxes),
        rotated=rotated,
        scales=check.several("spatial_scales", spatial_scales, check.positive),
        size=check.positive("canonical_size", canonical_size),
        scale=check.positive("canonical_scale", canonical_scale),
    )


@staged
def _assign(
    boxes: jax.Array, *, rotated: bool, scales: tuple[float, ...], size: float, scale: float
) -> jax.Array:
    boxes = lax.stop_gradient(boxes)
    areas = boxes[..., 2] * boxes[..., 3] if rotated else area(boxes[..., -4:])
    has_level = areas >= 0
    sides = jnp.sqrt(jnp.where(has_level, areas, 0))
    wanted = jnp.floor(jnp.log2(sides / size) - math.log2(scale) + 1e-6)
    offered = -np.log2(scales).astype(boxes.dtype)
    distances = abs(jnp.clip(wanted, offered.min(), offered.max())[..., None] - offered)
    return jnp.where(has_level, distances.argmin(-1), 0).astype(jnp.int32)


def placed_on_levels(
    boxes: jax.Array, levels: jax.Array | None, upright: jax.Array, scales: Sequence[float]
) -> tuple[jax.Array, jax.Array]:
    """The boxes, and each box's level. Without `levels`, the area of `upright` sets the level."""
    if levels is not None:
        levels = lax.stop_gradient(levels)
        is_past = levels >= len(scales)
        return regions.spoilt_where(is_past, boxes), jnp.where(is_past, 0, regions.as_index(levels))
    if len(scales) == 1:
        return boxes, jnp.zeros_like(boxes[..., 0], jnp.int32)
    return boxes, assign_levels(upright, scales)


def checked_maps(features: Any, count: int, scales_name: str) -> list[jax.Array]:
    if not isinstance(features, list | tuple):
        raise TypeError(
            f"features must be a list or tuple of maps, but got {type(features).__name__}. "
            "For one map, use roi_align."
        )
    if len(features) != count:
        raise ValueError(
            f"{scales_name} must have one scale for each of the {len(features)} maps in features, "
            f"but has {count}."
        )
    check.check_limit("The number of maps in features", count, regions.MAX_LEVELS)
    maps = [check.float_array("features", level, or_bytes=True) for level in features]
    if len({level.dtype for level in maps}) > 1:
        raise TypeError(
            "features must have the same type on every level, but got "
            f"{[level.dtype.name for level in maps]}."
        )
    return maps


def checked_levels(
    levels: Any,
    grids: Sequence[Grid],
    scales: Sequence[float],
    boxes: jax.Array,
    channels_last: bool,
    scales_name: str,
) -> jax.Array | None:
    if len({(grid.items, grid.channels) for grid in grids}) > 1:
        shapes = [grid.shape(channels_last)[1:] for grid in grids]
        other, axis = ("NCHW", 0) if channels_last else ("NHWC", -1)
        fits_other = len({(x.items, s[axis]) for x, s in zip(grids, shapes, strict=True)}) == 1
        raise ValueError(
            "features must have the same images and channels on every level, but got "
            f"{[grid.items for grid in grids]} images of shapes {shapes}."
            + f" If they are {other}, pass layout='{other}'."
            * fits_other
        )
    if levels is None:
        _check_order(grids, scales, scales_name)
        return None
    array = check.real_array("levels", levels)
    check.check_shape("levels", array, boxes.shape[:-1], "one entry for each box")
    return array


def _check_order(grids: Sequence[Grid], scales: Sequence[float], scales_name: str) -> None:
    sizes = [(grid.height, grid.width) for grid in grids]
    known = [
        (scale, *size)
        for scale, size in zip(scales, sizes, strict=True)
        if all(isinstance(side, int) for side in size)
    ]
    for a, b in itertools.permutations(known, 2):
        if a[0] > b[0] and a[1] < b[1] and a[2] < b[2]:
            raise ValueError(
                f"{scales_name} must be larger for larger maps, but got {list(scales)} for maps "
                f"of {sizes} cells. Pass scales such as 1 / 16, not strides, and in the same order "
                "as the features."
            )
