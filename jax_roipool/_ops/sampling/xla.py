"""Weighted sums as a loop over the samples of a bin, each step taking one sample of every bin."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import cells
from jax_roipool._core.arguments import Shape, geometry_type, with_plain_booleans
from jax_roipool._core.regions import Grid, pooled_type
from jax_roipool._ops.sampling.operands import Moved, Sampled, Settings, Spread


class Tap(NamedTuple):
    """A cell along one axis of the map, for every bin. It broadcasts to `[*B, R, ph, pw, 1]`."""

    cell: jax.Array
    weight: jax.Array
    is_read: jax.Array


class Loop(NamedTuple):
    """The samples of one level's boxes."""

    finite: jax.Array  # for each box
    rows: Any
    columns: Any
    # (row, column) -> the y taps and the x taps of that sample
    taps: Callable[[jax.Array, jax.Array], tuple[list[Tap], list[Tap]]]


class Reading(NamedTuple):
    """How some boxes read one level."""

    grid: Grid
    scale: float
    boxes: jax.Array
    in_use: jax.Array  # for each box: whether it is on this level, and is no padding
    # Whether to read the cells that have a slope but no weight, as a derivative must.
    with_slopes: bool = False


class Geometry(NamedTuple):
    """What tells one sampler from another."""

    samples: Callable[[Reading, Settings], Loop]
    is_position_sensitive: bool = False  # whether each bin has channels of its own


def taps_at(t: jax.Array, share: Any, counts: Any) -> list[Tap]:
    """Linear interpolation between the cell that `t` starts and the next."""
    cell, fraction = jnp.floor(t).astype(jnp.int32), t - jnp.floor(t)
    return [
        Tap(cell, (1 - fraction) * share, counts),
        Tap(cell + 1, fraction * share, fraction > 0),
    ]


def bilinear(t: jax.Array, share: jax.Array, length: Any, with_slopes: bool = False) -> list[Tap]:
    """The cells on either side of a sample. A sample whose share is 0 does not count."""
    counts = (share > 0) & (t >= -1) & (t <= length)
    slopes = counts & (t >= 0) & (t < length - 1)
    t = jnp.where(slopes, t, jnp.where(counts & (t >= 0), length - 1, 0))
    own, following = taps_at(t, jnp.where(counts, share, 0), counts)
    return [own, following._replace(is_read=slopes) if with_slopes else following]


class Axis(NamedTuple):
    """The samples of each bin along one axis, from the first sample that can be on the map."""

    first: jax.Array
    spacing: jax.Array
    samples: jax.Array
    share: jax.Array

    @classmethod
    def of(
        cls, start: Any, extent: Any, live: Any, bins: int, ratio: int, low: Any, high: Any
    ) -> "Axis":
        """Samples outside `[low, high]` may be left out."""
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
            spacing = jnp.where(samples > 0, step / lax.stop_gradient(jnp.maximum(samples, 1)), 1)
            skipped = jnp.clip(jnp.floor((low - edges) / spacing) - 1, 0, samples)
            fitting = jnp.floor((high - jnp.maximum(edges, low)) / spacing) + 4
            count = jnp.clip(fitting, 0, samples - skipped)
        count = jnp.where(live, count, 0).astype(jnp.int32)
        share = lax.stop_gradient(1 / jnp.maximum(samples, 1))
        return cls(edges + (lax.stop_gradient(skipped) + 0.5) * spacing, spacing, count, share)

    def at(self, sample: jax.Array, along: Callable[..., Any]) -> tuple[jax.Array, jax.Array]:
        """The position and the share, spread over the bins by `cells.along_y` or `along_x`."""
        share = jnp.where(sample < self.samples, self.share, 0)
        return along(self.first + sample * self.spacing), along(share)


def scaled(boxes: jax.Array, scale: float) -> jax.Array:
    """`boxes * scale`, or NaN if not finite. The `where` also prevents a fused multiply-add."""
    return jnp.where(jnp.isfinite(boxes * scale), boxes * scale, jnp.nan)


def upright_samples(reading: Reading, settings: Settings) -> Loop:
    grid, scale, boxes, in_use, with_slopes = reading
    output_size, sampling_ratio = settings.output_size, settings.sampling_ratio
    aligned = settings.aligned
    corners = scaled(boxes, scale) - (0.5 if aligned else 0)
    start, extent = corners[..., :2], corners[..., 2:] - corners[..., :2]
    finite = jnp.isfinite(extent).all(-1)
    extent = extent if aligned else jnp.where(extent < 1, 1, extent)
    y, x = (
        Axis.of(start[..., i], extent[..., i], in_use & finite, bins, sampling_ratio, -1, length)
        for i, bins, length in zip((1, 0), output_size, (grid.height, grid.width), strict=True)
    )

    def taps(i: jax.Array, j: jax.Array) -> tuple[list[Tap], list[Tap]]:
        down = bilinear(*y.at(i, cells.along_y), grid.height, with_slopes)
        return down, bilinear(*x.at(j, cells.along_x), grid.width, with_slopes)

    rows, columns = (sampling_ratio or axis.samples.max(initial=0) for axis in (y, x))
    return Loop(finite, rows, columns, taps)


