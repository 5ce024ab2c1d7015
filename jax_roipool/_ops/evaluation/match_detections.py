"""COCO's matching of detections with the truth."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation, Shape
from jax_roipool._core.custom_call import direct
from jax_roipool._core.operator import Choice, Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.staging import staged
from jax_roipool._ops.selection.indices import at, lengths, places_of, put
from jax_roipool._ops.selection.nms import group_numbers
from jax_roipool._ops.selection.rank import rank
from jax_roipool._ops.targets.matches import Matches, entry_mask, entry_shape

# The primitive's outcome for a detection is its truth's index, or one of these.
NEGATIVE, NEITHER = -1, -2


def match_detections(
    overlaps: ArrayInput,
    scores: ArrayInput,
    thresholds: ArrayInput,
    *,
    classes: ArrayInput | None = None,
    truth_classes: ArrayInput | None = None,
    valid: ArrayInput | None = None,
    truth_valid: ArrayInput | None = None,
    truth_ignored: ArrayInput | None = None,
    truth_crowd: ArrayInput | None = None,
    implementation: Implementation = None,
) -> Matches:
    """Tells true detections from false ones, as COCO's evaluation does.

    For each threshold, the detections are visited by falling score. Of equal scores, the lower
    index comes first.

    1. A detection's candidates are the valid truths of its class whose overlap is at least the
       threshold, and which no earlier detection has taken. A crowd is never taken.
    2. It takes the candidate of highest overlap, the last of equals, among those that are neither
       ignored nor a crowd. It is then positive.
    3. If it has no such candidate, it takes the best candidate that is ignored or a crowd, and is
       neither positive nor negative. If it has no candidate at all, it is negative.

    Args:
      overlaps: `[*B, D, G]`, of each detection with each truth: boxes, masks, rotated boxes or
        keypoints. For a crowd, COCO takes the part of the detection that lies in it.
      scores: `[*B, D]`, in any order. NaN and `-inf` mark padding.
      thresholds: `T` numbers, compared in the type of `overlaps`. They may be traced.
      classes: `[*B, D]` integers. By default, all detections and truths are of one class.
      truth_classes: `[*B, G]` integers, given together with `classes`.
      valid: `[*B, D]` booleans; false marks padding, which is neither positive nor negative.
      truth_valid: `[*B, G]` booleans; false marks padding.
      truth_ignored: `[*B, G]` booleans: truths that need not be found, such as those of another
        range of area.
      truth_crowd: `[*B, G]` booleans: ignored truths that any number of detections may match.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists. Only the CPU has a
        kernel; elsewhere every value means plain JAX.

    Returns:
      `Matches` whose fields are `[*B, T, D]`, for `average_precision`.

    Raises:
      ValueError: if the shapes do not fit together, a threshold is above 1, or only one of
        `classes` and `truth_classes` is given.

    Examples:
      >>> match_detections([[0.6, 0.9], [0.7, 0.8]], [0.2, 0.9], [0.5, 0.75]).indices.tolist()
      [[0, 1], [-1, 1]]
    """
    overlaps, scores = check.real_array("overlaps", overlaps), check.real_array("scores", scores)
    if overlaps.ndim < 2:
        raise ValueError(f"overlaps must have shape [..., D, G], but got {overlaps.shape}.")
    rows, columns = overlaps.shape[:-1], (*overlaps.shape[:-2], overlaps.shape[-1])
    remedy = "The detections come first in overlaps, and then the truths."
    check.check_shape("scores", scores, rows, "one for each row of overlaps", remedy)
    check.check_limit("D + G", rows[-1] + columns[-1], check.MAX_INDEX)
    if (classes is None) != (truth_classes is None):
        given = "truth_classes" if classes is None else "classes"
        raise ValueError(f"classes and truth_classes go together, but got only {given}.")
    return _match(
        overlaps,
        scores,
        _thresholds(thresholds, overlaps.dtype),
        (_classes("classes", classes, rows), _classes("truth_classes", truth_classes, columns)),
        entry_mask("valid", valid, rows),
        entry_mask("truth_valid", truth_valid, columns),
        entry_mask("truth_ignored", truth_ignored, columns),
        entry_mask("truth_crowd", truth_crowd, columns),
        implementation=check.implementation(implementation),
    )


def _thresholds(value: Any, dtype: Any) -> Any:
    if not check.is_traced(value):
        each = functools.partial(check.iou_threshold, dtype=dtype, low=-math.inf)
        return check.several("thresholds", value, each)
    array = check.real_array("thresholds", value)
    if array.ndim > 1:
        raise ValueError(f"thresholds must have shape [T], but got {array.shape}.")
    return array


def _classes(name: str, value: Any, shape: Shape) -> Any:
    if value is None:
        return None
    return check.integer_array(name, check.any_array(name, value), entry_shape(name, value, shape))


@staged
def _match(
    overlaps: jax.Array,
    scores: jax.Array,
    thresholds: Any,
    both_classes: Any,
    valid: Any,
    truth_valid: Any,
    ignored: Any,
    crowd: Any,
    *,
    implementation: Implementation,
) -> Matches:
    *batch, detections, truths = overlaps.shape

    def for_each(count: Any, array: Any, default: Any = None) -> jax.Array:
        return jnp.broadcast_to(default if array is None else array, (*batch, count))

    thresholds = jnp.atleast_1d(jnp.asarray(thresholds, overlaps.dtype))
    judged = Judged(
        overlaps=overlaps,
        scores=scores,
        thresholds=for_each(thresholds.shape[0], thresholds),
        classes=for_each(detections, both_classes[0], np.int32(0)),
        truth_classes=for_each(truths, both_classes[1], np.int32(0)),
        valid=for_each(detections, valid, True),
        truth_valid=for_each(truths, truth_valid, True),
        ignored=for_each(truths, ignored, False),
        crowd=for_each(truths, crowd, False),
    )
    judged = sharding.agree(lax.stop_gradient(judged), len(batch))
    if not judged.classes.dtype == judged.truth_classes.dtype == np.int32:
        numbers = jnp.concatenate([judged.classes, judged.truth_classes], -1)
        numbers = group_numbers(numbers, numbers.shape).astype(np.int32)
        judged = judged._replace(
            classes=numbers[..., :detections], truth_classes=numbers[..., detections:]
        )
    judged = judged._replace(valid=judged.valid & (judged.scores > -jnp.inf))
    [outcomes] = _outcomes_p(judged, Choice(implementation))
    return Matches(jnp.maximum(outcomes, -1), outcomes >= 0, outcomes == NEGATIVE)


class Judged(NamedTuple):
    overlaps: jax.Array  # [*B, D, G]
    scores: jax.Array  # [*B, D]
    thresholds: jax.Array  # [*B, T]
    classes: jax.Array  # [*B, D]
    truth_classes: jax.Array  # [*B, G]
    valid: jax.Array  # [*B, D]
    truth_valid: jax.Array  # [*B, G]
    ignored: jax.Array  # [*B, G]
    crowd: jax.Array  # [*B, G]


def plain_outcomes(judged: Judged) -> jax.Array:
    """A loop whose steps each match one detection of every image, best score first.

    Only the detections that have a candidate get a step. Each step writes the next column of a
    table, and at the end each column is moved to its detection's place.
    """
    overlaps, scores, thresholds, classes, truth_classes, valid, truth_valid, ignored, crowd = (
        judged
    )
    shape = (*thresholds.shape, scores.shape[-1])
    unmatched = jnp.where(valid, np.int32(NEGATIVE), np.int32(NEITHER))
    outcomes = jnp.broadcast_to(unmatched[..., None, :], shape)
    if 0 in (*overlaps.shape, *shape):
        return outcomes
    may_match = (classes[..., :, None] == truth_classes[..., None, :]) & truth_valid[..., None, :]
    lowest = jnp.nanmin(thresholds, -1)[..., None, None]
    has_candidate = valid & (may_match & (overlaps >= lowest)).any(-1)
    order = rank(scores, has_candidate, scores.shape[-1], "xla")
    counts = ~(ignored | crowd)[..., None, :]

    def visit(step: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        by_step, is_free = state
        detection = lax.dynamic_slice_in_dim(order, step, 1, -1)
        row = jnp.take_along_axis(overlaps, detection[..., None], -2, mode="clip")
        is_of_class = (truth_classes == at(classes, detection))[..., None, :]
        candidates = is_free & is_of_class & (row >= thresholds[..., None])
        is_positive = (candidates & counts).any(-1, keepdims=True)
        chosen = _last_of_the_best(row, candidates & (counts | ~is_positive))
        outcome = jnp.where(is_positive | (chosen < 0), chosen, NEITHER)
        return (
            lax.dynamic_update_slice_in_dim(by_step, outcome, step, -1),
            is_free & ((places_of(is_free) != chosen) | crowd[..., None, :]),
        )

    is_free = jnp.broadcast_to(truth_valid[..., None, :], (*thresholds.shape, crowd.shape[-1]))
    by_step, _ = lax.fori_loop(jnp.int32(0), lengths(order).max(), visit, (outcomes, is_free))
    visited = jnp.where(order < 0, shape[-1], order)[..., None, :]
    return put(outcomes, jnp.broadcast_to(visited, shape), by_step)


def _last_of_the_best(overlaps: jax.Array, candidates: jax.Array) -> jax.Array:
    """The index of the last candidate of highest overlap, or -1. Keeps the last axis."""
    best = jnp.where(candidates, overlaps, -jnp.inf).max(-1, keepdims=True)
    is_best = candidates & (overlaps == best)
    return jnp.where(is_best, places_of(candidates), -1).max(-1, keepdims=True)


_outcomes_p = NamedPrimitive(
    Operator[Judged, Choice](
        name="match_detections",
        batch_rank=lambda judged: judged.scores.ndim - 1,
        results=lambda x, _: [((x.thresholds.shape[-1], x.scores.shape[-1]), jnp.int32)],
        plain=lambda judged, _: [plain_outcomes(judged)],
        kernels={"cpu": direct("jax_roipool_match_detections_v1")},
        composite=True,
    )
)
