"""Suppression that also tells, for each box, the first kept box that suppresses it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Result, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._ops.boxes.geometry import area, intersection
from jax_roipool._ops.selection import xla as plain
from jax_roipool._ops.selection.exact_iou import iou_exceeds, share_exceeds
from jax_roipool._ops.selection.indices import Sized, at, lengths, marked, places_of, put, resized

_KEPT_IN_A_STEP = 64


class Ordered(NamedTuple):
    boxes: jax.Array  # [*B, R, 4]; for tiles [*B, R, 8], a box and then its tile
    groups: jax.Array  # [*B, R]
    thresholds: jax.Array  # [*B]
    order: jax.Array  # [*B, R] indices of boxes, and then -1


class Settings(NamedTuple):
    size: Any
    over_smaller: bool  # whether the intersection is divided by the smaller area, not the union
    implementation: Implementation


def _covers_the_smaller(a: jax.Array, b: jax.Array, threshold: jax.Array) -> jax.Array:
    area_a, area_b = area(a), area(b)
    exceeds = share_exceeds(intersection(a, b), jnp.minimum(area_a, area_b), threshold)
    return exceeds & jnp.isfinite(area_a) & jnp.isfinite(area_b)


def _overlaps_where_both_tiles_saw(a: jax.Array, b: jax.Array, threshold: jax.Array) -> jax.Array:
    """A row is a box and then its tile, which holds the whole box."""
    (a, tile_a), (b, tile_b) = jnp.split(a, 2, -1), jnp.split(b, 2, -1)
    seen_by_both = intersection(a, tile_b), intersection(b, tile_a)
    exceeds = iou_exceeds(intersection(a, b), *seen_by_both, threshold)
    return exceeds & jnp.isfinite(area(a)) & jnp.isfinite(area(b))


def _keep_and_own(rule: plain.Rule, operands: Ordered, size: Any) -> list[jax.Array]:
    boxes, groups, thresholds, order = operands
    kept = plain.keep(rule, boxes, 1, functools.partial(at, groups), thresholds, order, size)
    if 0 in (size, *groups.shape):
        return [kept, jnp.full_like(groups, -1)]
    count, padded = groups.shape[-1], resized(kept, size + _KEPT_IN_A_STEP)

    def claim(step: jax.Array, owners: jax.Array) -> jax.Array:
        """`size` stands for no owner."""
        first = step * _KEPT_IN_A_STEP
        some = lax.dynamic_slice_in_dim(padded, first, _KEPT_IN_A_STEP, -1)
        theirs = jnp.take_along_axis(boxes, some[..., None], -2, mode="clip")
        beats = rule(theirs[..., :, None, :], boxes[..., None, :, :], thresholds[..., None, None])
        beats &= (some >= 0)[..., None] & (at(groups, some)[..., None] == groups[..., None, :])
        rows = jnp.where(beats, first + places_of(some)[..., None], jnp.int32(size))
        return jnp.minimum(owners, rows.min(-2))

    # A kept box owns itself, even one that overlaps nothing.
    owners = put(jnp.full_like(groups, size), jnp.where(kept < 0, count, kept), places_of(kept))
    steps = (lengths(kept).max() + _KEPT_IN_A_STEP - 1) // _KEPT_IN_A_STEP
    owners = lax.fori_loop(jnp.int32(0), steps, claim, owners)
    return [kept, jnp.where(marked(order, count) & (owners < size), owners, -1)]


def _owners_plainly(operands: Ordered, settings: Settings) -> list[jax.Array]:
    rule: plain.Rule = _covers_the_smaller if settings.over_smaller else plain.overlaps
    return _keep_and_own(rule, operands, settings.size)


def _tile_owners_plainly(operands: Ordered, settings: Sized) -> list[jax.Array]:
    return _keep_and_own(_overlaps_where_both_tiles_saw, operands, settings.size)


def _results(operands: Ordered, settings: Settings | Sized) -> list[Result]:
    """The kept boxes' indices; and each box's owner, as a place among the kept boxes, or -1."""
    return [((settings.size,), jnp.int32), (operands.groups.shape[-1:], jnp.int32)]


owners_p = NamedPrimitive(
    Operator[Ordered, Settings](
        name="merge_owners",
        batch_rank=lambda operands: operands.thresholds.ndim,
        results=_results,
        plain=_owners_plainly,
        kernels={"cpu": direct("jax_roipool_merge_v1", "over_smaller")},
        composite=True,
    )
)
tile_owners_p = NamedPrimitive(
    Operator[Ordered, Sized](
        name="merge_tiles_owners",
        batch_rank=lambda operands: operands.thresholds.ndim,
        results=_results,
        plain=_tile_owners_plainly,
        kernels={"cpu": direct("jax_roipool_merge_tiles_v1")},
        composite=True,
    )
)
