"""ProbIoU (Llerena et al. 2021): how alike two rotated boxes are, each taken as a Gaussian.

For covariances that add up to `S / 12`, and centres `d` apart, the Bhattacharyya distance is
`3 d' inv(S) d + log(r) / 2`, with `r = det(S) / (4 w1 h1 w2 h2)`. Written out, the determinant is a
difference of nearly equal terms, and rounding then takes the distance of like boxes below 0. So
both parts are computed here as sums of terms that are not negative, and are exactly 0 for equal
boxes.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core.division import ratio
from jax_roipool._ops.boxes.geometry import unless_zero
from jax_roipool._ops.boxes.rotated_geometry import Rectangle, turn

# Lengths are in units of the pair's longest side, and are clipped to these limits so that nothing
# overflows.
_THINNEST, _FURTHEST = 1e-6, 1e3


def paired_probiou(first: jax.Array, second: jax.Array) -> jax.Array:
    # Without this barrier, or with the sides stacked below, XLA's GPU code has a copy of the whole
    # gradient for each column of the rows, and takes a minute to compile.
    a, b = lax.optimization_barrier((Rectangle.of(first), Rectangle.of(second)))
    halves = a.half_width, a.half_height, b.half_width, b.half_height
    longest = unless_zero(lax.stop_gradient(functools.reduce(jnp.maximum, halves)))
    w1, h1, w2, h2 = (jnp.maximum(ratio(half, longest), _THINNEST) for half in halves)
    dx, dy = (
        jnp.clip(ratio(d / 2, longest), -_FURTHEST, _FURTHEST) for d in (b.x - a.x, b.y - a.y)
    )

    cos, sin = turn(b.degrees - a.degrees)
    unlikeness = cos**2 * _unlikeness(w1, w2, h1, h2) + sin**2 * _unlikeness(w1, h2, h1, w2)
    determinant = 4 * w1 * h1 * w2 * h2 * (1 + unlikeness)
    apart = _adjugate_form(dx, dy, w1, h1, a.degrees) + _adjugate_form(dx, dy, w2, h2, b.degrees)
    distance = 3 * ratio(apart, determinant) + jnp.log1p(unlikeness) / 2

    # The root's slope is infinite at 0. And this form of `1 - root` keeps a far box's small value.
    square = -jnp.expm1(-distance)
    root = jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
    return jnp.where((a.area > 0) & (b.area > 0), ratio(jnp.exp(-distance), 1 + root), 0)


def _unlikeness(p: jax.Array, q: jax.Array, r: jax.Array, s: jax.Array) -> jax.Array:
    """`(p^2 + q^2) (r^2 + s^2) / (4 p q r s) - 1`."""
    first, second = (ratio((x - y) ** 2, 2 * x * y) for x, y in ((p, q), (r, s)))
    return first + second + first * second


def _adjugate_form(
    dx: jax.Array, dy: jax.Array, width: jax.Array, height: jax.Array, degrees: jax.Array
) -> jax.Array:
    """One box's share of `d' inv(S) d * det(S)`."""
    cos, sin = turn(degrees)
    return (height * (dx * cos - dy * sin)) ** 2 + (width * (dx * sin + dy * cos)) ** 2
