"""Other ways to write a box, and its area."""

from typing import Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import are_finite, area, differentiable_where
from jax_roipool._ops.boxes.quadrilaterals import corners_of, least_rectangle, upright_sides

_Format: TypeAlias = Literal["xyxy", "yxyx", "xywh", "cxcywh", "cxcywhr", "xyxyxyxy"]
# The length of a row, where it is not four.
_NUMBERS = {"cxcywhr": 5, "xyxyxyxy": 8}
# For the formats that hold a point and the sides: how far along each side the point is.
_ORIGINS = {"xywh": 0.0, "cxcywh": 0.5}


def box_area(boxes: ArrayInput) -> jax.Array:
    """`(x2 - x1) * (y2 - y1)`.

    Args:
      boxes: `[..., 4]` as `(x1, y1, x2, y2)`.

    Returns:
      `[...]`.

    Raises:
      ValueError: if the rows do not have four numbers.

    Examples:
      >>> box_area([[1, 1, 4, 3]]).tolist()
      [6.0]
    """
    return _area(check.box_array("boxes", boxes, ""))


@staged
def _area(boxes: jax.Array) -> jax.Array:
    return differentiable_where(are_finite(boxes), area, boxes)


def convert_boxes(boxes: ArrayInput, source: _Format, target: _Format) -> jax.Array:
    """Rewrites boxes in another format. Other functions take `"xyxy"`, or if rotated `"cxcywhr"`.

    | format | row |
    | --- | --- |
    | `"xyxy"` | the top left and bottom right corners |
    | `"yxyx"` | those two corners with y before x, as in TensorFlow |
    | `"xywh"` | the top left corner and the sides, as in COCO |
    | `"cxcywh"` | the centre and the sides |
    | `"cxcywhr"` | the centre, the sides, and degrees anticlockwise |
    | `"xyxyxyxy"` | four corners, as in DOTA |

    To an upright format, a rotated box or four corners give the least upright box around them. Four
    corners, in any order, give as `"cxcywhr"` the rectangle of least area around them, with degrees
    in (-45, 45].

    Args:
      boxes: `[..., 4]`; `[..., 5]` for `"cxcywhr"`, and `[..., 8]` for `"xyxyxyxy"`.
      source: the format that the boxes have.
      target: the format to convert to.

    Returns:
      `[..., 4]`, `[..., 5]` or `[..., 8]`.

    Raises:
      ValueError: if a format is unknown, or the rows' length is not that of `source`.

    Examples:
      >>> convert_boxes([10, 20, 4, 6], "cxcywh", "xyxy").tolist()
      [8.0, 17.0, 12.0, 23.0]
      >>> convert_boxes([0, 0, 4, 0, 4, 2, 0, 2], "xyxyxyxy", "cxcywhr").tolist()
      [2.0, 1.0, 4.0, 2.0, 0.0]
    """
    source = check.choice("source", source, get_args(_Format))
    return _convert(
        check.box_array("boxes", boxes, "", _NUMBERS.get(source, 4)),
        source=source,
        target=check.choice("target", target, get_args(_Format)),
    )


@staged
def _convert(boxes: jax.Array, *, source: str, target: str) -> jax.Array:
    if source not in _NUMBERS:
        return _from_upright(boxes, source, target)
    if source == target:
        return boxes
    formula = _from_rotated if source == "cxcywhr" else _from_corners
    return differentiable_where(are_finite(boxes), lambda x: formula(x, target), boxes)


def _from_rotated(boxes: jax.Array, target: str) -> jax.Array:
    if target == "xyxyxyxy":
        return corners_of(boxes).reshape(*boxes.shape[:-1], 8)
    upright = jnp.concatenate([boxes[..., :2], upright_sides(boxes)], axis=-1)
    return _between_upright(upright, "cxcywh", target)


def _from_corners(boxes: jax.Array, target: str) -> jax.Array:
    points = boxes.reshape(*boxes.shape[:-1], 4, 2)
    if target == "cxcywhr":
        return least_rectangle(points)
    return _between_upright(jnp.concatenate([points.min(-2), points.max(-2)], -1), "xyxy", target)


def _from_upright(boxes: jax.Array, source: str, target: str) -> jax.Array:
    if target == "cxcywhr":
        degrees = jnp.zeros_like(boxes[..., :1])
        return jnp.concatenate([_between_upright(boxes, source, "cxcywh"), degrees], axis=-1)
    if target == "xyxyxyxy":
        x1, y1, x2, y2 = jnp.unstack(_between_upright(boxes, source, "xyxy"), axis=-1)
        return jnp.stack([x1, y1, x2, y1, x2, y2, x1, y2], axis=-1)
    return _between_upright(boxes, source, target)


def _between_upright(boxes: jax.Array, source: str, target: str) -> jax.Array:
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
