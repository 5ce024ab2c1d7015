"""Soft-NMS as a loop that takes one box a step."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._ops.boxes.geometry import area, intersection, unfused
from jax_roipool._ops.nms.exact_iou import iou_exceeds

# The step, the scores that remain (NaN once taken), and the two results.
_State = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def rescore(
    boxes: jax.Array,
    scores: jax.Array,
    groups: jax.Array,
    thresholds: jax.Array,
    *,
    size: Any,
    sigma: float,
) -> list[jax.Array]:
    shape, axis = (*scores.shape[:-1], size), scores.ndim - 1
    nothing = jnp.full(shape, -1, jnp.int32), jnp.full(shape, -jnp.inf, scores.dtype)
    if 0 in scores.shape:
        return list(nothing)
    iou_threshold, lowest = thresholds[..., :1], jnp.fmax(thresholds[..., 1:], -jnp.inf)
    areas = area(boxes)

    def take_best(state: _State) -> _State:
        step, remaining, indices, taken = state
        eligible = jnp.where(remaining > lowest, remaining, -jnp.inf)
        best, score = (
            lax.argmax(eligible, axis, jnp.int32)[..., None],
            eligible.max(-1, keepdims=True),
        )
        winner = jnp.take_along_axis(boxes, best[..., None], -2, mode="clip")
        shared = intersection(winner, boxes)
        iou = shared / (unfused(area(winner)) + unfused(areas) - unfused(shared))
        decays = iou_exceeds(shared, area(winner), areas, iou_threshold)
        decays &= groups == jnp.take_along_axis(groups, best, -1, mode="clip")
        factor = jnp.exp(-iou * iou / sigma) if sigma else 1 - iou
        remaining = jnp.where(decays & (score > lowest), remaining * factor, remaining)
        return (
            step + 1,
            jnp.where(
                lax.broadcasted_iota(jnp.int32, scores.shape, axis) == best, jnp.nan, remaining
            ),
            lax.dynamic_update_slice_in_dim(
                indices, jnp.where(score > lowest, best, -1), step, axis
            ),
            lax.dynamic_update_slice_in_dim(taken, score, step, axis),
        )

    def goes_on(state: _State) -> jax.Array:
        return jnp.logical_and(state[0] < size, (state[1] > lowest).any())

    return list(lax.while_loop(goes_on, take_best, (jnp.int32(0), scores, *nothing))[2:])
