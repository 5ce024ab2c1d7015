"""Clipping boxes, and coding them against anchors."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import (
    are_finite,
    centres,
    differentiable_where,
    ratio,
    sides,
    unless_zero,
)

_MAX_LOG_SCALE = math.log(1000 / 16)


def clip_boxes(boxes: ArrayInput, image_size: ArrayInput) -> jax.Array:
    """Clips x to `[0, width]` and y to `[0, height]`.

    Args:
      boxes: `[*B, ..., 4]` as `(x1, y1, x2, y2)`.
      image_size: `(height, width)`, one number for a square, or `[*B, 2]` for a size per image. It
        may be traced.

    Returns:
      The shape of `boxes`.

    Example:
      >>> clip_boxes([[-3, 2, 50, 50]], (20, 30)).tolist()
      [[0.0, 2.0, 30.0, 20.0]]
    """
    boxes, size = check.box_array("boxes", boxes, ""), check.real_array("image_size", image_size)
    if size.ndim > 0:
        shape = (*boxes.shape[:-1][: size.ndim - 1], 2)
        check.check_shape("image_size", size, shape, "height and width, or those of each image")
    return _clip(boxes, size)


@staged
def _clip(boxes: jax.Array, size: jax.Array) -> jax.Array:
    size = size if size.ndim else jnp.stack([size, size])
    limits = jnp.concatenate([size[..., ::-1]] * 2, axis=-1).astype(boxes.dtype)
    limits = jnp.expand_dims(limits, tuple(range(size.ndim - 1, boxes.ndim - 1)))
    # Unlike jnp.clip, this leaves a corner on the border its whole gradient.
    return jnp.where(boxes < 0, 0, jnp.where(boxes > limits, limits, boxes))


def encode_boxes(
    boxes: ArrayInput, anchors: ArrayInput, *, weights: Sequence[float] = (1, 1, 1, 1)
) -> jax.Array:
    """The deltas `(dx, dy, dw, dh)` that `decode_boxes` turns into these boxes.

    Padding stays finite: an anchor's side of zero counts as 1, and a box's as the anchor's.

    Args:
      boxes: `[..., 4]` as `(x1, y1, x2, y2)`.
      anchors: `[..., 4]`, broadcast against `boxes`.
      weights: factors for the four deltas.

    Returns:
      `[..., 4]`.

    Example:
      >>> encode_boxes([5, 0, 15, 10], [0, 0, 10, 10]).tolist()
      [0.5, 0.0, 0.0, 0.0]
    """
    boxes, anchors = check.box_array("boxes", boxes, ""), check.box_array("anchors", anchors, "")
    check.check_broadcast("boxes and anchors", boxes.shape[:-1], anchors.shape[:-1])
    return _encode(boxes, anchors, weights=_checked_weights(weights))


@staged
def _encode(boxes: jax.Array, anchors: jax.Array, *, weights: tuple[float, ...]) -> jax.Array:
    def formula(boxes: jax.Array, anchors: jax.Array) -> jax.Array:
        unit = unless_zero(sides(anchors))
        shift = ratio(centres(boxes) - centres(anchors), unit)
        growth = jnp.log(ratio(unless_zero(sides(boxes), unit), unit))
        return jnp.concatenate([shift, growth], axis=-1) * np.array(weights, shift.dtype)

    live = are_finite(boxes, anchors)
    return differentiable_where(live, formula, *sharding.broadcast_together(boxes, anchors))


def decode_boxes(
    deltas: ArrayInput,
    anchors: ArrayInput,
    *,
    weights: Sequence[float] = (1, 1, 1, 1),
    max_log_scale: float = _MAX_LOG_SCALE,
) -> jax.Array:
    """Moves each anchor's centre by `(dx, dy)` of its size, and scales it by `exp((dw, dh))`.

    Args:
      deltas: `[..., 4]` as `(dx, dy, dw, dh)`.
      anchors: `[..., 4]` as `(x1, y1, x2, y2)`, broadcast against `deltas`.
      weights: the factors that `encode_boxes` was given.
      max_log_scale: the most that `dw` and `dh` count for; `log(1000 / 16)` by default.

    Returns:
      `[..., 4]` boxes.

    Example:
      >>> decode_boxes([0.5, 0, 0, 0], [0, 0, 10, 10]).tolist()
      [5.0, 0.0, 15.0, 10.0]
    """
    deltas, anchors = check.box_array("deltas", deltas, ""), check.box_array("anchors", anchors, "")
    check.check_broadcast("deltas and anchors", deltas.shape[:-1], anchors.shape[:-1])
    limit = check.number("max_log_scale", max_log_scale)
    return _decode(deltas, anchors, weights=_checked_weights(weights), limit=limit)


@staged
def _decode(
    deltas: jax.Array, anchors: jax.Array, *, weights: tuple[float, ...], limit: float
) -> jax.Array:
    def formula(deltas: jax.Array, anchors: jax.Array) -> jax.Array:
        log_scale = jnp.minimum(deltas[..., 2:], limit)
        middle = deltas[..., :2] * sides(anchors) + centres(anchors)
        reach = 0.5 * jnp.exp(log_scale) * sides(anchors)
        return jnp.concatenate([middle - reach, middle + reach], axis=-1)

    rows = sharding.broadcast_together(deltas / np.array(weights, deltas.dtype), anchors)
    # Judged by the result, as an infinite `dw` or `dh` still gives a finite box.
    return differentiable_where(are_finite(formula(*rows)), formula, *rows)


def _checked_weights(weights: Any) -> tuple[float, ...]:
    values = check.several("weights", weights, check.positive)
    if len(values) != 4:
        raise ValueError(f"weights must be four numbers, for (x, y, w, h), but got {weights!r}.")
    return values
