"""Max pooling in plain JAX: the bins' edges, and the gather and scatter at an argmax."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import cells
from jax_roipool._core.arguments import geometry_type
from jax_roipool._core.order import as_bits, bits_of_key, sort_key
from jax_roipool._core.regions import MAX_MAP_SIDE, Grid
from jax_roipool._ops.pool.operands import Pooling, Settings
from jax_roipool._ops.pool.squares import Bins, first_places, highest_keys


def divide_whole_extent(extent: jax.Array, bins: int) -> jax.Array:
    """`extent / bins`, correctly rounded, for whole extents from 1 to 2^26.

    XLA multiplies by the reciprocal of a constant, and accelerators only approximate a float32
    division. Either would move bin edges.
    """
    if extent.dtype == jnp.float64:
        divisor: jax.Array = lax.optimization_barrier(jnp.full_like(extent, bins))
        return extent / divisor
    # Long division to 29 bits or more; the last bit records whether anything was left over.
    whole = extent.astype(jnp.int32)
    shift, extra = lax.clz(whole) - 2, bins.bit_length() - 1
    high, rest = jnp.divmod(whole << shift, bins)
    low, rest = jnp.divmod(rest << extra, bins)
    quotient = ((high << extra) + low) | jnp.minimum(rest, 1)
    power_of_two = lax.bitcast_convert_type((127 - shift - extra) << 23, jnp.float32)
    return quotient.astype(jnp.float32) * power_of_two


def _bins(
    low: jax.Array, high: jax.Array, bins: int, length: Any, inclusive: bool
) -> tuple[jax.Array, jax.Array]:
    """The first cell and the number of cells of each bin along one axis."""
    first, last = (jnp.clip(lax.round(x), -MAX_MAP_SIDE, MAX_MAP_SIDE) for x in (low, high))
    extent = jnp.maximum(last - first + 1, 1) if inclusive else last - first
    step = divide_whole_extent(jnp.maximum(extent, 1), bins)
    edges = np.arange(bins + 1, dtype=low.dtype) * step[..., None]
    begin, end = (
        jnp.clip(first[..., None] + offset, 0, length).astype(jnp.int32)
        for offset in (jnp.floor(edges[..., :-1]), jnp.ceil(edges[..., 1:]))
    )
    return begin, jnp.where(extent[..., None] > 0, end - begin, 0)


def pool(operands: Pooling, settings: Settings) -> list[jax.Array]:
    """The maxima, and the wide argmax if the settings ask for any argmax."""
    features, boxes, image = operands
    output_size, inclusive = settings.output_size, settings.inclusive
    channels_last, with_argmax = settings.channels_last, settings.argmax_type is not None
    grid = Grid.of(features.shape, channels_last)
    maps = cells.from_layout(features, channels_last)
    corners = boxes * settings.scale
    in_use = (image >= 0) & (image < grid.items)
    finite = jnp.isfinite(corners).all(-1)
    x1, y1, x2, y2 = jnp.unstack(jnp.where(finite[..., None], corners, 0), axis=-1)
    top, height = map(cells.along_y, _bins(y1, y2, output_size[0], grid.height, inclusive))
    left, width = map(cells.along_x, _bins(x1, x2, output_size[1], grid.width, inclusive))
    is_pooled = cells.along_boxes(in_use & finite) & (height > 0) & (width > 0)
    corner = (cells.along_boxes(image) * grid.height + top) * grid.width + left
    bins = Bins(corner, *(jnp.where(is_pooled, side, 1) for side in (height, width)))
    fill = jnp.where(cells.along_boxes(in_use & ~finite), jnp.nan, 0).astype(maps.dtype)

    def at_places(places: jax.Array) -> list[jax.Array]:
        argmax = jnp.where(is_pooled, places, -1)
        return [_pick(cells.as_table(maps), argmax, fill), argmax][: 1 + with_argmax]

    if _are_few(image.shape[-1], output_size, grid):
        results = at_places(_places_cell_by_cell(maps, bins))
    else:
        keys = sort_key(maps)
        highest, key_tables = highest_keys(keys, bins)

        def by_argmax() -> list[jax.Array]:
            return at_places(first_places(highest, key_tables, bins))

        def by_keys() -> list[jax.Array]:
            bits = jnp.where(is_pooled, bits_of_key(highest), as_bits(fill))
            return [lax.bitcast_convert_type(bits, maps.dtype)]

        # A key determines its float, except for the sign of a zero and the bits of a NaN.
        keys_suffice = jnp.all(bits_of_key(keys) == as_bits(maps))
        results = by_argmax() if with_argmax else lax.cond(keys_suffice, by_keys, by_argmax)
    return [cells.to_layout(result, channels_last) for result in results]


def _are_few(boxes: Any, output_size: tuple[int, int], grid: Grid) -> bool:
    """Whether the boxes are too few to repay the tables of squares.py, which cover the whole map.

    The tables take about as long as reading 16 boxes that each cover an image.
    """
    if not all(isinstance(size, int) for size in (boxes, *grid[:3])):
        return False
    has_few_bins = 16 * boxes * math.prod(output_size) <= math.prod(grid[:3])
    return bool(has_few_bins and boxes <= 16 * grid.items)


def _places_cell_by_cell(maps: jax.Array, bins: Bins) -> jax.Array:
    """The first maximal cell of each bin, from a loop whose steps read a cell of every bin."""
    table, area = cells.as_table(as_bits(maps)), bins.height * bins.width

    def place(step: Any) -> jax.Array:
        # A bin that has run out of cells reads its last cell again.
        down, across = jnp.divmod(jnp.minimum(step, area - 1), bins.width)
        return jnp.add(bins.corner, down * maps.shape[-2] + across)

    def key(step: Any) -> jax.Array:
        # Without the barrier, XLA would work the places out again for each channel.
        bits = cells.look_up(table, lax.optimization_barrier(place(step)))
        return sort_key(lax.bitcast_convert_type(bits, maps.dtype))

    def look(step: jax.Array, best: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        (best_key, best_step), new_key = best, key(step)
        return jnp.maximum(new_key, best_key), jnp.where(new_key > best_key, step, best_step)

    first = key(0)
    start = first, jnp.zeros_like(first, jnp.int32)
    return place(lax.fori_loop(jnp.int32(1), area.max(initial=0), look, start)[1])


def _pick(table: jax.Array, argmax: jax.Array, fill: jax.Array) -> jax.Array:
    # Moved as bits, which XLA cannot flush to zero.
    found = (argmax >= 0) & (argmax < table.shape[-2])
    bits = jnp.where(found, cells.look_up(as_bits(table), argmax), as_bits(fill))
    return lax.bitcast_convert_type(bits, table.dtype)


def gather(features: jax.Array, argmax: jax.Array, channels_last: bool) -> jax.Array:
    table = cells.as_table(cells.from_layout(features, channels_last))
    picked = _pick(table, cells.from_layout(argmax, channels_last), jnp.zeros((), table.dtype))
    return cells.to_layout(picked, channels_last)


def adjoint(pooled: jax.Array, argmax: jax.Array, settings: Settings) -> jax.Array:
    channels_last = settings.channels_last
    grid = Grid.of(settings.map_shape, channels_last)
    sums = cells.add_at(
        cells.zero_table(pooled.shape[:-4], grid, geometry_type(pooled.dtype)),
        cells.from_layout(argmax, channels_last),
        cells.from_layout(pooled, channels_last).astype(geometry_type(pooled.dtype)),
    )
    return cells.table_to_map(sums.astype(pooled.dtype), grid, channels_last)
