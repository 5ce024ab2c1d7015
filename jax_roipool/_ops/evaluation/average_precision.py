"""COCO's average precision.

The plain version sorts the detections by class and score, so that each class is a run, and counts
the positives and negatives up to each detection with cumulative sums. Precision rises only at a
positive, so the best precision at any recall is found at a positive. Each positive offers its
precision to the last of the 101 steps that its recall reaches, and each step then takes the best
from there on.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import direct
from jax_roipool._core.operator import Choice, Operator
from jax_roipool._core.order import saturated_int32, sort_key
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.staging import staged
from jax_roipool._ops.selection.indices import places_of
from jax_roipool._ops.targets.matches import Matches

_STEPS = 101
# COCO's steps are rounded. Where a step was rounded up, a recall that is exactly on that hundredth
# falls short of the step.
_IS_ABOVE_ITS_HUNDREDTH = np.linspace(0, 1, _STEPS) > np.arange(_STEPS) / 100


def average_precision(
    matches: Matches,
    scores: ArrayInput,
    classes: ArrayInput,
    truth_counts: ArrayInput,
    *,
    implementation: Implementation = None,
) -> jax.Array:
    """COCO's average precision, for each threshold and class.

    Average precision is the mean, over the 101 recalls from 0 to 1, of the best precision at that
    recall or beyond. It equals pycocotools' within 1e-6. `jnp.nanmean` of the result is COCO's AP.
    To validate a detector, `Evaluator` does all the steps.

    Args:
      matches: from `match_detections`, `[*B, T, D]`, for all the images of the data set.
      scores: `[*B, D]`. Equal scores go in the order of the flattened array.
      classes: `[*B, D]` integers. A negative class marks padding.
      truth_counts: `[K]` integers: each class's truths that are valid, and neither ignored nor a
        crowd.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists. Only the CPU has a
        kernel; elsewhere every value means plain JAX.

    Returns:
      `[T, K]` float32, with NaN for a class without truths. The whole result is NaN, so that
      `nanmean` cannot hide the mistake, if a positive or negative detection has a class of `K` or
      more, or if a class has more positives than truths.

    Raises:
      ValueError: if the shapes do not fit together.
      TypeError: if `matches` are no `Matches`, or `classes` or `truth_counts` no integers.

    Examples:
      >>> matches = match_detections([[0.0], [0.6]], [0.9, 0.8], [0.5, 0.75])
      >>> average_precision(matches, [0.9, 0.8], [0, 0], [1, 0]).tolist()
      [[0.5, nan], [0.0, nan]]
    """
    if not isinstance(matches, Matches):
        raise TypeError(
            f"matches must be Matches, but got {type(matches).__name__}. To join those of several "
            "batches, use jax.tree.map(lambda *x: jnp.concatenate(x), *batches)."
        )
    shape = check.any_array("matches", matches.positive).shape
    if len(shape) < 2:
        raise ValueError(f"matches must have shape [..., T, D], but got {shape}.")
    scores, rows = check.real_array("scores", scores), (*shape[:-2], shape[-1])
    check.check_shape("scores", scores, rows, f"one for each detection of matches, {shape}")
    check.check_limit("The number of detections", scores.size, check.MAX_INDEX)
    counts = check.any_array("truth_counts", truth_counts)
    if counts.ndim != 1:
        raise ValueError(
            f"truth_counts must have shape [K], but got {counts.shape}. Sum them over the images."
        )
    return _average(
        check.valid_mask(matches.positive, shape, "matches.positive"),
        check.valid_mask(matches.negative, shape, "matches.negative"),
        scores,
        check.integer_array("classes", check.any_array("classes", classes), rows),
        check.integer_array("truth_counts", counts, counts.shape),
        implementation=check.implementation(implementation),
    )


@staged
def _average(
    positive: Any,
    negative: Any,
    scores: jax.Array,
    classes: jax.Array,
    counts: jax.Array,
    *,
    implementation: Implementation,
) -> jax.Array:
    def flattened(array: jax.Array) -> jax.Array:
        return sharding.with_axes(array, ()).reshape(scores.size)

    def by_image(flags: jax.Array) -> jax.Array:
        return sharding.with_axes(flags, ()).reshape(math.prod(flags.shape[:-2]), *flags.shape[-2:])

    data_set = _DataSet(
        by_image(positive),
        by_image(negative),
        lax.stop_gradient(flattened(scores)),
        saturated_int32(flattened(classes)),
        saturated_int32(counts),
    )
    return _average_p(data_set, Choice(implementation))[0]


class _DataSet(NamedTuple):
    """Only `vmap` gives these arrays leading axes."""

    positive: jax.Array  # [images, T, D]
    negative: jax.Array
    scores: jax.Array  # [images * D]
    classes: jax.Array
    truth_counts: jax.Array  # [K]


def _last_step(found: jax.Array, truths: jax.Array) -> jax.Array:
    """The last step that the recall `found / truths` reaches."""
    nearest = jnp.round(100 * found.astype("f4") / jnp.maximum(truths, 1).astype("f4")).astype("i4")
    excess = 100 * found - nearest * truths  # small, and so right even if the products overflow
    is_above = jnp.take(_IS_ABOVE_ITS_HUNDREDTH, nearest, mode="clip")
    return nearest - ((excess < 0) | ((excess == 0) & is_above))


def _for_a_data_set(data_set: _DataSet) -> jax.Array:
    positive, negative, scores, classes, counts = data_set
    thresholds, class_count = positive.shape[1], counts.size
    if 0 in (*positive.shape, class_count):
        unfound = jnp.where((counts > 0) & (counts >= 0).all(), 0, jnp.float32(np.nan))
        return jnp.broadcast_to(unfound, (thresholds, class_count))
    labels, _, order = lax.sort((classes, ~sort_key(scores), places_of(classes)), num_keys=3)
    is_known = (labels >= 0) & (labels < class_count)
    run_starts = lax.cummax(jnp.where(labels != jnp.roll(labels, 1), places_of(labels), 0))

    def so_far_in_its_class(flags: jax.Array) -> jax.Array:
        total = flags.cumsum(dtype=jnp.int32)
        return total - (total - flags)[run_starts]

    def at_threshold(index: jax.Array) -> tuple[jax.Array, jax.Array]:
        is_positive = positive[:, index].ravel()[order]
        is_judged = is_positive | negative[:, index].ravel()[order]
        found, judged = so_far_in_its_class(is_positive), so_far_in_its_class(is_judged)
        truths = jnp.take(counts, labels, mode="clip")
        precision = jnp.where(is_positive & is_known, found / jnp.maximum(judged, 1), 0)
        offers = jnp.zeros((class_count, _STEPS), "f4")
        offers = offers.at[labels, _last_step(found, truths)].max(precision.astype("f4"))
        is_mistake = (is_judged & (labels >= class_count)) | (is_known & (found > truths))
        return lax.cummax(offers, 1, reverse=True).mean(1), is_mistake.any()

    averages, mistakes = lax.map(at_threshold, jnp.arange(thresholds, dtype=jnp.int32))
    has_meaning = ~mistakes.any() & (counts >= 0).all()
    return jnp.where(has_meaning & (counts > 0), averages, jnp.nan)


def _batch_rank(data_set: _DataSet) -> int:
    return data_set.truth_counts.ndim - 1


_average_p = NamedPrimitive(
    Operator[_DataSet, Choice](
        name="average_precision",
        batch_rank=_batch_rank,
        results=lambda x, _: [((x.positive.shape[-2], x.truth_counts.shape[-1]), "f4")],
        plain=lambda x, _: [sharding.over_batch(_for_a_data_set, _batch_rank(x))(x)],
        kernels={"cpu": direct("jax_roipool_average_precision_v1")},
        composite=True,
    )
)
