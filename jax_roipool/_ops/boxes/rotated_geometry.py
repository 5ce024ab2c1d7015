"""The rotated IoU, by the kernels' method, and differentiable.

Work in the frame of the first box, where that box is upright and centred on the origin, and call
the second box the polygon. The usual way on is to clip the polygon, which needs lists of varying
length and tests of whether points are the same. Instead, press the polygon into the box: clamp the
x and y of every point of its outline. What lay outside is flattened onto the box's sides and has no
area, so the pressed outline encloses exactly the intersection. A pressed edge bends only where it
crosses the line of a side, which is at most four times. So the outline is always 4 x 5 points, and
the shoelace formula gives its area.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core.division import ratio
from jax_roipool._core.staging import standard_promotion
from jax_roipool._ops.boxes.geometry import unfused, unless_zero

_Pair: TypeAlias = tuple[jax.Array, jax.Array]  # for x and for y

_SIGNS = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]], np.int8)
# Each pair has 20 points, so a matrix is made a tile at a time.
_PAIRS_IN_A_STEP = 1 << 14


def turn(degrees: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The cosine and the sine, exact at every multiple of 90 degrees."""
    degrees = jnp.fmod(degrees, 360)
    quarters = jnp.round(degrees / 90)
    rest = (degrees - 90 * quarters) * (math.pi / 180)
    count = quarters.astype(np.int32)  # on a GPU, each remainder of floats is a long loop
    cos, sin, is_odd = jnp.cos(rest), jnp.sin(rest), count & 1 != 0
    sign = jnp.where(count & 2 != 0, -1, 1)
    return sign * jnp.where(is_odd, -sin, cos), sign * jnp.where(is_odd, cos, sin)


def _dot(a: Any, b: Any, c: Any, d: Any) -> jax.Array:
    """`a * b + c * d`, never fused into a multiply-add.

    XLA computes the value again for the gradient. Both copies must round alike, as at a bend the
    last bit decides.
    """
    return unfused(a * b) + unfused(c * d)


def corners(x: Any, y: Any, half_width: Any, half_height: Any, cos: Any, sin: Any) -> _Pair:
    """The x and the y of a rotated box's four corners, `[..., 4]` each."""
    across, down = half_width[..., None] * _SIGNS[0], half_height[..., None] * _SIGNS[1]
    x, y, cos, sin = (value[..., None] for value in (x, y, cos, sin))
    return x + _dot(across, cos, down, sin), y + _dot(down, cos, -across, sin)


