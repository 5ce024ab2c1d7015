"""Max pooling as a loop over the cells of a bin, each step looking at one cell of every bin."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import cells
from jax_roipool._core.arguments import Shape, geometry_type
from jax_roipool._core.order import as_bits, sort_key
from jax_roipool._core.regions import MAX_MAP_SIDE, Grid


def divide_whole_extent(extent: jax.Array, bins: int) -> jax.Array:
    """`extent / bins`, correctly rounded, for whole extents from 1 to 2^26.

    XLA multiplies by the reciprocal of a constant, and accelerators only approximate a float32
    division. Either would move bin edges.
    """
    if extent.dtype == jnp.float64:
        divisor: jax.Array = lax.optimization_barrier(jnp.full_like(extent, bins))
        return extent / divisor
    # Long division to 29 bits or more; the last one records whether anything was left over.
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


def pool(
    features: jax.Array,
    boxes: jax.Array,
    image: jax.Array,
    *,
    output_size: tuple[int, int],
    scale: float,
    inclusive: bool,
    channels_last: bool,
) -> list[jax.Array]:
    grid = Grid.of(features.shape, channels_last)
    table = cells.as_table(cells.from_layout(features, channels_last))
    corners = boxes * scale
    in_use = (image >= 0) & (image < grid.items)
    finite = jnp.isfinite(corners).all(-1)
    x1, y1, x2, y2 = jnp.unstack(jnp.where(finite[..., None], corners, 0), axis=-1)
    top, height = map(cells.along_y, _bins(y1, y2, output_size[0], grid.height, inclusive))
    left, width = map(cells.along_x, _bins(x1, x2, output_size[1], grid.width, inclusive))
    area = jnp.where(cells.along_boxes(in_use & finite), height * width, 0)
    corner = (cells.along_boxes(image) * grid.height + top) * grid.width + left
    keys = sort_key(table)

    def position(step: jax.Array) -> jax.Array:
        # A bin that has run out of cells looks at its last one again.
        down, across = jnp.divmod(jnp.minimum(step, area - 1), jnp.maximum(width, 1))
        result: jax.Array = corner + down * grid.width + across
        return result

    def look(step: jax.Array, best: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        best_key, best_step = best
        key = cells.look_up(keys, position(step))
        return jnp.maximum(key, best_key), jnp.where(key > best_key, step, best_step)

    first = cells.look_up(keys, corner)
    start = first, jnp.zeros_like(first, jnp.int32)
    _, best_step = lax.fori_loop(jnp.int32(1), area.max(initial=0), look, start)
    argmax = jnp.where(area > 0, position(best_step), -1)
    fill = jnp.where(cells.along_boxes(in_use & ~finite), jnp.nan, 0).astype(table.dtype)
    results = _pick(table, argmax, fill), argmax
    return [cells.to_layout(result, channels_last) for result in results]


def _pick(table: jax.Array, argmax: jax.Array, fill: jax.Array) -> jax.Array:
    # Moved as bits, which XLA cannot flush to zero.
    found = (argmax >= 0) & (argmax < table.shape[-2])
    bits = jnp.where(found, cells.look_up(as_bits(table), argmax), as_bits(fill))
    return lax.bitcast_convert_type(bits, table.dtype)


def gather(
    features: jax.Array, argmax: jax.Array, *_: Any, channels_last: bool, **__: Any
) -> list[jax.Array]:
    table = cells.as_table(cells.from_layout(features, channels_last))
    picked = _pick(table, cells.from_layout(argmax, channels_last), jnp.zeros((), table.dtype))
    return [cells.to_layout(picked, channels_last)]


def adjoint(
    pooled: jax.Array, argmax: jax.Array, *_: Any, map_shape: Shape, channels_last: bool, **__: Any
) -> list[jax.Array]:
    grid = Grid.of(map_shape, channels_last)
    sums = cells.add_at(
        cells.zero_table(pooled.shape[:-4], grid, geometry_type(pooled.dtype)),
        cells.from_layout(argmax, channels_last),
        cells.from_layout(pooled, channels_last).astype(geometry_type(pooled.dtype)),
    )
    return [cells.table_to_map(sums.astype(pooled.dtype), grid, channels_last)]