class _Level:
    """A map as a table: a row for each cell, or if position-sensitive for each bin of each cell."""

    def __init__(self, shape: Shape, geometry: Geometry, settings: Settings) -> None:
        self.grid = Grid.of(shape, settings.channels_last)
        self._settings = settings
        self._depth = math.prod(settings.output_size) if geometry.is_position_sensitive else 1
        self._cells = math.prod(self.grid[:3])
        self.table_shape = (self._cells * self._depth, self.grid.channels // self._depth)

    def table(self, features: jax.Array) -> jax.Array:
        batch, features = (
            features.shape[:-4],
            cells.from_layout(features, self._settings.channels_last),
        )
        by_bin = features.reshape(*batch, self._cells, self.table_shape[1], self._depth).mT
        return by_bin.reshape(*batch, *self.table_shape)

    def features(self, table: jax.Array) -> jax.Array:
        batch = table.shape[:-2]
        by_channel = table.reshape(*batch, self._cells, self._depth, self.table_shape[1]).mT
        return cells.to_layout(by_channel.reshape(*batch, *self.grid), self._settings.channels_last)

    def fold(self, loop: Loop, image: jax.Array, add: Callable[..., Any], total: jax.Array) -> Any:
        """Applies `add(total, row of the table, weight)`; the row is -1 where none is read."""
        own_bin: Any = 0
        if self._depth > 1:
            own_bin = jnp.arange(self._depth, dtype=jnp.int32).reshape(
                *self._settings.output_size, 1
            )

        def add_sample(i: jax.Array, j: jax.Array, total: jax.Array) -> jax.Array:
            for y, x in itertools.product(*loop.taps(i, j)):
                cell = (
                    cells.along_boxes(image) * self.grid.height + y.cell
                ) * self.grid.width + x.cell
                row = jnp.where(y.is_read & x.is_read, cell * self._depth + own_bin, -1)
                total = add(total, row, y.weight * x.weight)
            return total

        def add_row(i: jax.Array, total: jax.Array) -> Any:
            return lax.fori_loop(0, loop.columns, lambda j, total: add_sample(i, j, total), total)

        return lax.fori_loop(0, loop.rows, add_row, total)


@jax.custom_jvp
def _weighted(weight: jax.Array, values: jax.Array) -> jax.Array:
    return weight * values


# A cell counts only where its weight moves, so that a NaN in it spoils no other derivative.
_weighted.defjvps(lambda moved, _, __, values: jnp.where(moved != 0, moved * values, 0), None)


def _in_use(grid: Grid, image: jax.Array, on_level: jax.Array) -> jax.Array:
    return jnp.logical_and(on_level, (image >= 0) & (image < grid.items))


def sample(
    geometry: Geometry, operands: Sampled, settings: Settings, with_slopes: bool = False
) -> list[jax.Array]:
    maps, (boxes, image, index) = operands
    levels = [_Level(features.shape, geometry, settings) for features in maps]
    shape = (*image.shape, *settings.output_size, levels[0].table_shape[1])
    total = jnp.zeros(shape, boxes.dtype)
    for i, (level, features, scale) in enumerate(zip(levels, maps, settings.scales, strict=True)):
        table = level.table(features)

        def add(total: Any, row: Any, weight: Any, table: jax.Array = table) -> Any:
            values = with_plain_booleans(cells.look_up(table, row)).astype(total.dtype)
            return total + jnp.where(row >= 0, _weighted(weight, values), 0)

        in_use = _in_use(level.grid, image, index == i)
        loop = geometry.samples(Reading(level.grid, scale, boxes, in_use, with_slopes), settings)
        is_nan = cells.along_boxes(in_use & ~loop.finite)
        total = jnp.where(is_nan, jnp.nan, level.fold(loop, image, add, total))
    return [cells.to_layout(total.astype(pooled_type(maps[0].dtype)), settings.channels_last)]


def adjoint(geometry: Geometry, operands: Spread, settings: Settings) -> list[jax.Array]:
    pooled, (boxes, image, index) = operands
    values = cells.from_layout(pooled, settings.channels_last).astype(geometry_type(pooled.dtype))
    gradients = []
    for i, (shape, scale) in enumerate(zip(settings.map_shapes, settings.scales, strict=True)):
        level = _Level(shape, geometry, settings)
        reading = Reading(level.grid, scale, boxes, _in_use(level.grid, image, index == i))
        sums = level.fold(
            geometry.samples(reading, settings),
            image,
            lambda table, row, weight: cells.add_at(table, row, weight * values),
            jnp.zeros((*image.shape[:-1], *level.table_shape), values.dtype),
        )
        gradients.append(level.features(sums.astype(pooled.dtype)))
    return gradients


def slope(geometry: Geometry, operands: Moved, settings: Settings) -> list[jax.Array]:
    maps, tangent, regions = operands

    def sample_boxes(boxes: jax.Array) -> list[jax.Array]:
        moved = Sampled(maps, regions._replace(boxes=boxes))
        return sample(geometry, moved, settings, with_slopes=True)

    tangents: list[jax.Array] = jax.jvp(sample_boxes, [regions.boxes], [tangent])[1]
    return tangents


def slope_adjoint(geometry: Geometry, operands: Moved, settings: Settings) -> list[jax.Array]:
    """The boxes' gradient, from one forward derivative for each of a box's numbers.

    JAX cannot transpose the loops of `slope`, as the boxes set their lengths.
    """
    maps, cotangent, regions = operands
    boxes = regions.boxes
    maps = tuple(with_plain_booleans(features).astype(boxes.dtype) for features in maps)

    def by_number(unit: jax.Array) -> jax.Array:
        moved = Moved(maps, jnp.broadcast_to(unit, boxes.shape), regions)
        [change] = slope(geometry, moved, settings)
        return jnp.where(change != 0, change * cotangent, 0).sum((-3, -2, -1))

    units = jnp.eye(boxes.shape[-1], dtype=boxes.dtype)
    return [jnp.moveaxis(lax.map(by_number, units), 0, -1)]
