"""NMS within each class of a table of scores."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.order import score_floor
from jax_roipool._core.rows import take_rows, take_selected
from jax_roipool._core.staging import result_type, staged
from jax_roipool._ops.selection.multiclass_best import keep_best_classes
from jax_roipool._ops.selection.multiclass_primitives import Settings, Table, multiclass_nms_p


@result_type
class Detections(NamedTuple):
    """The result of `multiclass_nms` and `merge_tiles`, best score first.

    Attributes:
      boxes: `[*B, size, 4]`, or 5 if rotated; zeros where not valid.
      scores: `[*B, size]`; `-inf` where not valid.
      classes: `[*B, size]` int32: indices along `K`, or the classes that were given; -1 where not
        valid.
      indices: `[*B, size]` int32 indices along `R`, or along all the tiles' rows; -1 where not
        valid.
      valid: `[*B, size]` booleans, false on rows that only fill up the result.
    """

    boxes: jax.Array
    scores: jax.Array
    classes: jax.Array
    indices: jax.Array
    valid: jax.Array

    def take(self, array: ArrayInput, fill: ArrayLike = 0) -> jax.Array:
        """The rows of `[*B, R, ...]` at the indices, and `fill` where not valid. Differentiable."""
        return take_selected(self.indices, self.valid, array, fill)


def multiclass_nms(
    boxes: ArrayInput,
    scores: ArrayInput,
    iou_threshold: ArrayLike,
    *,
    size: int,
    score_threshold: ArrayLike | None = None,
    pre_nms_size: int | None = None,
    valid: ArrayInput | None = None,
    implementation: Implementation = None,
    best_class_only: bool = False,
    rotated: bool = False,
) -> Detections:
    """A detector's last step: suppresses within each class, and returns the best of all classes.

    Each box is a candidate in each class where its score is not NaN or `-inf`. Of equal scores, the
    lower `r * K + k` comes first. The returned boxes and scores are differentiable, with the choice
    of boxes held fixed. The thresholds may be traced.

    Args:
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)`, or `[*B, R, K, 4]` with a box for each class.
      scores: `[*B, R, K]`, without a column for the background.
      iou_threshold: as in `nms`.
      size: how many detections to return for each image.
      score_threshold: candidates that score this or less take no part.
      pre_nms_size: how many of the best candidates to consider; all by default.
      valid: `[*B, R]` or `[*B, R, K]` booleans; candidates marked false take no part.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.
      best_class_only: whether each row is a candidate only in its best class that is valid and not
        NaN, the first of equals, as in YOLO by default.
      rotated: whether the boxes are `(cx, cy, w, h, degrees)`, to be compared as in `rotated_nms`.

    Returns:
      `Detections`.

    Raises:
      ValueError: if the shapes do not fit together, `iou_threshold` is not in `[0, 1]`, or a size
        is not positive.
      TypeError: if a size is traced.

    Examples:
      >>> boxes, scores = [[0, 0, 10, 10], [1, 1, 10, 10]], [[0.9, 0.1], [0.8, 0.7]]
      >>> found = multiclass_nms(boxes, scores, 0.5, size=3)
      >>> found.indices.tolist(), found.classes.tolist()
      ([0, 1, -1], [0, 1, -1])
    """
    boxes = check.upright_or_rotated("boxes", boxes, check.flag("rotated", rotated))
    scores, numbers = check.score_array("scores", scores), boxes.shape[-1]
    if scores.ndim < 2:
        raise ValueError(
            f"scores must have shape [..., R, K], but got {scores.shape}. For one score for each "
            "box, use nms."
        )
    check.check_limit("R*K of scores", scores.shape[-2] * scores.shape[-1], check.MAX_INDEX)

    def leading_axes(rank: int) -> check.Shape:
        return scores.shape if rank == scores.ndim else scores.shape[:-1]

    if boxes.shape[-2:] != (1, numbers) or boxes.shape[:-2] != scores.shape[:-1]:
        meaning = "a box for each row of scores, or for each score"
        check.check_shape("boxes", boxes, (*leading_axes(boxes.ndim - 1), numbers), meaning)
    if valid is not None:
        valid = check.any_array("valid", valid)
        valid = check.valid_mask(valid, leading_axes(valid.ndim))
    return _detect(
        boxes,
        scores,
        valid,
        check.iou_threshold("iou_threshold", iou_threshold, boxes.dtype),
        check.score_threshold(score_threshold, check.geometry_type(scores.dtype)),
        size=check.length("size", size),
        candidates=check.MAX_INDEX
        if pre_nms_size is None
        else check.length("pre_nms_size", pre_nms_size),
        best_class_only=check.flag("best_class_only", best_class_only),
        implementation=check.implementation(implementation),
    )


@staged
def _detect(
    boxes: jax.Array,
    scores: jax.Array,
    valid: Any,
    threshold: Any,
    score_threshold: Any,
    *,
    size: Any,
    candidates: Any,
    best_class_only: bool,
    implementation: Implementation,
) -> Detections:
    *batch, rows, classes = scores.shape
    numbers = boxes.shape[-1]
    if classes == 0:
        boxes, scores, valid = (
            jnp.zeros((*batch, 0, numbers), boxes.dtype),
            scores.reshape(*batch, 0, 1),
            None,
        )
        rows, classes = 0, 1
    boxes = boxes if boxes.ndim > scores.ndim else boxes[..., None, :]
    valid = jnp.ones((*batch, rows), bool) if valid is None else valid
    table = Table(
        boxes,
        scores,
        valid if valid.ndim == scores.ndim else valid[..., None],
        jnp.broadcast_to(threshold, batch),
        jnp.broadcast_to(score_floor(score_threshold), batch),
    )
    table = sharding.agree(table, len(batch))
    boxes, scores = table.boxes, table.scores
    widened = table._replace(scores=scores.astype(check.geometry_type(scores.dtype)))
    [kept] = (keep_best_classes if best_class_only else multiclass_nms_p)(
        lax.stop_gradient(widened), Settings(candidates, size, implementation)
    )
    found, per_row = kept >= 0, boxes.shape[-2]
    row, label = (jnp.where(found, x, -1) for x in (kept // classes, kept % classes))
    return Detections(
        take_rows(boxes.reshape(*batch, rows * per_row, numbers), row if per_row == 1 else kept),
        take_rows(scores.reshape(*batch, rows * classes), kept, -jnp.inf),
        label,
        row,
        found,
    )
