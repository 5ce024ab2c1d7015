"""Other ways to write a box, and its area."""

from typing import Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import are_finite, area, differentiable_where

_Format: TypeAlias = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
# For the formats that hold a point and the sides: how far along each side the point is.
_ORIGINS = {"xywh": 0.0, "cxcywh": 0.5}


def box_area(boxes: ArrayInput) -> jax.Array:
    """`(x2 - x1) * (y2 - y1)`.

    Args:
      boxes: `[..., 4]` as `(x1, y1, x2, y2)`.

    Returns:
      `[...]`.

    Example:
      >>> box_area([[1, 1, 4, 3]]).tolist()
      [6.0]
    """
    return _area(check.box_array("boxes", boxes, ""))


@staged
def _area(boxes: jax.Array) -> jax.Array:
    return differentiable_where(are_finite(boxes), area, boxes)


def convert_boxes(boxes: ArrayInput, source: _Format, target: _Format) -> jax.Array:
    """Rewrites boxes in another format. Every other function takes `"xyxy"`.

    Args:
      boxes: `[..., 4]`.
      source: `"xyxy"` for corners, `"yxyx"` for TensorFlow's, `"xywh"` for COCO's top left corner
        and sides, or `"cxcywh"` for centre and sides.
      target: one of the same.

    Returns:
      `[..., 4]`.

    Example:
      >>> convert_boxes([10, 20, 4, 6], "cxcywh", "xyxy").tolist()
      [8.0, 17.0, 12.0, 23.0]
    """
    return _convert(
        check.box_array("boxes", boxes, ""),
        source=check.choice("source", source, get_args(_Format)),
        target=check.choice("target", target, get_args(_Format)),
    )


@staged
def _convert(boxes: jax.Array, *, source: str, target: str) -> jax.Array:
    a, b = boxes[..., :2], boxes[..., 2:]
    if source == "yxyx":
        a, b = a[..., ::-1], b[..., ::-1]
    if source in _ORIGINS and target in _ORIGINS:
        a = _moved(a, _ORIGINS[target] - _ORIGINS[source], b)
    elif source in _ORIGINS:
        a, b = _moved(a, -_ORIGINS[source], b), _moved(a, 1 - _ORIGINS[source], b)
    elif target in _ORIGINS:
        a, b = _moved(a, _ORIGINS[target], b - a), b - a
    if target == "yxyx":
        a, b = a[..., ::-1], b[..., ::-1]
    return jnp.concatenate([a, b], axis=-1)


def _moved(points: jax.Array, part: float, sides: jax.Array) -> jax.Array:
    """A point that stays does not read the sides, which may not be finite."""
    return points + part * sides if part else points
