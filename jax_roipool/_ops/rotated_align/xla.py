"""Turned samples, for the loop of RoI Align."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool._core import cells
from jax_roipool._core.regions import Grid
from jax_roipool._ops.align.xla import Axis, Loop, Tap, bilinear, scaled
from jax_roipool._ops.rotated_iou.xla import turn

_LONGEST_SIDE = 2**20


def turned_samples(
    grid: Grid,
    scale: float,
    boxes: jax.Array,
    in_use: jax.Array,
    *,
    output_size: tuple[int, int],
    sampling_ratio: int,
    **_: Any,
) -> Loop:
    numbers = scaled(boxes[..., :4], scale)
    finite = jnp.isfinite(numbers).all(-1) & jnp.isfinite(boxes[..., 4])
    x, y, width, height = (
        numbers[..., 0] - 0.5,
        numbers[..., 1] - 0.5,
        numbers[..., 2],
        numbers[..., 3],
    )
    live = in_use & finite & ((sampling_ratio > 0) | (jnp.maximum(width, height) <= _LONGEST_SIDE))
    cos, sin = turn(boxes[..., 4])

    def axis(extent: jax.Array, bins: int, by_x: jax.Array, by_y: jax.Array) -> Axis:
        """Of the box's own axis that points along `(by_x, by_y)`."""
        middle = (grid.width / 2 - x) * by_x + (grid.height / 2 - y) * by_y
        reach = (grid.width / 2 + 2) * abs(by_x) + (grid.height / 2 + 2) * abs(by_y)
        low, high = (middle - reach)[..., None], (middle + reach)[..., None]
        return Axis.of(-extent / 2, extent, live, bins, sampling_ratio, low, high)

    v, u = axis(height, output_size[0], sin, cos), axis(width, output_size[1], cos, -sin)
    x, y, cos, sin = map(cells.along_boxes, (x, y, cos, sin))

    def taps(i: jax.Array, j: jax.Array) -> tuple[list[Tap], list[Tap]]:
        (down, y_share), (across, x_share) = v.at(i, cells.along_y), u.at(j, cells.along_x)
        return (
            bilinear(down * cos - across * sin + y, y_share, grid.height),
            bilinear(down * sin + across * cos + x, x_share, grid.width),
        )

    rows, columns = (sampling_ratio or axis.samples.max(initial=0) for axis in (v, u))
    return Loop(finite, rows, columns, taps)
