"""Ranking by a stable sort, and suppression as a loop that keeps one box a step."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core.order import sort_key
from jax_roipool._ops.boxes.geometry import area, intersection
from jax_roipool._ops.nms.exact_iou import iou_exceeds


def take_rows(array: jax.Array, indices: jax.Array, *, fill: Any, **_: Any) -> list[jax.Array]:
    axis = indices.ndim - 1
    indices = jnp.expand_dims(indices, tuple(range(indices.ndim, array.ndim)))
    if array.shape[axis] == 0:
        rows = jnp.zeros((1,) * (axis + 1) + array.shape[axis + 1 :], array.dtype)
    else:
        rows = jnp.take_along_axis(array, indices, axis=axis, mode="clip")
    return [jnp.where(indices >= 0, rows, fill)]


def rank(scores: jax.Array, takes_part: jax.Array, *, size: Any, **_: Any) -> list[jax.Array]:
    keys = -sort_key(scores)
    absent = np.iinfo(keys.dtype).max
    indices = lax.broadcasted_iota(jnp.int32, scores.shape, scores.ndim - 1)
    keys, order = lax.sort((jnp.where(takes_part, keys, absent), indices), is_stable=True)
    padding = [(0, 0, 0)] * (order.ndim - 1) + [(0, size - order.shape[-1], 0)]  # may be negative
    return [lax.pad(jnp.where(keys == absent, -1, order), jnp.int32(-1), padding)]


def suppress(
    boxes: jax.Array,
    groups: jax.Array,
    order: jax.Array,
    *,
    size: Any,
    threshold: float,
    inclusive: bool,
) -> list[jax.Array]:
    none_kept = jnp.full((*order.shape[:-1], size), -1, jnp.int32)
    if 0 in (size, *groups.shape, *order.shape):
        return [none_kept]
    boxes = jnp.take_along_axis(boxes, order[..., None], axis=-2, mode="clip")
    groups = jnp.take_along_axis(groups, order, axis=-1, mode="clip")
    areas = area(boxes, inclusive)
    places = jnp.arange(order.shape[-1])

    def keep_one(
        step: jax.Array, state: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        alive, kept = state
        place = alive.argmax(-1, keepdims=True)

        def of_winner(array: jax.Array) -> jax.Array:
            return jnp.take_along_axis(array, place, axis=-1, mode="clip")

        winner = jnp.take_along_axis(boxes, place[..., None], axis=-2, mode="clip")
        shared = intersection(winner, boxes, inclusive)
        overlaps = iou_exceeds(shared, of_winner(areas), areas, threshold)
        survivors = alive & (places > place) & ~(overlaps & (groups == of_winner(groups)))
        index = jnp.where(of_winner(alive), of_winner(order), -1)
        return survivors, lax.dynamic_update_slice_in_dim(kept, index, step, kept.ndim - 1)

    steps = jax.core.min_dim(size, order.shape[-1])
    return [lax.fori_loop(0, jnp.asarray(steps), keep_one, (order >= 0, none_kept))[1]]