def _crossings(start: jax.Array, step: jax.Array, limit: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The fractions of each edge at which it meets the lines at `-limit` and `limit`, rising.

    A line that the edge does not reach gives 0 if it lies behind, and 1 if it lies ahead.
    """

    def meeting(distance: jax.Array) -> jax.Array:
        is_ahead = jnp.sign(distance) == jnp.sign(step)
        on_edge = is_ahead & (abs(distance) < abs(step))
        part = ratio(jnp.where(on_edge, distance, 0), unless_zero(jnp.where(on_edge, step, 1)))
        return jnp.where(on_edge, part, is_ahead)

    low, high = meeting(-limit - start), meeting(limit - start)
    return jnp.minimum(low, high), jnp.maximum(low, high)


def _edges(corners: jax.Array) -> jax.Array:
    return jnp.roll(corners, -1, -1) - corners


def _bends(points: _Pair, limits: _Pair) -> jax.Array:
    """Five fractions of each edge: 0, and the four at which pressing may bend the edge.

    The four are the edge's crossings with the sides' lines, in rising order. The two crossings of
    each axis are in order already, so only the later entry and the earlier exit may have to change
    places.
    """
    (x_in, x_out), (y_in, y_out) = map(_crossings, points, map(_edges, points), limits)
    enters, leaves = jnp.maximum(x_in, y_in), jnp.minimum(x_out, y_out)
    middle = jnp.minimum(enters, leaves), jnp.maximum(enters, leaves)
    return jnp.stack([0 * x_in, jnp.minimum(x_in, y_in), *middle, jnp.maximum(x_out, y_out)], -1)


@jax.custom_jvp
def _pressed_area(points: _Pair, limits: _Pair) -> jax.Array:
    """The polygon's area after it is pressed into an upright box around the origin."""
    bends = _bends(points, limits)

    def pressed(corners: jax.Array, limit: jax.Array) -> jax.Array:
        outline = corners[..., None] + unfused(bends * _edges(corners)[..., None])
        return jnp.clip(lax.collapse(outline, -2), -limit, limit)

    x, y = map(pressed, points, limits)
    return (x * (jnp.roll(y, -1, -1) - jnp.roll(y, 1, -1))).sum(-1) / 2


@_pressed_area.defjvp
@standard_promotion()
def _pressed_area_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The area changes by what the moving edges sweep inside the box.

    The bends cut each edge into stretches that are wholly inside or outside. A stretch inside
    sweeps its length times the sideways speed of its middle. Differentiating the bends themselves
    would be wrong where two coincide.
    """
    area, starts = _pressed_area(*primals), _bends(*primals)
    ends = jnp.concatenate([starts[..., 1:], jnp.ones_like(starts[..., :1])], -1)

    def at_middles(corners: jax.Array) -> jax.Array:
        return corners[..., None] + (starts + ends) / 2 * _edges(corners)[..., None]

    def on_axis(corners: Any, limit: Any, moves: Any, widening: Any) -> tuple[jax.Array, ...]:
        place, growth = at_middles(corners), widening / unless_zero(limit)
        inside = (1 + jnp.sign(limit[..., None] - abs(place))) / 2  # half, if it lies on a side
        # To widen the box is to narrow the polygon, and then to stretch both.
        speed = at_middles(moves) - place * growth[..., None]
        return inside, (ends - starts) * _edges(corners)[..., None], speed, growth[..., 0]

    inside, run, speed, growth = zip(*map(on_axis, *primals, *tangents), strict=True)
    swept = (inside[0] * inside[1] * (speed[0] * run[1] - speed[1] * run[0])).sum((-2, -1))
    return area, swept + area * (growth[0] + growth[1])


class Rectangle(NamedTuple):
    x: jax.Array
    y: jax.Array
    half_width: jax.Array
    half_height: jax.Array
    degrees: jax.Array
    area: jax.Array

    @classmethod
    def of(cls, rows: jax.Array) -> "Rectangle":
        """A box without area, or not finite, becomes zeros."""
        area = rows[..., 2] * rows[..., 3]
        live = jnp.isfinite(rows).all(-1) & (rows[..., 2] > 0) & (area > 0) & jnp.isfinite(area)
        x, y, width, height, degrees = jnp.unstack(jnp.where(live[..., None], rows, 0), axis=-1)
        return cls(x, y, width / 2, height / 2, jnp.fmod(degrees, 360), unfused(width * height))


def paired_iou(first: jax.Array, second: jax.Array) -> jax.Array:
    a, b = Rectangle.of(first), Rectangle.of(second)
    is_near, centre = _centre_in_frame(a, b)
    cos, sin = turn(b.degrees - a.degrees)
    outline = corners(*centre, b.half_width, b.half_height, cos, sin)
    shared = _pressed_area(outline, (a.half_width[..., None], a.half_height[..., None]))
    # Rounding may take the shared area past either bound. It is clipped without a change of slope.
    shared += lax.stop_gradient(jnp.clip(shared, 0, jnp.minimum(a.area, b.area)) - shared)
    overlaps = is_near & _no_side_separates(a, b, centre, cos, sin) & (a.area > 0) & (b.area > 0)
    shared = jnp.where(overlaps, shared, 0)
    iou = ratio(shared, unless_zero(a.area + (b.area - shared)))
    return jnp.where(iou > 1, 1, jnp.where(iou > 0, iou, 0))


def _centre_in_frame(a: Rectangle, b: Rectangle) -> tuple[jax.Array, _Pair]:
    """Whether `b` is near `a`, and if so its centre in `a`'s frame. Far centres may overflow."""
    reach = a.half_width + a.half_height + b.half_width + b.half_height
    is_near = jnp.maximum(abs(b.x - a.x), abs(b.y - a.y)) < reach
    dx, dy = jnp.where(is_near, b.x - a.x, 0), jnp.where(is_near, b.y - a.y, 0)
    cos, sin = turn(a.degrees)
    return is_near, (_dot(dx, cos, -dy, sin), _dot(dx, sin, dy, cos))


def _no_side_separates(a: Rectangle, b: Rectangle, centre: _Pair, cos: Any, sin: Any) -> jax.Array:
    """Boxes that a side's line separates must share exactly nothing, and not a rounding error."""

    def meet(own: Rectangle, other: Rectangle, across: jax.Array, down: jax.Array) -> jax.Array:
        reach_across = other.half_width * abs(cos) + other.half_height * abs(sin)
        reach_down = other.half_width * abs(sin) + other.half_height * abs(cos)
        meets_across = abs(across) < own.half_width + reach_across
        return jnp.logical_and(meets_across, abs(down) < own.half_height + reach_down)

    u, v = centre
    return meet(a, b, u, v) & meet(b, a, u * cos - v * sin, u * sin + v * cos)


def all_pairs(a: jax.Array, b: jax.Array) -> jax.Array:
    """The table of `paired_iou` for each box of `a` with each box of `b`."""
    *batch, rows, _ = a.shape
    columns, axis = b.shape[-2], len(batch)
    empty = jnp.zeros((*batch, rows, columns), a.dtype)
    if 0 in empty.shape:
        return empty
    width = jax.core.min_dim(columns, _PAIRS_IN_A_STEP)
    height = jax.core.min_dim(rows, _PAIRS_IN_A_STEP // width if isinstance(width, int) else 1)
    down, across = (
        jnp.int32((n + side - 1) // side) for n, side in [(rows, height), (columns, width)]
    )

    def add_tile(step: jax.Array, table: jax.Array) -> jax.Array:
        # The slices move a last tile back, so that it overlaps its neighbour.
        top, left = step // across * height, step % across * width
        tile = paired_iou(
            lax.dynamic_slice_in_dim(a, top, height, axis)[..., None, :],
            lax.dynamic_slice_in_dim(b, left, width, axis)[..., None, :, :],
        )
        corner = [*[jnp.int32(0)] * axis, top, left]
        return lax.dynamic_update_slice(table, tile, corner)

    table: jax.Array = lax.fori_loop(jnp.int32(0), down * across, add_tile, empty)
    return table
