"""The slopes of soft-NMS's scores.

A winner is a box that soft-NMS took. With the order held fixed, a winner's score is its given score
times a factor for each earlier winner. So the rule works that product out again from the winners
alone, and differentiates it. The pairs of winners are taken a square tile at a time, and the tiles
of padding are skipped.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from jax_roipool._core import sharding
from jax_roipool._core.staging import standard_promotion
from jax_roipool._ops.boxes.geometry import area, intersection
from jax_roipool._ops.boxes.overlap import paired_box_iou
from jax_roipool._ops.selection.exact_iou import iou_exceeds

_TILE = 128


class Winners(NamedTuple):
    """The boxes that were taken, in their order, and then padding."""

    boxes: jax.Array  # [*B, size, 4]
    scores: jax.Array  # [*B, size], as they were given
    groups: jax.Array
    valid: jax.Array
    iou_threshold: jax.Array  # [*B, 1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_slopes(sigma: float, taken: jax.Array, winners: Winners) -> jax.Array:
    """Returns `taken`, the winners' lowered scores, with slopes in the given boxes and scores."""
    return taken


@functools.partial(with_slopes.defjvp, symbolic_zeros=True)
@standard_promotion()
def _jvp(sigma: float, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (taken, winners), (_, moved) = primals, tangents

    def decay_of(boxes: jax.Array) -> jax.Array:
        return jnp.exp(_log_decay(sigma, winners._replace(boxes=boxes)))

    if isinstance(moved.boxes, SymbolicZero):
        decay, tangent = decay_of(winners.boxes), jnp.zeros_like(taken)
    else:
        decay, decay_moved = jax.jvp(decay_of, [winners.boxes], [moved.boxes])
        tangent = jnp.where(jnp.isfinite(winners.scores), winners.scores, 0) * decay_moved
    if not isinstance(moved.scores, SymbolicZero):
        tangent += decay * moved.scores
    return with_slopes(sigma, taken, winners), tangent


class _Tile(NamedTuple):
    start: jax.Array  # the place of the tile's first winner
    boxes: jax.Array  # [*B, _TILE, 4]
    groups: jax.Array


def _log_decay(sigma: float, winners: Winners) -> jax.Array:
    """The logarithm of each winner's factors. A sum's gradient keeps nothing for each pair."""
    rank, size = winners.groups.ndim - 1, winners.groups.shape[-1]
    side = min(size, _TILE) if isinstance(size, int) else _TILE
    count = (size + side - 1) // side
    most_winners = _highest_of_all(winners.valid.sum(-1, jnp.int32))

    def in_tiles(array: jax.Array) -> jax.Array:
        padded = _resized(array, rank, count * side)
        tiled = sharding.reshape(padded, rank, count, side, *array.shape[rank + 1 :])
        return jnp.moveaxis(tiled, rank, 0)

    starts = side * jnp.arange(count, dtype=jnp.int32)
    tiles = _Tile(starts, in_tiles(winners.boxes), in_tiles(winners.groups))

    def if_needed(is_needed: jax.Array, function: Callable[[_Tile], Any], tile: _Tile) -> Any:
        return lax.cond(is_needed, function, lambda tile: jnp.zeros_like(tile.boxes[..., 0]), tile)

    def from_all_earlier(later: _Tile) -> Any:
        @jax.checkpoint
        def add_tile(total: jax.Array, earlier: _Tile) -> tuple[jax.Array, None]:
            between = functools.partial(_between, sigma, winners.iou_threshold, later)
            return total + if_needed(earlier.start <= later.start, between, earlier), None

        return lax.scan(add_tile, jnp.zeros_like(later.boxes[..., 0]), tiles)[0]

    of_tile = jax.checkpoint(lambda x: if_needed(x.start < most_winners, from_all_earlier, x))
    by_tile = jnp.moveaxis(lax.map(of_tile, tiles), 0, rank)
    return _resized(sharding.reshape(by_tile, rank, count * side), rank, size)


def _between(sigma: float, threshold: jax.Array, later: _Tile, earlier: _Tile) -> jax.Array:
    """For each winner of `later`, the logarithm of its factors from the winners of `earlier`."""
    pairs = earlier.boxes[..., :, None, :], later.boxes[..., None, :, :]
    first, second = lax.stop_gradient(pairs)
    decays = iou_exceeds(
        intersection(first, second), area(first), area(second), threshold[..., None]
    )
    places = jnp.arange(later.groups.shape[-1], dtype=jnp.int32)
    decays &= earlier.start + places[:, None] < later.start + places
    decays &= earlier.groups[..., :, None] == later.groups[..., None, :]
    iou = jnp.where(decays, paired_box_iou(*pairs), 0)
    if sigma:
        return (-iou * iou / sigma).sum(-2)
    return jnp.where(iou < 1, jnp.log1p(-jnp.where(iou < 1, iou, 0)), -jnp.inf).sum(-2)


def _resized(array: jax.Array, axis: int, length: Any) -> jax.Array:
    """Cut short along an axis, or padded with zeros."""
    padding = [(0, length - n if i == axis else 0, 0) for i, n in enumerate(array.shape)]
    return lax.pad(array, jnp.zeros((), array.dtype), padding)


@custom_vmap
def _highest_of_all(counts: jax.Array) -> jax.Array:
    """The maximum, even over `vmap`'s axes, as `cond` runs both branches of a mapped condition."""
    return counts.max(initial=0)


@_highest_of_all.def_vmap
def _over_the_mapped_axis(_size: Any, _is_mapped: Any, counts: jax.Array) -> tuple[Any, bool]:
    return _highest_of_all(counts), False
