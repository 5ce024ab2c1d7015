"""NMS of rotated boxes: that of upright ones, with another rule for their overlap."""

from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._ops.selection.nms import Selection, check_and_select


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
    return check_and_select(boxes, *arguments)
