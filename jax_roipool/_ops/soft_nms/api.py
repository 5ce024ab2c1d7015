"""Soft-NMS."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.rows import take_selected
from jax_roipool._core.staging import result_type, staged
from jax_roipool._ops.nms.api import check_one_score_each, group_numbers
from jax_roipool._ops.soft_nms.primitives import soft_nms_p

_DEFAULT_SIGMA = 0.5


@result_type
class Rescored(NamedTuple):
    """The result of `soft_nms`.

    Attributes:
      indices: `[*B, size]` int32, in the order that the boxes were taken, then -1.
      scores: `[*B, size]`, each as it was when its box was taken, then `-inf`.
      valid: `[*B, size]` booleans, false where the index is -1.
    """

    indices: jax.Array
    scores: jax.Array
    valid: jax.Array

    def take(self, array: ArrayInput, fill: ArrayLike = 0) -> jax.Array:
        """The rows of `[*B, R, ...]` at the indices, and `fill` where not valid. Differentiable."""
        return take_selected(self.indices, self.valid, array, fill)


def soft_nms(
    boxes: ArrayInput,
    scores: ArrayInput,
    *,
    size: int,
    sigma: float = _DEFAULT_SIGMA,
    iou_threshold: ArrayLike | None = None,
    score_threshold: ArrayLike | None = 1e-3,
    groups: ArrayInput | None = None,
    valid: ArrayInput | None = None,
    implementation: Implementation = None,
) -> Rescored:
    """Soft-NMS (Bodla et al., 2017): overlapping boxes lose some of their score, not their place.

    Again and again, the best remaining box is taken, and the scores of the others are multiplied by
    `exp(-iou**2 / sigma)`. NaN scores take no part. It passes no gradient. The thresholds may be
    traced.

    Args:
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)`.
      scores: `[*B, R]` probabilities.
      size: the length of the result.
      sigma: the paper's and OpenCV's, which is twice TensorFlow's.
      iou_threshold: if given, the factor is `1 - iou` where the IoU is greater than this, and
        `sigma` is not used.
      score_threshold: it stops when no score is greater than this.
      groups: `[*B, R]` integers, such as classes. A box lowers only its own group's scores.
      valid: `[*B, R]` booleans; boxes marked false take no part.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `Rescored`.

    Example:
      >>> found = soft_nms([[0, 0, 10, 10], [0, 0, 10, 5]], [1, 0.5], size=2, iou_threshold=0.3)
      >>> found.scores.tolist()
      [1.0, 0.25]
    """
    boxes, scores = check.box_array("boxes", boxes), check.score_array("scores", scores)
    check_one_score_each(boxes, scores)
    real = check.widest_geometry_type(boxes, scores)
    sigma = min(max(check.positive("sigma", sigma), 1e-30), 1e30)  # so that float32 holds 1 / sigma
    if iou_threshold is not None and sigma != _DEFAULT_SIGMA:
        warnings.warn(
            f"soft_nms's sigma={sigma} is ignored, as iou_threshold chooses the linear rule. For "
            "the Gaussian rule, leave iou_threshold out.",
            stacklevel=2,
        )
    return _rescore(
        boxes,
        scores,
        group_numbers(groups, scores.shape),
        check.valid_mask(valid, scores.shape),
        check.threshold(
            "iou_threshold", 0 if iou_threshold is None else iou_threshold, real, low=0
        ),
        check.threshold(
            "score_threshold", -np.inf if score_threshold is None else score_threshold, real
        ),
        size=check.length("size", size),
        sigma=sigma if iou_threshold is None else 0.0,
        implementation=check.implementation(implementation),
    )


@staged
def _rescore(
    boxes: jax.Array,
    scores: jax.Array,
    groups: jax.Array | None,
    valid: jax.Array | None,
    *thresholds: Any,
    size: Any,
    sigma: float,
    implementation: Implementation,
) -> Rescored:
    real, batch = thresholds[0].dtype, scores.shape[:-1]
    operands = [
        boxes.astype(real),
        (scores if valid is None else jnp.where(valid, scores, -jnp.inf)).astype(real),
        jnp.zeros(scores.shape, jnp.int32) if groups is None else groups.astype(jnp.int32),
        jnp.broadcast_to(jnp.stack(thresholds), (*batch, 2)),
    ]
    indices, taken = soft_nms_p.bind(
        *sharding.agree(lax.stop_gradient(operands), len(batch)),
        size=size,
        sigma=sigma,
        implementation=implementation,
    )
    return Rescored(indices, taken.astype(scores.dtype), indices >= 0)
