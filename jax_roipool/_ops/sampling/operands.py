"""The operands and settings of the samplers' primitives."""

from typing import NamedTuple

import jax

from jax_roipool._core.arguments import Implementation, Shape


class Regions(NamedTuple):
    """The boxes, and the map that each box reads."""

    boxes: jax.Array  # [*B, R, 4], or 5 if rotated
    image: jax.Array  # [*B, R]: an index along the maps' N; -1 for padding
    level: jax.Array  # [*B, R]: an index into the maps; -1 for padding


class Sampled(NamedTuple):
    maps: tuple[jax.Array, ...]  # each [*B, N, H, W, C], or channels first
    regions: Regions


class Spread(NamedTuple):
    """For the adjoint, which spreads each bin's cotangent over the cells that the bin read."""

    cotangent: jax.Array  # like the pooled result
    regions: Regions


class Moved(NamedTuple):
    """For the derivative in the boxes, and for that derivative's adjoint."""

    maps: tuple[jax.Array, ...]
    change: jax.Array  # the boxes' tangent; for the adjoint, the pooled result's cotangent
    regions: Regions


class Settings(NamedTuple):
    output_size: tuple[int, int]
    scales: tuple[float, ...]
    sampling_ratio: int
    aligned: bool
    channels_last: bool
    implementation: Implementation
    map_shapes: tuple[Shape, ...] = ()  # for the adjoint: the last four axes of each map


def batch_rank(operands: Sampled | Spread | Moved) -> int:
    return operands.regions.image.ndim - 1
