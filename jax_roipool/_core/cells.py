"""Feature maps as tables of cells, `[*B, N*H*W, C]`, and pooled results as `[*B, R, ph, pw, C]`."""

import math
from typing import Any, cast

import jax
import jax.numpy as jnp

from jax_roipool._core.arguments import Shape
from jax_roipool._core.regions import Grid
from jax_roipool._core.sharding import over_batch


def from_layout(array: jax.Array, channels_last: bool) -> jax.Array:
    return array if channels_last else jnp.moveaxis(array, -3, -1)


def to_layout(array: jax.Array, channels_last: bool) -> jax.Array:
    return array if channels_last else jnp.moveaxis(array, -1, -3)


def as_table(array: jax.Array) -> jax.Array:
    """Merges the three axes before the channels."""
    return array.reshape(*array.shape[:-4], math.prod(array.shape[-4:-1]), array.shape[-1])


def zero_table(batch: Shape, grid: Grid, dtype: Any) -> jax.Array:
    return jnp.zeros((*batch, math.prod(grid[:3]), grid.channels), dtype)


def table_to_map(table: jax.Array, grid: Grid, channels_last: bool) -> jax.Array:
    return to_layout(table.reshape(*table.shape[:-2], *grid), channels_last)


def look_up(table: jax.Array, positions: jax.Array) -> jax.Array:
    """`positions` is `[*B, R, ph, pw, C or 1]`. A position out of range gives any value."""
    shape = (*positions.shape[:-1], table.shape[-1])
    if 0 in table.shape or 0 in shape:
        return jnp.zeros(shape, table.dtype)
    return jnp.take_along_axis(table, as_table(positions), axis=-2, mode="clip").reshape(shape)


def add_at(table: jax.Array, positions: jax.Array, values: jax.Array) -> jax.Array:
    """The transpose of `look_up`. Positions out of range add nothing."""
    if 0 in table.shape or 0 in values.shape:
        return table

    def add_one(table: jax.Array, positions: jax.Array, values: jax.Array) -> jax.Array:
        whole_cells = positions.shape[-1] == 1
        where = positions[:, 0] if whole_cells else (positions, jnp.arange(table.shape[-1]))
        return table.at[where].add(values, mode="drop", wrap_negative_indices=False)

    add = over_batch(add_one, table.ndim - 2)
    return cast(jax.Array, add(table, as_table(positions), as_table(values)))


def along_y(per_bin: jax.Array) -> jax.Array:
    """`[*B, R, ph]`, ready to broadcast against `[*B, R, ph, pw, C]`."""
    return per_bin[..., :, None, None]


def along_x(per_bin: jax.Array) -> jax.Array:
    return per_bin[..., None, :, None]


def along_boxes(per_box: jax.Array) -> jax.Array:
    return per_box[..., None, None, None]
