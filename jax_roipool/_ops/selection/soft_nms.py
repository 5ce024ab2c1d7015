"""Soft-NMS."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import Call, Result
from jax_roipool._core.division import ratio
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.rows import take_rows, take_selected
from jax_roipool._core.staging import result_type, staged
from jax_roipool._ops.boxes.geometry import area, intersection, unfused
from jax_roipool._ops.selection.exact_iou import iou_exceeds
from jax_roipool._ops.selection.nms import check_one_score_each, group_numbers
from jax_roipool._ops.selection.soft_decay import Winners
from jax_roipool._ops.selection.soft_slopes import with_slopes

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
    sigma: float | None = None,
    iou_threshold: ArrayLike | None = None,
    score_threshold: ArrayLike | None = 1e-3,
    groups: ArrayInput | None = None,
    valid: ArrayInput | None = None,
    implementation: Implementation = None,
) -> Rescored:
    """Soft-NMS (Bodla et al., 2017): overlapping boxes lose some of their score, not their place.

    Again and again, the best remaining box is taken, and the scores of the others are multiplied by
    `exp(-iou**2 / sigma)`. A score of NaN or `-inf` takes no part. The returned scores are
    differentiable in the scores and the boxes, with the order held fixed. The thresholds may be
    traced. The time goes at most as `size * R`.

    Args:
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)`.
      scores: `[*B, R]` probabilities.
      size: the length of the result.
      sigma: the width of the Gaussian as the paper and OpenCV define it, which is twice
        TensorFlow's. `None` means 0.5.
      iou_threshold: if given, the factor is `1 - iou` where the IoU is greater than this.
      score_threshold: boxes are taken until no remaining score is greater than this.
      groups: `[*B, R]` integers, such as classes. A box lowers only its own group's scores.
      valid: `[*B, R]` booleans; boxes marked false take no part.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `Rescored`.

    Raises:
      ValueError: if the shapes do not fit together, `iou_threshold` is not in `[0, 1]`, `size` or
        `sigma` is not positive, or both `sigma` and `iou_threshold` are given.
      TypeError: if `groups` are not integers, or `size` is traced.

    Examples:
      >>> found = soft_nms([[0, 0, 10, 10], [0, 0, 10, 5]], [1, 0.5], size=2, iou_threshold=0.3)
      >>> found.scores.tolist()
      [1.0, 0.25]
    """
    boxes, scores = check.box_array("boxes", boxes), check.score_array("scores", scores)
    check_one_score_each(boxes, scores)
    real = check.widest_geometry_type(boxes, scores)
    if sigma is not None and iou_threshold is not None:
        raise ValueError(
            f"Give sigma for the Gaussian rule or iou_threshold for the linear one, but got both: "
            f"{sigma} and {iou_threshold}. Leave one out."
        )
    sigma = check.positive("sigma", _DEFAULT_SIGMA if sigma is None else sigma)
    sigma = min(max(sigma, 1e-30), 1e30)  # so that float32 holds 1 / sigma
    return _rescore(
        boxes,
        scores,
        group_numbers(groups, scores.shape),
        check.valid_mask(valid, scores.shape),
        check.iou_threshold("iou_threshold", 0 if iou_threshold is None else iou_threshold, real),
        check.score_threshold(score_threshold, real),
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
    iou_threshold: Any,
    score_threshold: Any,
    *,
    size: Any,
    sigma: float,
    implementation: Implementation,
) -> Rescored:
    real, batch = iou_threshold.dtype, scores.shape[:-1]
    operands = _Candidates(
        boxes.astype(real),
        (scores if valid is None else jnp.where(valid, scores, -jnp.inf)).astype(real),
        jnp.zeros(scores.shape, jnp.int32) if groups is None else groups.astype(jnp.int32),
        jnp.broadcast_to(jnp.stack([iou_threshold, score_threshold]), (*batch, 2)),
    )
    operands = sharding.agree(operands, len(batch))
    indices, taken = _soft_nms_p(
        lax.stop_gradient(operands), _Settings(size, sigma, implementation)
    )
    winners = Winners(
        boxes=take_rows(operands.boxes, indices),
        scores=take_rows(operands.scores, indices),
        groups=take_rows(operands.groups, indices),
        valid=indices >= 0,
        iou_threshold=operands.thresholds[..., :1],
    )
    return Rescored(indices, with_slopes(sigma, taken, winners).astype(scores.dtype), winners.valid)


class _Candidates(NamedTuple):
    boxes: jax.Array  # [*B, R, 4]
    scores: jax.Array  # [*B, R]; NaN and -inf take no part
    groups: jax.Array  # [*B, R]
    thresholds: jax.Array  # [*B, 2]: for the IoU, and for the scores


class _Settings(NamedTuple):
    size: Any
    sigma: float  # 0 for the linear rule
    implementation: Implementation


# The step, the scores that remain (NaN once taken), and the two results.
_State = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def _take_one_by_one(operands: _Candidates, settings: _Settings) -> list[jax.Array]:
    """The plain version: a loop that takes one box a step."""
    (boxes, scores, groups, thresholds), (size, sigma, _) = operands, settings
    shape, axis = (*scores.shape[:-1], size), scores.ndim - 1
    nothing = jnp.full(shape, -1, jnp.int32), jnp.full(shape, -jnp.inf, scores.dtype)
    if 0 in scores.shape:
        return list(nothing)
    iou_threshold, lowest = thresholds[..., :1], jnp.fmax(thresholds[..., 1:], -jnp.inf)
    areas = area(boxes)

    def take_best(state: _State) -> _State:
        step, remaining, indices, taken = state
        eligible = jnp.where(remaining > lowest, remaining, -jnp.inf)
        best, score = (
            lax.argmax(eligible, axis, jnp.int32)[..., None],
            eligible.max(-1, keepdims=True),
        )
        winner = jnp.take_along_axis(boxes, best[..., None], -2, mode="clip")
        shared = intersection(winner, boxes)
        iou = ratio(shared, unfused(area(winner)) + unfused(areas) - unfused(shared))
        decays = iou_exceeds(shared, area(winner), areas, iou_threshold)
        decays &= groups == jnp.take_along_axis(groups, best, -1, mode="clip")
        factor = jnp.exp(-iou * iou / sigma) if sigma else 1 - iou
        remaining = jnp.where(decays & (score > lowest), remaining * factor, remaining)
        return (
            step + 1,
            jnp.where(
                lax.broadcasted_iota(jnp.int32, scores.shape, axis) == best, jnp.nan, remaining
            ),
            lax.dynamic_update_slice_in_dim(
                indices, jnp.where(score > lowest, best, -1), step, axis
            ),
            lax.dynamic_update_slice_in_dim(taken, score, step, axis),
        )

    def goes_on(state: _State) -> jax.Array:
        return jnp.logical_and(state[0] < size, (state[1] > lowest).any())

    return list(lax.while_loop(goes_on, take_best, (jnp.int32(0), scores, *nothing))[2:])


def _kernel(call: Call, operands: _Candidates, settings: _Settings) -> list[jax.Array]:
    remaining = operands.scores.shape[-1:], operands.scores.dtype
    return call("jax_roipool_soft_nms_v1", *operands, workspaces=[remaining], sigma=settings.sigma)


def _results(operands: _Candidates, settings: _Settings) -> list[Result]:
    return [((settings.size,), jnp.int32), ((settings.size,), operands.boxes.dtype)]


_soft_nms_p = NamedPrimitive(
    Operator[_Candidates, _Settings](
        name="soft_nms",
        batch_rank=lambda operands: operands.scores.ndim - 1,
        results=_results,
        plain=_take_one_by_one,
        kernels={"cpu": _kernel, "cuda": _kernel},
    )
)
