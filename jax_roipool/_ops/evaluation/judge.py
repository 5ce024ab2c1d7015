"""The evaluator's matching: a detection's verdict at every level, from one call.

A level is one way to judge a detection. Level `range * T + threshold` matches within each class,
for one range of area and one threshold. The last level leaves the classes out, for the confusion
matrix. That level uses the first range and the first threshold, and judges only the detections
within the limit.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Result, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.order import sort_key
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._ops.boxes.overlap import overlap, without_negative_sides
from jax_roipool._ops.evaluation.match_detections import NEGATIVE, NEITHER, Judged, plain_outcomes
from jax_roipool._ops.selection.indices import at, places_of, put


class Labels(NamedTuple):
    """All facts on `D` detections and `G` truths except their geometry, for `A` ranges of area."""

    scores: jax.Array  # [*B, D]
    classes: jax.Array  # [*B, D] int32
    valid: jax.Array  # [*B, D]
    may_be_negative: jax.Array  # [*B, A, D]
    truth_classes: jax.Array  # [*B, G] int32
    truth_valid: jax.Array  # [*B, G]
    crowd: jax.Array  # [*B, G]
    must_be_found: jax.Array  # [*B, A, G]; false for a crowd
    thresholds: jax.Array  # [*B, T], above 0 and of the overlaps' type


class Verdicts(NamedTuple):
    # [*B, D]: how many detections of its image and class come before it by score; -1 for padding.
    ranks: jax.Array
    # [*B, D]: where the detection is positive at the last level, its truth's class; else 0.
    partner_classes: jax.Array
    # [*B, D, bytes]: a bit for each level, from the lowest bit of the first byte on.
    positive: jax.Array
    negative: jax.Array


def judge(
    geometry: tuple[jax.Array, ...],
    labels: Labels,
    *,
    limit: int,
    by_voc_rule: bool,
    implementation: Implementation,
) -> Verdicts:
    """`geometry` is the overlaps `[*B, D, G]` alone, or the detections' boxes and the truths'."""
    primitive = _judge_overlaps_p if len(geometry) == 1 else _judge_boxes_p
    settings = _Settings(limit, by_voc_rule, implementation)
    return Verdicts(*primitive(_Images(geometry, labels), settings))


class _Images(NamedTuple):
    geometry: tuple[jax.Array, ...]
    labels: Labels


class _Settings(NamedTuple):
    limit: int  # the most detections of an image and class that count at the last level
    by_voc_rule: bool
    implementation: Implementation


def _ranks(labels: Labels) -> jax.Array:
    """Sorts by class and score. A rank is then the distance from the start of the class's run."""
    places = places_of(labels.classes)
    keys = ~labels.valid, labels.classes, ~sort_key(labels.scores), places
    _, classes, _, order = lax.sort(keys, num_keys=4)
    starts_a_run = classes != jnp.roll(classes, 1, -1)
    run_starts = lax.cummax(jnp.where(starts_a_run, places, 0), places.ndim - 1)
    return jnp.where(labels.valid, put(places, order, places - run_starts), -1)


def _coco_outcomes(overlaps: jax.Array, labels: Labels) -> jax.Array:
    """`[*B, A, T, D]` outcomes: each is a truth's index, `NEGATIVE` or `NEITHER`."""

    def in_range(must_be_found: jax.Array) -> jax.Array:
        detections = Judged(
            overlaps,
            labels.scores,
            labels.thresholds,
            labels.classes,
            labels.truth_classes,
            labels.valid,
            labels.truth_valid,
            ~must_be_found,
            labels.crowd,
        )
        return plain_outcomes(detections)

    return jax.vmap(in_range, -2, -3)(labels.must_be_found)


