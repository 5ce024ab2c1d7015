"""The formulas that the box helpers share. Boxes are `(x1, y1, x2, y2)`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def sides(boxes: jax.Array) -> jax.Array:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: jax.Array) -> jax.Array:
    return boxes[..., :2] + 0.5 * sides(boxes)


def area(boxes: jax.Array, inclusive: bool = False) -> jax.Array:
    width, height = jnp.unstack(sides(boxes) + int(inclusive), axis=-1)
    return width * height


def intersection(a: jax.Array, b: jax.Array, inclusive: bool = False) -> jax.Array:
    def along(axis: int) -> jax.Array:
        low = jnp.maximum(a[..., axis], b[..., axis])
        return jnp.maximum(
            jnp.minimum(a[..., axis + 2], b[..., axis + 2]) - low + int(inclusive), 0
        )

    return along(0) * along(1)


def are_finite(*rows: jax.Array) -> jax.Array:
    return functools.reduce(jnp.logical_and, (jnp.isfinite(x).all(-1) for x in rows))


def differentiable_where(
    live: jax.Array, formula: Callable[..., jax.Array], *rows: jax.Array
) -> jax.Array:
    """`formula(*rows)`. Rows that are not live pass no gradient, even if their slope is NaN."""

    def cut_off(values: jax.Array) -> jax.Array:
        is_live = jnp.expand_dims(live, tuple(range(live.ndim, values.ndim)))
        return jnp.where(is_live, values, lax.stop_gradient(values))

    return cut_off(formula(*map(cut_off, rows)))


def unless_zero(values: jax.Array, substitute: Any = 1) -> jax.Array:
    """Subnormal numbers count as zero, as their reciprocals overflow."""
    return jnp.where(abs(values) < np.finfo(values.dtype).tiny, substitute, values)


def unfused(product: jax.Array) -> jax.Array:
    """Returns `product`, value and slope unchanged, but keeps it out of any fused multiply-add."""
    return jnp.where(product == 0, abs(product), product)
