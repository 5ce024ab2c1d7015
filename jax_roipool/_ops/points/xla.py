"""Weighted sums of points as a loop, each step taking one point of every query and head.

The values are a table with a row for each head of each cell. A step's arrays are
`[*B, Q, M, 1, 1]`, which is what `cells.look_up` takes for positions.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import cells
from jax_roipool._core.arguments import geometry_type, with_plain_booleans
from jax_roipool._core.regions import pooled_type
from jax_roipool._ops.boxes.geometry import unfused
from jax_roipool._ops.points.operands import Moved, Pulled, Settings, Spread, Summed
from jax_roipool._ops.sampling.xla import taps_at


class _Corner(NamedTuple):
    row: jax.Array  # of the table; -1 off the map
    has_share: jax.Array
    weight: jax.Array
    slopes: tuple[jax.Array, ...]  # of the weight: in x, in y, and in the point's own weight

    def row_with_share(self) -> jax.Array:
        return jnp.where(self.has_share, self.row, -1)


class _Point(NamedTuple):
    """One point of every query and head, and its level."""

    x: jax.Array
    y: jax.Array
    weight: jax.Array
    first_cell: jax.Array
    height: jax.Array
    width: jax.Array

    def is_finite(self) -> jax.Array:
        return jnp.isfinite(self.x) & jnp.isfinite(self.y)

    def corners(self, settings: Settings) -> Iterator[_Corner]:
        heads = self.x.shape[-3]
        head = jnp.arange(heads, dtype=jnp.int32)[:, None, None]
        down = self._along(self.y, self.height, settings)
        across = self._along(self.x, self.width, settings)
        for (y, slope_y), (x, slope_x) in itertools.product(down, across):
            is_on_map = (y.cell >= 0) & (y.cell < self.height)
            is_on_map &= (x.cell >= 0) & (x.cell < self.width)
            row = (self.first_cell + y.cell * self.width + x.cell) * heads + head
            share = y.weight * x.weight
            slopes = self.weight * y.weight * slope_x, self.weight * x.weight * slope_y, share
            row = jnp.where(is_on_map, row, -1)
            yield _Corner(row, y.is_read & x.is_read, self.weight * share, slopes)

    def _along(
        self, coordinate: jax.Array, length: jax.Array, settings: Settings
    ) -> list[tuple[Any, jax.Array]]:
        """The two taps, and the slope of each tap's weight."""
        end = length.astype(coordinate.dtype)
        speed = end if settings.map_sizes else jnp.full_like(end, settings.scale)
        t = unfused(coordinate * speed) - settings.offset
        if settings.clips:
            speed = jnp.where((t >= 0) & (t < end - 1), speed, 0)
            t = jnp.clip(t, 0, end - 1)
        t = jnp.where(self.is_finite() & (t > -2) & (t < end), t, -2)
        return list(zip(taps_at(t, 1, True), (-speed, speed), strict=True))


def _by_step(per_point: jax.Array) -> jax.Array:
    """From `[*B, Q, M, L, P]` to `[L * P, *B, Q, M, 1, 1]`."""
    *rows, levels, points = per_point.shape
    return jnp.moveaxis(per_point.reshape(*rows, levels * points, 1, 1), -3, 0)


def _fields(points: jax.Array, weights: jax.Array) -> list[jax.Array]:
    return [_by_step(field) for field in (points[..., 0], points[..., 1], weights)]


def _steps(points: jax.Array, weights: jax.Array, settings: Settings) -> _Point:
    sizes = np.reshape(settings.map_sizes, (-1, 2)).tolist() or [settings.map_shape]
    starts = itertools.accumulate([0, *map(math.prod, sizes[:-1])])
    levels = jnp.array([(start, *size) for start, size in zip(starts, sizes, strict=True)], "int32")
    of_steps = jnp.broadcast_to(levels[:, None], (*weights.shape[-2:], 3))
    return _Point(*_fields(points, weights), *of_steps.reshape(math.prod(weights.shape[-2:]), 3).T)


def _reader(values: jax.Array) -> Callable[[jax.Array], jax.Array]:
    table = cells.as_table(values)
    real = geometry_type(values.dtype)
    return lambda row: with_plain_booleans(cells.look_up(table, row)).astype(real)


def _add_up(
    values: jax.Array, weights: jax.Array, add: Callable[..., Any], steps: Any
) -> list[jax.Array]:
    # A sum that starts at -0 can copy a cell bit for bit.
    start = 0.0 if 0 in weights.shape[-2:] else -0.0
    total = jnp.full((*weights.shape[:-2], 1, values.shape[-1]), start, weights.dtype)
    total, _ = lax.scan(lambda total, step: (add(total, step), None), total, steps)
    return [total[..., 0, :].astype(pooled_type(values.dtype))]


def sums(operands: Summed, settings: Settings) -> list[jax.Array]:
    values, (points, weights) = operands
    read = _reader(values)

    def add(total: jax.Array, point: _Point) -> jax.Array:
        blanks: list[Any] = [jnp.where(point.is_finite(), 0, jnp.nan), -0.0, -0.0, -0.0]
        for corner, blank in zip(point.corners(settings), blanks, strict=True):
            row = corner.row_with_share()
            total += jnp.where(row >= 0, corner.weight * read(row), blank)
        return total

    return _add_up(values, weights, add, _steps(points, weights, settings))


def tangent(operands: Moved, settings: Settings) -> list[jax.Array]:
    values, (point_tangents, weight_tangents), (points, weights) = operands
    read = _reader(values)

    def add(total: jax.Array, step: Any) -> jax.Array:
        point, tangents = step
        for corner in point.corners(settings):
            weight = sum(map(jnp.multiply, corner.slopes, tangents))
            total += jnp.where((corner.row >= 0) & (weight != 0), weight * read(corner.row), 0)
        return total

    steps = _steps(points, weights, settings), _fields(point_tangents, weight_tangents)
    return _add_up(values, weights, add, steps)


def slope_adjoint(operands: Pulled, settings: Settings) -> list[jax.Array]:
    values, cotangent, (points, weights) = operands
    read, factors = _reader(values), cotangent[..., None, :].astype(weights.dtype)

    def gradient(point: _Point) -> list[jax.Array]:
        totals = [jnp.zeros_like(point.x)] * 3
        for corner in point.corners(settings):
            # With the axis of length 1 left in, XLA's CPU sum takes twenty times as long.
            product = (factors * read(corner.row))[..., 0, :].sum(-1)[..., None, None]
            totals = [
                total + jnp.where((corner.row >= 0) & (slope != 0), slope * product, 0)
                for total, slope in zip(totals, corner.slopes, strict=True)
            ]
        return totals

    by_step = lax.map(gradient, _steps(points, weights, settings))
    x, y, weight = (jnp.moveaxis(field, 0, -1).reshape(weights.shape) for field in by_step)
    return [jnp.stack([x, y], -1), weight]


def adjoint(operands: Spread, settings: Settings) -> list[jax.Array]:
    cotangent, (points, weights) = operands
    shape = (*cotangent.shape[:-3], *settings.map_shape, *cotangent.shape[-2:])
    factors = cotangent[..., None, :].astype(weights.dtype)

    def add(table: jax.Array, point: _Point) -> tuple[jax.Array, None]:
        for corner in point.corners(settings):
            table = cells.add_at(table, corner.row_with_share(), corner.weight * factors)
        return table, None

    zeros = cells.as_table(jnp.zeros(shape, weights.dtype))
    table, _ = lax.scan(add, zeros, _steps(points, weights, settings))
    return [table.reshape(shape).astype(cotangent.dtype)]
