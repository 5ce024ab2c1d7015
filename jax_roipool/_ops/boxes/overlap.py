"""How much boxes overlap."""

import functools
import math
from typing import Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.division import ratio
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import (
    are_finite,
    area,
    centres,
    differentiable_where,
    intersection,
    sides,
    unfused,
    unless_zero,
)

_Kind: TypeAlias = Literal["iou", "giou", "diou", "ciou", "ioa", "ios"]
_EPSILON = 1e-7  # torchvision's, in DIoU and CIoU


def box_iou(a: ArrayInput, b: ArrayInput, *, kind: _Kind = "iou") -> jax.Array:
    """The intersection over union of every pair of boxes; 0 for two boxes without area.

    A negative side counts as 0: the box then ends where it begins.

    Args:
      a: `[*B, M, 4]` as `(x1, y1, x2, y2)`.
      b: `[*B, N, 4]`. The leading axes broadcast.
      kind: `"iou"`; generalised, distance or complete IoU as `"giou"`, `"diou"` or `"ciou"`;
        `"ioa"`, the intersection over the area of `b`; or `"ios"`, the intersection over the
        smaller area.

    Returns:
      `[*B, M, N]`.

    Raises:
      ValueError: if the shapes do not fit together, or `kind` is unknown.

    Examples:
      >>> box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1], [5, 5, 6, 6]]).tolist()
      [[0.5, 0.0]]
    """
    a = check.box_array("a", a, "M", sibling="rotated_box_iou")
    b = check.box_array("b", b, "N", sibling="rotated_box_iou")
    check.check_broadcast("a and b", a.shape[:-2], b.shape[:-2])
    return _all_pairs(a, b, kind=check.choice("kind", kind, get_args(_Kind)))


def paired_box_iou(a: ArrayInput, b: ArrayInput, *, kind: _Kind = "iou") -> jax.Array:
    """`box_iou` of each box with its partner. One minus the result is the loss of that kind.

    Args:
      a: `[..., 4]` as `(x1, y1, x2, y2)`.
      b: `[..., 4]`, broadcast against `a`.
      kind: as in `box_iou`. The weight of CIoU's last term passes no gradient, as in torchvision.

    Returns:
      `[...]`.

    Raises:
      ValueError: if the shapes do not fit together, or `kind` is unknown.

    Examples:
      >>> paired_box_iou([0, 0, 1, 1], [[0, 0, 2, 1], [3, 0, 4, 1]], kind="giou").tolist()
      [0.5, -0.5]
    """
    a = check.box_array("a", a, "", sibling="paired_rotated_box_iou")
    b = check.box_array("b", b, "", sibling="paired_rotated_box_iou")
    check.check_broadcast("a and b", a.shape[:-1], b.shape[:-1])
    return _paired(a, b, kind=check.choice("kind", kind, get_args(_Kind)))


@staged
def _all_pairs(a: jax.Array, b: jax.Array, *, kind: str) -> jax.Array:
    return _paired(a[..., :, None, :], b[..., None, :, :], kind=kind)


@staged
def _paired(a: jax.Array, b: jax.Array, *, kind: str) -> jax.Array:
    # The gradient is cut off pair by pair. Otherwise a box that is not finite would put a NaN in
    # every partner's gradient.
    formula = functools.partial(overlap, kind=kind)
    pairs = sharding.broadcast_together(without_negative_sides(a), without_negative_sides(b))
    return differentiable_where(are_finite(a, b), formula, *pairs)


def without_negative_sides(boxes: jax.Array) -> jax.Array:
    low, high = boxes[..., :2], boxes[..., 2:]
    return jnp.concatenate([low, jnp.where(high < low, low, high)], axis=-1)


def overlap(a: jax.Array, b: jax.Array, kind: str = "iou") -> jax.Array:
    shared = unfused(intersection(a, b))
    if kind == "ioa":
        return ratio(shared, unless_zero(area(b)))
    if kind == "ios":
        return ratio(shared, unless_zero(jnp.minimum(area(a), area(b))))
    union = unfused(area(a)) + unfused(area(b)) - shared
    iou = ratio(shared, unless_zero(union))
    if kind == "iou":
        return iou
    hull = jnp.maximum(a[..., 2:], b[..., 2:]) - jnp.minimum(a[..., :2], b[..., :2])
    if kind == "giou":
        hull_area = hull[..., 0] * hull[..., 1]
        return iou - ratio(hull_area - union, unless_zero(hull_area))
    diou = iou - ratio(_squared(centres(a) - centres(b)), _squared(hull) + _EPSILON)
    if kind == "diou":
        return diou
    mismatch = (2 / math.pi * (_aspect_angle(a) - _aspect_angle(b))) ** 2
    return diou - lax.stop_gradient(ratio(mismatch, 1 - iou + mismatch + _EPSILON)) * mismatch


def _squared(vectors: jax.Array) -> jax.Array:
    return vectors[..., 0] ** 2 + vectors[..., 1] ** 2


def _aspect_angle(boxes: jax.Array) -> jax.Array:
    """`atan(w / h)`, and 0 for a point. The divisor is the longer side, so nothing overflows."""
    w, h = jnp.unstack(sides(boxes), axis=-1)
    is_wide = abs(w) > abs(h)
    angle = jnp.arctan(ratio(jnp.where(is_wide, h, w), unless_zero(jnp.where(is_wide, w, h))))
    return jnp.where(
        is_wide, jnp.where(angle < 0, -math.pi / 2 - angle, math.pi / 2 - angle), angle
    )
