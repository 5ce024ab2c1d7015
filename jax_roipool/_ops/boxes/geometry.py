"""The formulas that the box helpers share. Boxes are `(x1, y1, x2, y2)`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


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


def unless_zero(values: jax.Array, substitute: Any = 1) -> jax.Array:
    """Subnormal numbers count as zero, as their reciprocals overflow."""
    return jnp.where(abs(values) < np.finfo(values.dtype).tiny, substitute, values)


def unfused(product: jax.Array) -> jax.Array:
    """Changes no value or slope, but no compiler can merge a multiply and an add across it."""
    return jnp.where(product == 0, abs(product), product)


@jax.custom_jvp
def ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """`top / bottom`. JAX's own derivative squares the divisor, which underflows for tiny boxes."""
    return top / bottom


@ratio.defjvp
def _ratio_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    quotient = ratio(*primals)
    return quotient, (tangents[0] - quotient * tangents[1]) / primals[1]
