"""The task-aligned assigner (Feng et al. 2021, "TOOD")."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import Result, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.order import saturated_int32
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.regions import nan_where
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import are_finite, centres, sides
from jax_roipool._ops.boxes.overlap import overlap, without_negative_sides
from jax_roipool._ops.selection.indices import at, places_of
from jax_roipool._ops.targets.matches import (
    MAX_TRUTHS,
    Matches,
    entry_mask,
    entry_shape,
    fold_valid_truths,
    rows_at,
)

_TRUTHS_IN_A_STEP = 8


class _Operands(NamedTuple):
    scores: jax.Array  # [*B, R, K]
    boxes: jax.Array  # [*B, R, 4]
    points: jax.Array  # [*B, R, 2]
    truth: jax.Array  # [*B, G, 4]
    labels: jax.Array  # [*B, G], below K; -1 for padding


class _Settings(NamedTuple):
    per_truth: int
    alpha: float
    beta: float
    min_side: float
    implementation: Implementation


def match_task_aligned(
    scores: ArrayInput,
    boxes: ArrayInput,
    points: ArrayInput,
    truth: ArrayInput,
    labels: ArrayInput,
    *,
    per_truth: int = 10,
    alpha: float = 0.5,
    beta: float = 6.0,
    min_side: float = 0.0,
    truth_valid: ArrayInput | None = None,
    implementation: Implementation = None,
) -> tuple[Matches, jax.Array]:
    """The assigner of TOOD, PP-YOLOE and YOLOv8: each truth takes the rows that predict it best.

    1. A row is a candidate of a truth if the row's point is strictly inside the truth.
    2. A candidate's overlap is `u = max(CIoU(truth, box), 0)`, and its alignment is
       `t = score[row, label]**alpha * u**beta`. `u` is 0 for a box that is not finite, and `t` is 0
       for a score that is NaN.
    3. Each truth chooses its `per_truth` candidates of highest `t`, the lower row of equals, and
       none whose `t` is 0.
    4. A row that several truths chose goes to the truth of highest `u` among all truths that have
       the row as a candidate, the first of equals. Rows that no truth chose are `negative`.
    5. A row's weight is `t * max(u) / (max(t) + 1e-9)`, with the maxima over its truth's rows.

    If a candidate's score is negative, as logits are, or a valid truth's label is `K` or more, all
    of that image's weights are NaN. Matches and weights are constants, and pass no gradient.

    Args:
      scores: `[*B, R, K]` probabilities.
      boxes: `[*B, R, 4]` predictions, as `(x1, y1, x2, y2)`.
      points: `[R, 2]` or `[*B, R, 2]`, as `(x, y)`; see `grid_points`.
      truth: `[*B, G, 4]`. A truth that is not finite is padding.
      labels: `[*B, G]` integers. A negative label marks padding.
      per_truth: how many rows a truth chooses.
      alpha: the power of the score.
      beta: the power of the overlap.
      min_side: for step 1 only, a shorter side is grown to this about its centre, so that a small
        truth has candidates.
      truth_valid: `[*B, G]` booleans; false marks padding.
      implementation: `"native"`, `"xla"`, or `None`. Only the CPU has a kernel; elsewhere every
        value means plain JAX.

    Returns:
      `Matches`, and the `[*B, R]` weights, which are 0 for negatives. A weight is the target of its
      row's score, and the factor of its box's loss.

    Raises:
      ValueError: if the shapes do not fit together, a setting is negative, or `per_truth` is 0.
      TypeError: if `labels` are not integers.

    Examples:
      >>> points, boxes = [[2, 2], [6, 2], [12, 2]], [[0, 0, 8, 4], [0, 0, 7, 4], [0, 0, 8, 4]]
      >>> matches, weights = match_task_aligned(
      ...     [[1], [1], [1]], boxes, points, [[0, 0, 8, 4]], [0], per_truth=1
      ... )
      >>> matches.indices.tolist(), weights.tolist()
      ([0, -1, -1], [1.0, 0.0, 0.0])
    """
    scores, boxes = check.score_array("scores", scores), check.box_array("boxes", boxes)
    points = check.box_array("points", points, numbers=2)
    truth = check.box_array("truth", truth, "G")
    if scores.ndim < 2:
        raise ValueError(f"scores must have shape [..., R, K], but got {scores.shape}.")
    *batch, rows, _ = scores.shape
    check.check_limit("The number of rows", rows, check.MAX_INDEX)
    check.check_shape("boxes", boxes, (*batch, rows, 4), "a box for each row of scores")
    if points.shape != (rows, 2):
        meaning = f"a point for each row of scores, or {(rows, 2)} for all images"
        check.check_shape("points", points, (*batch, rows, 2), meaning)
    check.check_limit("The number of truths", truth.shape[-2], MAX_TRUTHS)
    each_truth = (*batch, truth.shape[-2])
    check.check_shape("truth", truth, (*each_truth, 4), "the leading axes of scores")
    labels = check.any_array("labels", labels)
    settings = _Settings(
        check.integer("per_truth", per_truth),
        check.number("alpha", alpha, low=0),
        check.number("beta", beta, low=0),
        check.number("min_side", min_side, low=0),
        check.implementation(implementation),
    )
    return _match(
        (scores, boxes, points, truth),
        check.integer_array("labels", labels, entry_shape("labels", labels, each_truth)),
        entry_mask("truth_valid", truth_valid, each_truth),
        settings=settings,
    )


@staged
def _match(
    arrays: Any, labels: Any, valid: Any, *, settings: _Settings
) -> tuple[Matches, jax.Array]:
    scores, boxes, points, truth = lax.stop_gradient(arrays)
    real = check.widest_geometry_type(scores, boxes, points, truth)
    labels = saturated_int32(labels)  # a narrow type might not hold the number of classes
    is_live = are_finite(truth) & (True if valid is None else valid)
    is_unknown = is_live & (labels >= scores.shape[-1])
    labels = jnp.where(is_live & ~is_unknown & (labels >= 0), labels, -1)
    points = jnp.broadcast_to(points, (*boxes.shape[:-1], 2))
    boxes, points, truth = (x.astype(real) for x in (boxes, points, truth))
    operands = _Operands(scores, boxes, points, truth, labels)
    indices, weights = _match_p(operands, settings)
    weights += nan_where(is_unknown.any(-1, keepdims=True), real)
    return Matches(indices, indices >= 0, indices < 0), weights


class _Claims(NamedTuple):
    """For each row, what the truths so far want of it."""

    choices: jax.Array  # how many truths chose the row
    chooser: jax.Array  # the last truth that chose the row, or -1
    closest: jax.Array  # the truth of highest overlap that has the row as a candidate
    most_overlap: jax.Array
    is_negative: jax.Array  # whether the row, as any truth's candidate, has a negative score


def _match_plainly(operands: _Operands, settings: _Settings) -> list[jax.Array]:
    scores, boxes, points, truth, labels = operands
    shape = boxes.shape[:-1]
    nobody = jnp.full(shape, -1, jnp.int32)
    if 0 in (*scores.shape, *labels.shape):
        return [nobody, jnp.zeros(shape, boxes.dtype)]
    boxes = without_negative_sides(jnp.where(are_finite(boxes)[..., None], boxes, 0))
    truth = without_negative_sides(truth)

    def take_truths(claims: _Claims, indices: jax.Array) -> _Claims:
        """The arrays in this function are `[*B, truths, R]`."""
        own = rows_at(truth, indices)[..., None, :]
        is_candidate = _is_inside(points[..., None, :, :], own, settings.min_side)
        is_candidate &= (indices >= 0)[..., None]
        overlaps = _overlap(own, boxes[..., None, :, :])
        own_scores = jnp.take_along_axis(scores, at(labels, indices)[..., None, :], -1, mode="clip")
        alignments = jnp.where(is_candidate, _alignment(own_scores.mT, overlaps, settings), 0)
        is_chosen = _are_highest(alignments, settings.per_truth)
        overlaps = jnp.where(is_candidate, overlaps, -1)
        most, closest = overlaps.max(-2), lax.argmax(overlaps, len(shape) - 1, jnp.int32)
        return _Claims(
            claims.choices + is_chosen.sum(-2, jnp.int32),
            jnp.maximum(claims.chooser, jnp.where(is_chosen, indices[..., None], -1).max(-2)),
            jnp.where(most > claims.most_overlap, at(indices, closest), claims.closest),
            jnp.maximum(most, claims.most_overlap),
            claims.is_negative | (is_candidate & (own_scores.mT < 0)).any(-2),
        )

    none = _Claims(jnp.zeros_like(nobody), nobody, nobody, nobody.astype(boxes.dtype), nobody >= 0)
    claims = fold_valid_truths(labels >= 0, _TRUTHS_IN_A_STEP, take_truths, none)
    owners = jnp.where(claims.choices > 1, claims.closest, claims.chooser)

    overlaps = jnp.where(owners < 0, 0, _overlap(rows_at(truth, owners), boxes))
    own_scores = jnp.take_along_axis(scores, at(labels, owners)[..., None], -1, mode="clip")
    alignments = jnp.where(owners < 0, 0, _alignment(own_scores[..., 0], overlaps, settings))
    most_overlap, most_alignment = (
        _highest_of_owner(x, owners, labels.shape[-1]) for x in (overlaps, alignments)
    )
    weights = alignments * (most_overlap / (most_alignment + 1e-9))
    return [owners, weights + nan_where(claims.is_negative.any(-1, keepdims=True), weights.dtype)]


def _is_inside(points: jax.Array, boxes: jax.Array, min_side: float) -> jax.Array:
    is_short = sides(boxes) < min_side
    low = jnp.where(is_short, centres(boxes) - min_side / 2, boxes[..., :2])
    high = jnp.where(is_short, centres(boxes) + min_side / 2, boxes[..., 2:])
    is_between = (points > low) & (points < high)
    return is_between[..., 0] & is_between[..., 1]


def _overlap(truth: jax.Array, boxes: jax.Array) -> jax.Array:
    return jnp.fmax(overlap(truth, boxes, "ciou"), 0)


def _alignment(scores: jax.Array, overlaps: jax.Array, settings: _Settings) -> jax.Array:
    product = scores.astype(overlaps.dtype) ** settings.alpha * overlaps**settings.beta
    return jnp.where((scores >= 0) & (product > 0), product, 0)


def _are_highest(values: jax.Array, count: int) -> jax.Array:
    """Marks the `count` highest values along the last axis, among the values above 0.

    This is a loop, as XLA's `top_k` would gather a sharded batch.
    """

    def strike_out_highest(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        step, rest = state
        highest = lax.argmax(rest, rest.ndim - 1, jnp.int32)[..., None]
        return step + 1, jnp.where(places_of(rest) == highest, 0, rest)

    def goes_on(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        return jnp.logical_and(state[0] < count, (state[1] > 0).any())

    _, rest = lax.while_loop(goes_on, strike_out_highest, (jnp.int32(0), values))
    return rest < values


def _highest_of_owner(values: jax.Array, owners: jax.Array, truths: Any) -> jax.Array:
    """For each row, the highest value of the rows that have its owner."""

    def of_image(values: jax.Array, owners: jax.Array) -> jax.Array:
        highest = jnp.zeros(truths, values.dtype)
        return highest.at[owners].max(values, mode="drop", wrap_negative_indices=False)[owners]

    result: jax.Array = sharding.over_batch(of_image, values.ndim - 1)(values, owners)
    return result


def _results(operands: _Operands, _: _Settings) -> list[Result]:
    """Each row's truth or -1, and each row's weight."""
    return [(operands.boxes.shape[-2:-1], dtype) for dtype in (jnp.int32, operands.boxes.dtype)]


_match_p = NamedPrimitive(
    Operator[_Operands, _Settings](
        name="match_task_aligned",
        batch_rank=lambda operands: operands.labels.ndim - 1,
        results=_results,
        plain=_match_plainly,
        kernels={
            "cpu": direct("jax_roipool_task_aligned_v1", "per_truth", "alpha", "beta", "min_side")
        },
        composite=True,
    )
)
