"""COCO's average precision.

The detections are sorted by class and score, so that each class is a run. Precision rises only at a
positive, so the best precision at any recall is found at one. Each positive offers its precision to
the last of the 101 steps that its recall reaches, and each step then takes the best from there on.

Few detections are positive at any threshold, so only those are visited, some at a time. How many
positives and negatives come before each is read from bits, 32 detections to a word.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._core.staging import staged
from jax_roipool._ops.evaluation.ordering import by_class_and_score
from jax_roipool._ops.selection.indices import append, lengths, places_of
from jax_roipool._ops.targets.matches import Matches

_STEPS = 101
# COCO's steps are rounded, and a recall that is exactly on a hundredth falls short of these.
_IS_ABOVE_ITS_HUNDREDTH = np.linspace(0, 1, _STEPS) > np.arange(_STEPS) / 100
_VISITED_AT_A_TIME = 2048
_BITS = np.arange(32, dtype=np.int32)


def average_precision(
    matches: Matches, scores: ArrayInput, classes: ArrayInput, truth_counts: ArrayInput
) -> jax.Array:
    """COCO's average precision, for each threshold and class.

    That is the mean, over the 101 recalls from 0 to 1, of the best precision at that recall or
    beyond. It equals pycocotools' within 1e-6. `jnp.nanmean` of the result is COCO's AP.

    Args:
      matches: from `match_detections`, `[*B, T, D]`, for all the images of the data set.
      scores: `[*B, D]`. Equal scores go in the order of the flattened array.
      classes: `[*B, D]` integers. Those that are not from 0 to `K - 1` take no part.
      truth_counts: `[K]` integers: each class's truths that are valid, and neither ignored nor a
        crowd.

    Returns:
      `[T, K]` float32. A class without truths has NaN, and so has one with more positives than
      truths.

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
    check.check_limit("The number of detections", scores.size, check.MAX_INDEX - _VISITED_AT_A_TIME)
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
    )


@staged
def _average(positive: Any, negative: Any, scores: Any, classes: Any, counts: Any) -> jax.Array:
    def flattened(array: jax.Array) -> jax.Array:
        return sharding.with_axes(array, ()).reshape(scores.size)

    classes = flattened(classes).astype(jnp.result_type(int))
    classes = jnp.where((classes >= 0) & (classes < counts.size), classes, counts.size).astype("i4")
    # Apart from the rest, so that `vmap` over several matches of these detections sorts once.
    order = by_class_and_score(classes, lax.stop_gradient(flattened(scores)))
    flags = (
        sharding.with_axes(x, ()).reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
        for x in (positive, negative)
    )
    operands = sharding.agree([*flags, order, classes, counts.astype(jnp.int32)], 0)
    averages: jax.Array = _average_p.bind(*operands)[0]
    return averages


def _in_order(flags: jax.Array, order: jax.Array) -> jax.Array:
    """From `[images, T, D]` to `[T, N]`. A detection's flags move together, as bits."""
    images, levels, detections = flags.shape

    def add_level(level: jax.Array, words: jax.Array) -> jax.Array:
        bits = flags[:, level].astype(jnp.int32) << (level & 31)
        return words.at[level >> 5].add(bits)

    words = jnp.zeros((levels // 32 + 1, images, detections), jnp.int32)
    words = lax.fori_loop(jnp.int32(0), jnp.int32(levels), add_level, words)
    bits: jax.Array = words.reshape(-1, 1, order.size)[..., order] >> _BITS[:, None] & 1
    return bits.reshape(-1, order.size)[:levels] != 0


class _Tally(NamedTuple):
    """`[T, N]` flags, in a form that tells quickly how many are set before any detection."""

    words: jax.Array  # [N / 32, T]
    before_word: jax.Array

    @classmethod
    def of(cls, flags: jax.Array) -> "_Tally":
        levels, count = flags.shape
        rows = jnp.pad(flags, ((0, 0), (0, 32 * (count // 32 + 1) - count))).reshape(levels, -1, 32)
        words = (rows.astype(jnp.int32) << _BITS).sum(-1, jnp.int32).T
        in_word = lax.population_count(words)
        return cls(words, in_word.cumsum(0, jnp.int32) - in_word)

    def before(self, places: jax.Array) -> jax.Array:
        earlier = self.words[places >> 5] & ~(-1 << (places & 31))[:, None]
        return self.before_word[places >> 5] + lax.population_count(earlier)


def _last_step(found: jax.Array, truths: jax.Array) -> jax.Array:
    """The last step that the recall `found / truths` reaches."""
    nearest = jnp.round(100 * found.astype("f4") / jnp.maximum(truths, 1).astype("f4")).astype("i4")
    excess = 100 * found - nearest * truths  # small, and so right even if the products overflow
    is_above = jnp.take(_IS_ABOVE_ITS_HUNDREDTH, nearest, mode="clip")
    return nearest - ((excess < 0) | ((excess == 0) & is_above))


def _from_sorted(
    positive: jax.Array,
    negative: jax.Array,
    order: jax.Array,
    classes: jax.Array,
    counts: jax.Array,
) -> jax.Array:
    """For flags `[images, T, D]` as they were given, and the detections' order and classes."""
    levels, class_count = positive.shape[1], counts.size
    if 0 in (*positive.shape, class_count):
        return jnp.broadcast_to(
            jnp.where(counts > 0, 0, jnp.float32(np.nan)), (levels, class_count)
        )
    positive, negative, classes = (
        _in_order(positive, order),
        _in_order(negative, order),
        classes[order],
    )
    true, false = _Tally.of(positive), _Tally.of(negative)
    run_lengths = jax.ops.segment_sum(jnp.ones_like(classes), classes, class_count + 1)
    starts = run_lengths.cumsum(dtype=jnp.int32) - run_lengths
    true_at_start, false_at_start = true.before(starts), false.before(starts)
    nothing = jnp.full(order.size + _VISITED_AT_A_TIME, -1, jnp.int32)
    visited = append(nothing, 0, places_of(order), positive.any(0) & (classes < class_count))

    def offer(turn: jax.Array, best: jax.Array) -> jax.Array:
        places = lax.dynamic_slice_in_dim(visited, turn * _VISITED_AT_A_TIME, _VISITED_AT_A_TIME)
        labels = classes[places]
        earlier, with_it = true.before(places), true.before(places + 1)
        is_positive = (places >= 0)[:, None] & (with_it > earlier)
        found = with_it - true_at_start[labels]
        taken = found + false.before(places) - false_at_start[labels]
        precision = jnp.where(is_positive, found.astype("f4") / jnp.maximum(taken, 1), 0)
        steps = _last_step(found, counts[labels][:, None])
        return best.at[jnp.arange(levels), labels[:, None], steps].max(precision, mode="drop")

    turns = (lengths(visited) + _VISITED_AT_A_TIME - 1) // _VISITED_AT_A_TIME
    best = lax.fori_loop(jnp.int32(0), turns, offer, jnp.zeros((levels, class_count, _STEPS), "f4"))
    has_meaning = (counts > 0) & (counts >= jnp.diff(true_at_start, axis=0).T)
    return jnp.where(has_meaning, lax.cummax(best, 2, reverse=True).mean(2), jnp.nan)


_average_p = make_primitive(
    Operator(
        name="average_precision",
        results=lambda positive, *others: [((positive.shape[-2], others[-1].shape[-1]), "f4")],
        plain=lambda *operands: [
            sharding.over_batch(_from_sorted, operands[-1].ndim - 1)(*operands)
        ],
        last_operand_rank=1,
    )
)
