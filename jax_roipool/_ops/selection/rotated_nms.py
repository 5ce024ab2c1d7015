"""NMS of rotated boxes: that of upright ones, with another rule for their overlap."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.boxes.rotated_geometry import paired_iou
from jax_roipool._ops.selection.indices import indices_result
from jax_roipool._ops.selection.nms import Selection, check_and_select
from jax_roipool._ops.selection.suppress import SuppressCall
from jax_roipool._ops.selection.xla import keep_in_groups


def rotated_nms(
    boxes: ArrayInput,
    scores: ArrayInput,
    iou_threshold: ArrayLike,
    *,
    size: int | None = None,
    score_threshold: ArrayLike | None = None,
    groups: ArrayInput | None = None,
    valid: ArrayInput | None = None,
    implementation: Implementation = None,
) -> Selection:
    """`nms` by the IoU of rotated boxes. Its other rules are those of `nms`.

    Args:
      boxes: `[*B, R, 5]` as `(cx, cy, w, h, degrees)`, anticlockwise as seen with y down.
      scores: `[*B, R]`, compared as float32 or float64.
      iou_threshold: a kept box suppresses a later one whose IoU with it is greater than this.
      size: the length of the result; `R` by default, and it may be larger.
      score_threshold: boxes that score this or less take no part.
      groups: `[*B, R]` integers, such as classes. Only boxes of one group suppress each other.
      valid: `[*B, R]` booleans; false marks padding.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      A `Selection` of `indices` and `valid`, both `[*B, size]`.

    Raises:
      ValueError: if the shapes do not fit together, `iou_threshold` is not in `[0, 1]`, or `size`
        is not positive.
      TypeError: if `groups` are not integers, or `size` is traced.

    Examples:
      >>> boxes = [[0, 0, 9, 1, 45], [0, 0, 9, 1, 46], [0, 0, 9, 1, -45]]
      >>> rotated_nms(boxes, [0.8, 0.9, 0.7], 0.5).indices.tolist()
      [1, 2, -1]
    """
    boxes = check.box_array("boxes", boxes, numbers=5, sibling="nms")
    arguments = scores, iou_threshold, size, score_threshold, groups, valid, implementation
    return check_and_select(rotated_suppress_p, boxes, *arguments)


def rotated_overlaps(a: jax.Array, b: jax.Array, threshold: jax.Array) -> jax.Array:
    return paired_iou(a, b) > jnp.maximum(threshold, 0)


def _suppress_plainly(*operands: jax.Array, size: Any, **_: Any) -> list[jax.Array]:
    return keep_in_groups(rotated_overlaps, operands, size)


_CALL = SuppressCall("jax_roipool_rotated_suppress_v1", "jax_roipool_rotated_suppress_v2")

rotated_suppress_p = make_primitive(
    Operator(
        name="rotated_nms_suppress",
        kernels={"cpu": _CALL.on_cpu, "cuda": _CALL.on_cuda},
        results=indices_result,
        plain=_suppress_plainly,
        last_operand_rank=1,
    )
)
