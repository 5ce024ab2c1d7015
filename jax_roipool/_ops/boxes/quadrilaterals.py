"""Between rotated boxes and four corners."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core.division import ratio
from jax_roipool._ops.boxes.geometry import unless_zero
from jax_roipool._ops.boxes.rotated_geometry import corners, turn

_PAIRS = list(itertools.combinations(range(4), 2))


def corners_of(boxes: jax.Array) -> jax.Array:
    """The corners `[..., 4, 2]` of boxes that are `(cx, cy, w, h, degrees)`."""
    x, y, width, height, degrees = jnp.unstack(boxes, axis=-1)
    return jnp.stack(corners(x, y, width / 2, height / 2, *turn(degrees)), axis=-1)


def upright_sides(boxes: jax.Array) -> jax.Array:
    """The width and height of the least upright box around a rotated one."""
    cos, sin = (x[..., None] for x in turn(boxes[..., 4]))
    sides = boxes[..., 2:4]

    def share(sides: jax.Array, factor: jax.Array) -> jax.Array:
        # A side that has no share is not read, as it may not be finite.
        return abs(jnp.where(factor == 0, 0, sides) * factor)

    return share(sides, cos) + share(sides[..., ::-1], sin)


def least_rectangle(points: jax.Array) -> jax.Array:
    """The rotated box of least area around `[..., 4, 2]` points, with degrees in (-45, 45].

    One of its sides lies along an edge of the points' convex hull (Freeman and Shapira 1975). Every
    such edge joins two of the points, so it is enough to try the six directions between them.
    """
    origin = points[..., 0, :]
    x, y = jnp.unstack(points - origin[..., None, :], axis=-1)
    run, rise = (jnp.stack([z[..., j] - z[..., i] for i, j in _PAIRS], -1) for z in (x, -y))
    slopes = _least_slope(run, rise)

    tried = _around(*lax.stop_gradient((x[..., None, :], y[..., None, :], slopes)))
    # In units of a power of two near the longest side, so that no area overflows or vanishes.
    longest = jnp.maximum(*tried[2:]).max(-1, keepdims=True)
    unit = unless_zero(lax.reduce_precision(longest / 2, np.finfo(longest.dtype).nexp, 0))
    areas = ratio(tried[2], unit) * ratio(tried[3], unit)
    best = lax.argmin(areas, slopes.ndim - 1, jnp.int32)
    slope = jnp.where(best[..., None] == np.arange(len(_PAIRS), dtype="i4"), slopes, 0).sum(-1)

    centre_x, centre_y, width, height = _around(x, y, slope)
    degrees = jnp.arctan(slope) * (180 / math.pi)
    lowest = np.nextafter(np.array(-45, degrees.dtype), np.array(0, degrees.dtype))
    degrees += lax.stop_gradient(jnp.clip(degrees, lowest, 45) - degrees)  # undoes a rounding
    return jnp.stack(
        [origin[..., 0] + centre_x, origin[..., 1] + centre_y, width, height, degrees], -1
    )


def _least_slope(run: jax.Array, rise: jax.Array) -> jax.Array:
    """The slope of a direction or of its perpendicular, whichever slope is in (-1, 1]."""
    is_steep = (abs(rise) > abs(run)) | (rise == -run)
    return ratio(jnp.where(is_steep, -run, rise), unless_zero(jnp.where(is_steep, rise, run)))


def _around(x: jax.Array, y: jax.Array, slope: jax.Array) -> tuple[jax.Array, ...]:
    """The centre and the sides of the box with this slope around the points of the last axis."""
    cos = 1 / jnp.sqrt(1 + slope * slope)
    sin = slope * cos
    u, v = x * cos[..., None] - y * sin[..., None], x * sin[..., None] + y * cos[..., None]
    width, height = (z.max(-1) - z.min(-1) for z in (u, v))
    middle_u, middle_v = u.min(-1) + width / 2, v.min(-1) + height / 2
    return middle_u * cos + middle_v * sin, middle_v * cos - middle_u * sin, width, height
