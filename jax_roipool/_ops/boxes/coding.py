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
from jax_roipool._core.division import ratio
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import (
    are_finite,
    centres,
    differentiable_where,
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

    Raises:
      ValueError: if `image_size` does not fit the boxes' leading axes.

    Examples:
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
    boxes: ArrayInput,
    anchors: ArrayInput,
    *,
    weights: Sequence[float] = (1, 1, 1, 1),
    rotated: bool = False,
    edge_swap: bool = False,
) -> jax.Array:
    """The deltas `(dx, dy, dw, dh)` that `decode_boxes` turns into these boxes.

    Padding stays finite: an anchor's side of zero counts as 1, and a box's side of zero counts as
    the anchor's side.

    Args:
      boxes: `[..., 4]` as `(x1, y1, x2, y2)`.
      anchors: `[..., 4]`, broadcast against `boxes`.
      weights: a factor for each delta. If `rotated`, there are five; the default means five ones.
      rotated: whether the rows are `(cx, cy, w, h, degrees)`. As in detectron2, a fifth delta is
        then the difference of the angles, wrapped into [-180, 180), in radians.
      edge_swap: for rotated objects without a front. Of the four ways to write a box, with its
        sides swapped for each quarter turn, the function takes the way whose angle is nearest the
        anchor's. The last delta is then at most 45 degrees.

    Returns:
      `[..., 4]`, or `[..., 5]`.

    Raises:
      ValueError: if the shapes do not fit together, `weights` are not positive or are too few or
        too many, or `edge_swap` is asked of upright boxes.

    Examples:
      >>> encode_boxes([5, 0, 15, 10], [0, 0, 10, 10]).tolist()
      [0.5, 0.0, 0.0, 0.0]
    """
    boxes, anchors, factors = _checked("boxes", boxes, anchors, weights, rotated)
    edge_swap = check.flag("edge_swap", edge_swap)
    if edge_swap and not _are_rotated(boxes):
        raise ValueError("edge_swap is for rotated boxes: pass rotated=True, or leave it out.")
    return _encode(boxes, anchors, weights=factors, edge_swap=edge_swap)


@staged
def _encode(
    boxes: jax.Array, anchors: jax.Array, *, weights: tuple[float, ...], edge_swap: bool
) -> jax.Array:
    def formula(boxes: jax.Array, anchors: jax.Array) -> jax.Array:
        (centre, size), (origin, unit) = _centres_and_sides(boxes), _centres_and_sides(anchors)
        degrees = _wrapped(boxes[..., 4:] - anchors[..., 4:])  # empty for upright boxes
        if edge_swap:
            quarters = jnp.round(degrees / 90)
            degrees -= 90 * quarters
            size = jnp.where(quarters % 2 == 1, size[..., ::-1], size)
        unit = unless_zero(unit)
        deltas = [ratio(centre - origin, unit), jnp.log(ratio(unless_zero(size, unit), unit))]
        return jnp.concatenate([*deltas, jnp.radians(degrees)], axis=-1) * np.array(
            weights, boxes.dtype
        )

    live = are_finite(boxes, anchors)
    return differentiable_where(live, formula, *sharding.broadcast_together(boxes, anchors))


def decode_boxes(
    deltas: ArrayInput,
    anchors: ArrayInput,
    *,
    weights: Sequence[float] = (1, 1, 1, 1),
    max_log_scale: float = _MAX_LOG_SCALE,
    rotated: bool = False,
) -> jax.Array:
    """Moves each anchor's centre by `(dx, dy)` of its size, and scales it by `exp((dw, dh))`.

    Args:
      deltas: `[..., 4]` as `(dx, dy, dw, dh)`.
      anchors: `[..., 4]` as `(x1, y1, x2, y2)`, broadcast against `deltas`.
      weights: the factors that `encode_boxes` was given.
      max_log_scale: the most that `dw` and `dh` count for; `log(1000 / 16)` by default.
      rotated: whether anchors and results are `(cx, cy, w, h, degrees)`. A fifth delta, in radians,
        then turns the anchor, and the angle is wrapped into [-180, 180).

    Returns:
      `[..., 4]` boxes, or `[..., 5]`.

    Raises:
      ValueError: if the shapes do not fit together, or `weights` are not positive or are
        too few or too many.

    Examples:
      >>> decode_boxes([0.5, 0, 0, 0], [0, 0, 10, 10]).tolist()
      [5.0, 0.0, 15.0, 10.0]
    """
    deltas, anchors, factors = _checked("deltas", deltas, anchors, weights, rotated)
    limit = check.number("max_log_scale", max_log_scale)
    return _decode(deltas, anchors, weights=factors, limit=limit)


@staged
def _decode(
    deltas: jax.Array, anchors: jax.Array, *, weights: tuple[float, ...], limit: float
) -> jax.Array:
    def formula(deltas: jax.Array, anchors: jax.Array) -> jax.Array:
        origin, unit = _centres_and_sides(anchors)
        centre = deltas[..., :2] * unit + origin
        growth = jnp.exp(jnp.minimum(deltas[..., 2:4], limit))
        if _are_rotated(anchors):
            degrees = _wrapped(jnp.degrees(deltas[..., 4:]) + anchors[..., 4:])
            return jnp.concatenate([centre, growth * unit, degrees], axis=-1)
        reach = 0.5 * growth * unit
        return jnp.concatenate([centre - reach, centre + reach], axis=-1)

    rows = sharding.broadcast_together(deltas / np.array(weights, deltas.dtype), anchors)
    # Judged by the result, as an infinite `dw` or `dh` still gives a finite box.
    return differentiable_where(are_finite(formula(*rows)), formula, *rows)


def _are_rotated(boxes: jax.Array) -> bool:
    return boxes.shape[-1] == 5


def _centres_and_sides(boxes: jax.Array) -> tuple[jax.Array, jax.Array]:
    if _are_rotated(boxes):
        return boxes[..., :2], boxes[..., 2:4]
    return centres(boxes), sides(boxes)


def _wrapped(degrees: jax.Array) -> jax.Array:
    """Wraps an angle into [-180, 180). Each step is exact."""
    rest = jnp.fmod(degrees, 360)
    return jnp.where(rest >= 180, rest - 360, jnp.where(rest < -180, rest + 360, rest))


def _checked(
    name: str, rows: Any, anchors: Any, weights: Any, rotated: Any
) -> tuple[jax.Array, jax.Array, tuple[float, ...]]:
    rotated = check.flag("rotated", rotated)
    rows = check.upright_or_rotated(name, rows, rotated, "")
    anchors = check.upright_or_rotated("anchors", anchors, rotated, "")
    check.check_broadcast(f"{name} and anchors", rows.shape[:-1], anchors.shape[:-1])
    factors = check.several("weights", weights, check.positive)
    if rotated and factors == (1, 1, 1, 1):
        factors = (*factors, 1.0)
    if len(factors) != rows.shape[-1]:
        expected = (
            "five numbers, for (x, y, w, h, angle)" if rotated else "four numbers, for (x, y, w, h)"
        )
        raise ValueError(f"weights must be {expected}, but got {weights!r}.")
    return rows, anchors, factors
