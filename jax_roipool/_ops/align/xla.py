"""RoI Align as a loop over the samples of a bin, each step taking one sample of every bin."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import cells
from jax_roipool._core.arguments import Shape, geometry_type
from jax_roipool._core.regions import Grid, pooled_type


class _Axis(NamedTuple):
    """The samples of each bin along one axis, from the first that can be on the map."""

    first: jax.Array
    spacing: jax.Array
    samples: jax.Array
    share: jax.Array
    length: Any

    def taps(self, sample: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        """The cell on either side of a sample, and its weight."""
        t = self.first + sample * self.spacing
        counts = (sample < self.samples) & (t >= -1) & (t <= self.length)
        t = jnp.clip(jnp.where(counts, t, 0), 0, self.length - 1)
        cell, fraction = t.astype(jnp.int32), t - jnp.floor(t)
        share = jnp.where(counts, self.share, 0)
        return [(cell, (1 - fraction) * share), (cell + 1, fraction * share)]


def _axis(
    start: jax.Array, extent: jax.Array, live: jax.Array, bins: int, length: Any, ratio: int
) -> _Axis:
    start, extent, live = (x[..., None] for x in (start, extent, live))
    step = extent / bins
    edges = start + jnp.arange(bins, dtype=start.dtype) * step
    if ratio > 0:
        samples = jnp.full_like(step, ratio)
        spacing = step / samples
        skipped, count = jnp.zeros_like(edges), samples
    else:
        # XLA's division may be off by a bit, so the ceiling is checked by multiplying.
        samples = jnp.round(step)
        samples = jnp.maximum(jnp.where(samples * bins < extent, samples + 1, samples), 0)
        spacing = jnp.where(samples > 0, step / samples, 1)
        skipped = jnp.clip(jnp.floor((-1 - edges) / spacing) - 1, 0, samples)
        fitting = jnp.floor((length - jnp.maximum(edges, -1)) / spacing) + 4
        count = jnp.clip(fitting, 0, samples - skipped)
    count = jnp.where(live, count, 0).astype(jnp.int32)
    return _Axis(edges + (skipped + 0.5) * spacing, spacing, count, 1 / samples, length)


class _Level:
    """The cells and weights that the boxes of one level take from its map."""

    def __init__(
        self,
        grid: Grid,
        scale: float,
        boxes: jax.Array,
        image: jax.Array,
        on_level: jax.Array,
        output_size: tuple[int, int],
        sampling_ratio: int,
        aligned: bool,
    ) -> None:
        # The selection also keeps the product out of a fused multiply-add.
        scaled = boxes * scale
        corners = jnp.where(jnp.isfinite(scaled), scaled, jnp.nan) - (0.5 if aligned else 0)
        start, extent = corners[..., :2], corners[..., 2:] - corners[..., :2]
        in_use = on_level & (image >= 0) & (image < grid.items)
        finite = jnp.isfinite(extent).all(-1)
        extent = extent if aligned else jnp.maximum(extent, 1)
        self.is_nan = cells.along_boxes(in_use & ~finite)
        self._grid, self._image, self._ratio = grid, cells.along_boxes(image), sampling_ratio
        self._y, self._x = (
            _axis(start[..., i], extent[..., i], in_use & finite, bins, length, sampling_ratio)
            for i, bins, length in zip((1, 0), output_size, (grid.height, grid.width), strict=True)
        )

    def fold(self, add: Callable[..., jax.Array], total: jax.Array) -> jax.Array:
        """Applies `add(total, position, weight)`; the position is -1 where there is no weight."""
        rows, columns = (self._ratio or axis.samples.max(initial=0) for axis in (self._y, self._x))

        def add_sample(i: jax.Array, j: jax.Array, total: jax.Array) -> jax.Array:
            for (y, down), (x, across) in itertools.product(self._y.taps(i), self._x.taps(j)):
                weight = cells.along_y(down) * cells.along_x(across)
                row = self._image * self._grid.height + cells.along_y(y)
                position = row * self._grid.width + cells.along_x(x)
                total = add(total, jnp.where(weight > 0, position, -1), weight)
            return total

        def add_row(i: jax.Array, total: jax.Array) -> Any:
            return lax.fori_loop(0, columns, lambda j, total: add_sample(i, j, total), total)

        result: jax.Array = lax.fori_loop(0, rows, add_row, total)
        return result


def align(
    *operands: jax.Array, scales: Sequence[float], channels_last: bool, **settings: Any
) -> list[jax.Array]:
    *maps, boxes, image, level = operands
    channels = Grid.of(maps[0].shape, channels_last).channels
    total = jnp.zeros((*image.shape, *settings["output_size"], channels), boxes.dtype)
    for index, (features, scale) in enumerate(zip(maps, scales, strict=True)):
        table = cells.as_table(cells.from_layout(features, channels_last))

        def add(total: Any, position: Any, weight: Any, table: jax.Array = table) -> Any:
            values = cells.look_up(table, position).astype(total.dtype)
            return total + jnp.where(position >= 0, weight * values, 0)

        grid = Grid.of(features.shape, channels_last)
        samples = _Level(grid, scale, boxes, image, level == index, **settings)
        total = jnp.where(samples.is_nan, jnp.nan, samples.fold(add, total))
    return [cells.to_layout(total.astype(pooled_type(maps[0].dtype)), channels_last)]


def adjoint(
    pooled: jax.Array,
    boxes: jax.Array,
    image: jax.Array,
    level: jax.Array,
    *,
    map_shapes: Sequence[Shape],
    scales: Sequence[float],
    channels_last: bool,
    **settings: Any,
) -> list[jax.Array]:
    values = cells.from_layout(pooled, channels_last).astype(geometry_type(pooled.dtype))
    gradients = []
    for index, (shape, scale) in enumerate(zip(map_shapes, scales, strict=True)):
        grid = Grid.of(shape, channels_last)
        sums = _Level(grid, scale, boxes, image, level == index, **settings).fold(
            lambda table, position, weight: cells.add_at(table, position, weight * values),
            cells.zero_table(image.shape[:-1], grid, values.dtype),
        )
        gradients.append(cells.table_to_map(sums.astype(pooled.dtype), grid, channels_last))
    return gradients
