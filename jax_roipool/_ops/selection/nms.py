"""Non-maximum suppression."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.order import count_below, passes, score_floor
from jax_roipool._core.rows import take_selected
from jax_roipool._core.staging import result_type, staged
from jax_roipool._ops.selection.rank import rank
from jax_roipool._ops.selection.suppress import suppress


@result_type
class Selection(NamedTuple):
    """The result of `nms` and `sample_boxes`.

    Attributes:
      indices: `[*B, size]` int32; the chosen boxes, then -1.
      valid: `[*B, size]` booleans, false where the index is -1.
    """

    indices: jax.Array
    valid: jax.Array

    def take(self, array: ArrayInput, fill: ArrayLike = 0) -> jax.Array:
        """The rows of `[*B, R, ...]` at the indices, and `fill` where not valid. Differentiable."""
        return take_selected(self.indices, self.valid, array, fill)


def nms(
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
    """Greedy non-maximum suppression with a result of static size.

    Keeps the boxes that torchvision's `nms` keeps.

    - Boxes are visited by falling score. Of equal scores, the lower index comes first. A score of
      NaN or `-inf` takes no part. Integer scores above 2^24 can tie.
    - A kept box suppresses a later one if `inter / (area_a + area_b - inter) > iou_threshold`. That
      is computed in float32 (float64 for float64 boxes), threshold included, with no fused
      multiply-add.
    - Boxes without area, inverted or with a NaN overlap nothing.
    - The thresholds may be traced. A traced `iou_threshold` that is negative counts as 0.

    Args:
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)`.
      scores: `[*B, R]`, compared as float32 or float64.
      iou_threshold: a kept box suppresses a later one whose IoU with it is greater than this.
      size: the length of the result; `R` by default, and it may be larger.
      score_threshold: boxes that score this or less take no part.
      groups: `[*B, R]` integers, such as classes. Only boxes of one group suppress each other.
      valid: `[*B, R]` booleans; boxes marked false take no part.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      A `Selection` of `indices` and `valid`, both `[*B, size]`, best score first.

    Raises:
      ValueError: if the shapes do not fit together, `iou_threshold` is not in `[0, 1]`, or `size`
        is not positive.
      TypeError: if `groups` are not integers, or `size` is traced.

    Examples:
      >>> boxes = [[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]]
      >>> nms(boxes, [0.8, 0.9, 0.7], 0.5).indices.tolist()
      [1, 2, -1]
      >>> nms(boxes, [0.8, 0.9, 0.7], 0.5).take(boxes).tolist()
      [[1, 1, 10, 10], [20, 20, 30, 30], [0, 0, 0, 0]]
    """
    boxes = check.box_array("boxes", boxes, sibling="rotated_nms")
    arguments = scores, iou_threshold, size, score_threshold, groups, valid, implementation
    return check_and_select(boxes, *arguments)


def check_and_select(
    boxes: jax.Array,
    scores: Any,
    iou_threshold: Any,
    size: Any,
    score_threshold: Any,
    groups: Any,
    valid: Any,
    implementation: Any,
) -> Selection:
    scores = check.real_array("scores", scores)
    check_one_score_each(boxes, scores)
    threshold = check.iou_threshold("iou_threshold", iou_threshold, boxes.dtype)
    return select(
        boxes,
        scores,
        group_numbers(groups, scores.shape),
        check.valid_mask(valid, scores.shape),
        threshold,
        check.score_threshold(score_threshold, scores.dtype),
        size=scores.shape[-1] if size is None else check.length("size", size),
        implementation=check.implementation(implementation),
    )


def check_one_score_each(boxes: jax.Array, scores: jax.Array) -> None:
    fits_multiclass = scores.ndim == boxes.ndim and boxes.shape[-1] == 4
    remedy = "For a score for each class, use multiclass_nms." * fits_multiclass
    check.check_shape("scores", scores, boxes.shape[:-1], "one entry for each box", remedy)
    check.check_limit("The number of boxes", scores.shape[-1], check.MAX_INDEX)


def group_numbers(groups: Any, shape: check.Shape) -> Any:
    """As int32 or booleans. Wider groups are renumbered, as cutting them short could merge two."""
    if groups is None:
        return None
    array = check.integer_array("groups", groups, shape)
    if array.dtype == bool:
        return array
    if array.dtype.itemsize <= 4:
        return array.astype(np.int32)
    if isinstance(array, np.ndarray):
        return np.unique(array, return_inverse=True)[1].reshape(shape).astype(np.int32)
    place = jnp.vectorize(lambda row: count_below(jnp.sort(row), row), signature="(n)->(n)")
    return jnp.asarray(place(array), jnp.int32)


@staged
def select(
    boxes: jax.Array,
    scores: jax.Array,
    groups: jax.Array | None,
    valid: jax.Array | None,
    threshold: Any,
    score_threshold: Any,
    *,
    size: Any,
    implementation: Implementation,
) -> Selection:
    boxes, scores = lax.stop_gradient((boxes, scores))
    high_enough = passes(scores, score_floor(score_threshold))
    valid = high_enough if valid is None else valid & high_enough
    order = rank(scores, valid, scores.shape[-1], implementation)
    kept = suppress(
        boxes,
        None if groups is None else groups.astype(jnp.int32),
        order,
        threshold,
        size=size,
        implementation=implementation,
    )
    return Selection(kept, kept >= 0)