def _voc_outcomes(overlaps: jax.Array, labels: Labels) -> jax.Array:
    """A detection's truth does not depend on the other detections, so this needs no loop."""
    is_of_class = labels.classes[..., :, None] == labels.truth_classes[..., None, :]
    is_candidate = is_of_class & labels.truth_valid[..., None, :] & (overlaps > 0)
    overlaps = jnp.where(is_candidate, overlaps, 0)
    truths = overlaps.argmax(-1).astype(np.int32)
    is_near = overlaps.max(-1)[..., None, :] >= labels.thresholds[..., None]  # [*B, T, D]
    is_near &= labels.valid[..., None, :]

    def first_at_its_truth(is_near: jax.Array) -> jax.Array:
        return _ranks(labels._replace(classes=truths, valid=is_near)) == 0

    is_first = jax.vmap(first_at_its_truth, -2, -2)(is_near)[..., None, :, :]
    counts = jnp.take_along_axis(labels.must_be_found, truths[..., None, :], -1)[..., None, :]
    matched = jnp.where(counts, jnp.where(is_first, truths[..., None, None, :], NEGATIVE), NEITHER)
    unmatched = jnp.where(labels.valid, np.int32(NEGATIVE), np.int32(NEITHER))
    return jnp.where(is_near[..., None, :, :], matched, unmatched[..., None, None, :])


def _judge_overlaps(images: _Images, settings: _Settings) -> list[jax.Array]:
    [overlaps], labels = images
    outcomes_of = _voc_outcomes if settings.by_voc_rule else _coco_outcomes
    ranks = _ranks(labels)
    without_classes = labels._replace(
        classes=0 * labels.classes,
        truth_classes=0 * labels.truth_classes,
        valid=labels.valid & (ranks < settings.limit),
        must_be_found=labels.must_be_found[..., :1, :],
        thresholds=labels.thresholds[..., :1],
    )
    by_class, last = outcomes_of(overlaps, labels), outcomes_of(overlaps, without_classes)
    may_be_negative = labels.may_be_negative[..., None, :]

    def as_bits(by_class: jax.Array, last: jax.Array) -> jax.Array:
        levels = jnp.concatenate([lax.collapse(by_class, -3, -1), last[..., 0, :, :]], -2)
        return jnp.packbits(levels.mT, -1, bitorder="little")

    partners = last[..., 0, 0, :]
    return [
        ranks,
        jnp.where(partners >= 0, at(labels.truth_classes, partners), 0),
        as_bits(by_class >= 0, last >= 0),
        as_bits(
            (by_class == NEGATIVE) & may_be_negative,
            (last == NEGATIVE) & may_be_negative[..., :1, :, :],
        ),
    ]


def _judge_boxes(images: _Images, settings: _Settings) -> list[jax.Array]:
    boxes, truth = map(without_negative_sides, images.geometry)
    boxes, truth = boxes[..., :, None, :], truth[..., None, :, :]
    is_crowd = images.labels.crowd[..., None, :]
    overlaps = jnp.where(is_crowd, overlap(truth, boxes, "ioa"), overlap(boxes, truth))
    return _judge_overlaps(images._replace(geometry=(overlaps,)), settings)


def _results(images: _Images, _: _Settings) -> list[Result]:
    labels = images.labels
    ranges, detections = labels.may_be_negative.shape[-2:]
    levels = ranges * labels.thresholds.shape[-1] + 1
    return [((detections,), np.int32)] * 2 + [((detections, (levels + 7) // 8), np.uint8)] * 2


def _judging(
    name: str, target: str, plain: Callable[[_Images, _Settings], list[jax.Array]]
) -> NamedPrimitive[_Images, _Settings]:
    return NamedPrimitive(
        Operator[_Images, _Settings](
            name=name,
            batch_rank=lambda images: images.labels.scores.ndim - 1,
            results=_results,
            plain=plain,
            kernels={"cpu": direct(target, "limit", "by_voc_rule")},
            composite=True,
        )
    )


_judge_overlaps_p = _judging("judge_overlaps", "jax_roipool_judge_overlaps_v1", _judge_overlaps)
_judge_boxes_p = _judging("judge_boxes", "jax_roipool_judge_boxes_v1", _judge_boxes)
