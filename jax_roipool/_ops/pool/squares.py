"""The maxima of bins, from the maxima of squares of cells.

Three tables hold, for each cell, the maximum of the square of 1, 2 or 4 cells a side that starts
there. A bin is covered with the largest squares that fit in it. The last square in each direction
overlaps its neighbour, which changes no maximum. A loop then reads four squares of every bin in a
step, so the bin with the most squares sets the time.

The argmax has three more tables, which hold the place of each square's first maximum. A bin's
argmax is the least such place among the squares whose maximum equals the bin's.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core.cells import as_table
from jax_roipool._core.sharding import over_batch

_LEVELS = 3
_READS = 4
_NOWHERE = np.iinfo(np.int32).max

# A table `[*B, levels, N, H, W, C]` -> one square's entry for each bin
_Read = Callable[[jax.Array], jax.Array]


class Bins(NamedTuple):
    """Each field is `[*B, R, ph, pw, 1]`. The sides are at least 1."""

    corner: jax.Array  # counted through all the images
    height: jax.Array
    width: jax.Array


def highest_keys(keys: jax.Array, bins: Bins) -> tuple[jax.Array, jax.Array]:
    """The maximum of integers `[*B, N, H, W, C]` in each bin, and the tables of squares."""
    levels = [keys]
    for level in range(_LEVELS - 1):
        levels.append(functools.reduce(jnp.maximum, _quarters(levels[-1], level)))
    tables = jnp.stack(levels, -5)
    lowest = jnp.full(
        (*bins.corner.shape[:-1], keys.shape[-1]), np.iinfo(keys.dtype).min, keys.dtype
    )
    return _fold(lambda best, read: jnp.maximum(best, read(tables)), lowest, bins, tables), tables


def first_places(highest: jax.Array, key_tables: jax.Array, bins: Bins) -> jax.Array:
    """The first cell of each bin that has the bin's highest key."""
    keys = jnp.unstack(key_tables, axis=-5)
    *_, height, width, _ = shape = keys[0].shape
    image, y, x = (lax.broadcasted_iota(jnp.int32, shape, len(shape) - i) for i in (4, 3, 2))
    levels = [(image * height + y) * width + x]
    for level in range(_LEVELS - 1):
        pairs = zip(_quarters(keys[level], level), _quarters(levels[-1], level), strict=True)
        places = (jnp.where(key == keys[level + 1], place, _NOWHERE) for key, place in pairs)
        levels.append(functools.reduce(jnp.minimum, places))
    tables = jnp.stack(levels, -5)

    def take(first: jax.Array, read: _Read) -> jax.Array:
        return jnp.minimum(first, jnp.where(read(key_tables) == highest, read(tables), _NOWHERE))

    nowhere = jnp.full_like(highest, _NOWHERE, jnp.int32)
    return _fold(take, nowhere, bins, tables)


def _quarters(maps: jax.Array, level: int) -> list[jax.Array]:
    """The four squares of this level that make up each square of the next level; 0 off the map."""

    def shifted(down: int, across: int) -> jax.Array:
        edges = [(0, 0, 0)] * (maps.ndim - 3) + [(-down, down, 0), (-across, across, 0), (0, 0, 0)]
        return lax.pad(maps, np.zeros((), maps.dtype), edges)

    return [shifted(down, across) for down in (0, 1 << level) for across in (0, 1 << level)]


def _fold(
    take: Callable[[jax.Array, _Read], jax.Array], start: jax.Array, bins: Bins, like: jax.Array
) -> jax.Array:
    """Calls `take(state, read)` for each square. A finished bin reads its last square again."""
    if 0 in like.shape or 0 in start.shape:
        return start
    level = jnp.minimum(31 - lax.clz(jnp.minimum(bins.height, bins.width)), _LEVELS - 1)
    side = 1 << level
    rows, columns = ((length + side - 1) >> level for length in (bins.height, bins.width))
    look_up = over_batch(lambda table, *where: table.at[where].get(mode="clip"), like.ndim - 5)

    def read_at(place: jax.Array, table: jax.Array) -> Any:
        return look_up(as_table(table), level[..., 0], place)

    def take_several(step: jax.Array, state: jax.Array) -> jax.Array:
        squares = jnp.minimum(step * _READS + jnp.arange(_READS, dtype="i4"), rows * columns - 1)
        y = jnp.minimum(squares // columns << level, bins.height - side)
        x = jnp.minimum(squares % columns << level, bins.width - side)
        # Without the barrier, XLA would work the places out again for each channel.
        places = lax.optimization_barrier(
            jnp.unstack(bins.corner + y * like.shape[-2] + x, axis=-1)
        )
        for place in places:
            state = take(state, functools.partial(read_at, place))
        return state

    steps = ((rows * columns).max() - 1) // _READS + 1
    last: jax.Array = lax.fori_loop(jnp.int32(0), steps, take_several, start)
    return last
