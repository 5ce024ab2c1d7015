"""DETR's loss: each truth is paired with one query, and the other queries learn "no object".

Logits are `[L, B, Q, K + 1]` and boxes `[L, B, Q, 4]`, for `L` decoder layers. All boxes are
`(cx, cy, w, h)` from 0 to 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

import jax_roipool as ops

DISTANCE_WEIGHT, OVERLAP_WEIGHT, NO_OBJECT_WEIGHT = 5, 2, 0.1


class Truth(NamedTuple):
    boxes: jax.Array  # [B, G, 4]
    labels: jax.Array  # [B, G]
    valid: jax.Array  # [B, G], false on padding


def box_cost(boxes: jax.Array, truth: jax.Array) -> jax.Array:
    corners = (ops.convert_boxes(x, "cxcywh", "xyxy") for x in (boxes, truth))
    overlap = ops.paired_box_iou(*corners, kind="giou")
    return DISTANCE_WEIGHT * jnp.abs(boxes - truth).sum(-1) + OVERLAP_WEIGHT * (1 - overlap)


def match(logits: jax.Array, boxes: jax.Array, truth: Truth) -> ops.Matches:
    """Matches all layers and images in one call, on the device."""
    chances = jnp.take_along_axis(jax.nn.softmax(logits), truth.labels[None, :, None], -1)
    costs = box_cost(boxes[..., None, :], truth.boxes[None, :, None]) - chances
    return ops.match_one_to_one(costs, truth_valid=truth.valid)


def loss(logits: jax.Array, boxes: jax.Array, truth: Truth) -> jax.Array:
    """The loss, summed over the layers. It is NaN if any box is not finite."""
    matches = match(logits, boxes, truth)
    by_layer = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(logits), *x.shape)), truth)
    labels = matches.take(by_layer.labels, fill=logits.shape[-1] - 1)
    weights = jnp.where(matches.positive, 1, NO_OBJECT_WEIGHT)
    wrong_class = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    wrong_place = box_cost(boxes, matches.take(by_layer.boxes)).sum(where=matches.positive)
    objects = jnp.maximum(truth.valid.sum(dtype=boxes.dtype), 1)
    total = jnp.average(wrong_class, (1, 2), weights).sum() + wrong_place / objects
    # The matcher avoids a box that is not finite, so a diverged run would otherwise look healthy.
    return jnp.where(jnp.isfinite(boxes).all(), total, jnp.nan)
