"""Plain JAX, as a user would write it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.libraries.in_jax import with_gradients

VERSION = f"(jax {jax.__version__})"


def _bilinear(image: jax.Array, points: jax.Array) -> jax.Array:
    """`[H, W, C]` at `[..., 2]`, with zeros off the map."""
    x, y = points[..., 0] - 0.5, points[..., 1] - 0.5
    height, width, _ = image.shape
    total = 0
    for row in (jnp.floor(y), jnp.floor(y) + 1):
        for column in (jnp.floor(x), jnp.floor(x) + 1):
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            weight = (1 - abs(y - row)) * (1 - abs(x - column)) * is_inside
            cells = image.at[row.astype(int), column.astype(int)].get(mode="clip")
            total += weight[..., None] * cells
    return total


def _points(_: Any, features: jax.Array, points: jax.Array) -> jax.Array:
    return jax.vmap(_bilinear)(features, points)


def _attention(shape: Any, values: jax.Array, points: jax.Array, weights: jax.Array) -> jax.Array:
    for_each_head = jax.vmap(jax.vmap(_bilinear, (2, 1), 1))
    total, start = 0, 0
    for level, (height, width) in enumerate(shape.sizes):
        cells = values[:, start : start + height * width]
        maps = cells.reshape(len(values), height, width, *values.shape[2:])
        samples = for_each_head(maps, points[:, :, :, level] * jnp.array([width, height]))
        total += (samples * weights[:, :, :, level, :, None]).sum(-2)
        start += height * width
    return total


points = functools.partial(with_gradients, _points)
attention = functools.partial(with_gradients, _attention)
