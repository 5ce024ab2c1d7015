"""Rows of indices `[*B, N]` that have their -1 at the end."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Result
from jax_roipool._core.sharding import over_batch


class Sized(NamedTuple):
    """The settings of an operator whose result is `size` indices."""

    size: Any
    implementation: Implementation


def indices_result(size: Any) -> Result:
    return (size,), jnp.int32


def resized(indices: jax.Array, size: Any) -> jax.Array:
    """Cut short, or padded with -1."""
    padding = [(0, 0, 0)] * (indices.ndim - 1) + [(0, size - indices.shape[-1], 0)]
    return lax.pad(indices, jnp.int32(-1), padding)


def lengths(indices: jax.Array) -> jax.Array:
    """How many indices come before the first -1."""
    return (indices >= 0).sum(-1, jnp.int32)


def at(array: jax.Array, indices: jax.Array) -> jax.Array:
    """The entries of `array` at the indices. An index past the end gives -1."""
    return jnp.take_along_axis(array, indices, -1, mode="fill", fill_value=-1)


def places_of(like: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(jnp.int32, like.shape, like.ndim - 1)


def put(rows: jax.Array, slots: jax.Array, new: jax.Array) -> jax.Array:
    """Writes `new` into `rows` at `slots`. Slots past the end are dropped."""
    each = over_batch(lambda row, slots, new: row.at[slots].set(new, mode="drop"), rows.ndim - 1)
    return cast(jax.Array, each(rows, slots, new))


def marked(indices: jax.Array, count: Any) -> jax.Array:
    """`[*B, count]` booleans, true at the indices."""
    nothing = jnp.zeros((*indices.shape[:-1], count), bool)
    return put(nothing, jnp.where(indices < 0, count, indices), indices >= 0)


def append(rows: jax.Array, length: Any, new: jax.Array, chosen: jax.Array) -> jax.Array:
    slots = length + chosen.cumsum(-1, jnp.int32) - 1
    return put(rows, jnp.where(chosen, slots, rows.shape[-1]), new)


def sorted_by_group(
    order: jax.Array, groups: jax.Array, values: jax.Array
) -> tuple[jax.Array, ...]:
    """The groups and the values, sorted stably by group. Places where `order` is -1 stay last."""
    keys = jnp.where(order < 0, np.iinfo(np.int32).max, groups)
    return tuple(lax.sort((keys, values), is_stable=True))
