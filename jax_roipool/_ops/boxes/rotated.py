"""The corners of rotated boxes, and the IoU of partners."""

from typing import Literal

import jax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes import rotated_geometry as plain
from jax_roipool._ops.boxes.geometry import are_finite, differentiable_where
from jax_roipool._ops.boxes.probiou import paired_probiou
from jax_roipool._ops.boxes.quadrilaterals import corners_of


def rotated_box_corners(boxes: ArrayInput) -> jax.Array:
    """The corners that are top left, top right, bottom right and bottom left at 0 degrees.

    Args:
      boxes: `[..., 5]` as `(cx, cy, w, h, degrees)`, anticlockwise as seen with y down.

    Returns:
      `[..., 4, 2]` as `(x, y)`.

    Raises:
      ValueError: if the rows do not have five numbers.

    Examples:
      >>> rotated_box_corners([5, 5, 4, 2, 90]).tolist()
      [[4.0, 7.0], [4.0, 3.0], [6.0, 3.0], [6.0, 7.0]]
    """
    return _corners(check.box_array("boxes", boxes, "", numbers=5))


@staged
def _corners(boxes: jax.Array) -> jax.Array:
    return differentiable_where(are_finite(boxes), corners_of, boxes)


def paired_rotated_box_iou(
    a: ArrayInput, b: ArrayInput, *, kind: Literal["iou", "probiou"] = "iou"
) -> jax.Array:
    """`rotated_box_iou` of each box with its partner. One minus the result is a loss.

    Args:
      a: `[..., 5]` as `(cx, cy, w, h, degrees)`.
      b: `[..., 5]`, broadcast against `a`.
      kind: `"iou"`, or `"probiou"` (Llerena et al. 2021), which also pulls boxes that are just
        apart. It takes each box as a Gaussian with variances `w^2 / 12` and `h^2 / 12` along its
        axes, and is `1 - sqrt(1 - exp(-D))` for their Bhattacharyya distance `D`.

    Returns:
      `[...]`.

    Raises:
      ValueError: if the shapes do not fit together, or `kind` is unknown.

    Examples:
      >>> paired_rotated_box_iou([0, 0, 4, 2, 0], [[0, 0, 2, 2, 90], [0, 0, 2, 4, 90]]).tolist()
      [0.5, 1.0]
    """
    a = check.box_array("a", a, "", numbers=5, sibling="paired_box_iou")
    b = check.box_array("b", b, "", numbers=5, sibling="paired_box_iou")
    check.check_broadcast("a and b", a.shape[:-1], b.shape[:-1])
    return _paired(a, b, kind=check.choice("kind", kind, ("iou", "probiou")))


@staged
def _paired(a: jax.Array, b: jax.Array, *, kind: str) -> jax.Array:
    formula = plain.paired_iou if kind == "iou" else paired_probiou
    return formula(*sharding.broadcast_together(a, b))
