"""The compiled step: from a batch to a few bytes for each detection and truth, on its devices."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.order import saturated_int32, sort_key
from jax_roipool._core.rows import take_rows
from jax_roipool._core.staging import staged
from jax_roipool._evaluator.batch import Batch
from jax_roipool._evaluator.image_ids import LEFT_OUT, NO_ID, as_words
from jax_roipool._evaluator.kinds import MEASURES, Measures
from jax_roipool._evaluator.protocols import NO_LIMIT, Settings
from jax_roipool._ops.evaluation.judge import Labels, judge
from jax_roipool._ops.selection.rank import rank

# The rank of a detection that is no padding, but that LVIS leaves out.
UNJUDGED = NO_LIMIT
# The bit of a truth's flags that says that the truth is no padding. Each lower bit `a` says that
# the truth must be found in range `a`.
IS_REAL = 0x80


class Judged(NamedTuple):
    """What outlives a batch. Classes are still the data set's ids. See `Verdicts` in judge.py."""

    image_ids: Any  # [*B, 3] words
    scores: Any  # [*B, D]
    classes: Any
    ranks: Any
    partner_classes: Any
    positive: Any  # [*B, D, bytes]
    negative: Any
    truth_classes: Any  # [*B, G]
    truth_flags: Any


def judge_batch(batch: Batch, settings: Settings) -> Judged:
    return _step(
        (batch.found, batch.truth), batch._replace(found=None, truth=None), settings=settings
    )


@staged
def _step(maps: tuple[jax.Array, jax.Array], others: Batch, *, settings: Settings) -> Judged:
    """`maps` are `found` and `truth`: under that name, `staged` does not copy masks."""
    batch = _in_one_form(others._replace(found=maps[0], truth=maps[1]), settings)
    measures = MEASURES[settings.kind](batch, settings)
    if batch.truth_areas is not None:
        measures = measures._replace(truth_areas=batch.truth_areas)
    counts = batch.truth_valid & ~(batch.truth_crowd | batch.truth_ignored | measures.is_unlabelled)
    real = measures.geometry[0].dtype
    labels = Labels(
        scores=batch.scores,
        classes=batch.classes,
        valid=batch.valid,
        may_be_negative=_in_each_range(measures.areas, settings),
        truth_classes=batch.truth_classes,
        truth_valid=batch.truth_valid,
        crowd=batch.truth_crowd,
        must_be_found=_in_each_range(measures.truth_areas, settings) & counts[..., None, :],
        thresholds=jnp.broadcast_to(
            np.array(settings.thresholds, real), (*counts.shape[:-1], len(settings.thresholds))
        ),
    )
    if settings.protocol.is_federated:
        labels = _as_lvis(labels, batch, measures, settings)
    verdicts = judge(
        measures.geometry,
        labels,
        limit=settings.max_detections,
        by_voc_rule=settings.protocol.is_voc,
        implementation=settings.implementation,
    )
    if settings.protocol.is_federated:
        verdicts = verdicts._replace(
            ranks=jnp.where(batch.valid & ~labels.valid, UNJUDGED, verdicts.ranks)
        )
    truth_flags = batch.truth_valid.astype(np.uint8) * np.uint8(IS_REAL)
    for index in range(settings.ranges):
        truth_flags |= labels.must_be_found[..., index, :].astype(np.uint8) << index
    return Judged(
        batch.image_ids, batch.scores, batch.classes, *verdicts, batch.truth_classes, truth_flags
    )


def _in_one_form(batch: Batch, settings: Settings) -> Batch:
    """Gives the arrays one sharding and the usual types, and fills in those that were not given."""
    images = batch.scores.shape[:-1]
    leaves, structure = jax.tree.flatten(batch)
    batch = Batch._make(jax.tree.unflatten(structure, sharding.agree(leaves, len(images))))
    reals = [
        "scores",
        "truth_areas",
        "truth_boxes",
        *["found", "truth"] * (settings.kind != "masks"),
    ]
    given = {name: getattr(batch, name) for name in reals if getattr(batch, name) is not None}
    batch = batch._replace(**{name: check.real_array(name, x) for name, x in given.items()})
    classes, truth_classes = saturated_int32(batch.classes), saturated_int32(batch.truth_classes)

    def flag(given: jax.Array | None, like: jax.Array, default: bool) -> jax.Array:
        return jnp.full_like(like, default, bool) if given is None else given.astype(bool)

    def is_a_class(ids: jax.Array) -> jax.Array:
        if not settings.negative_ids:
            return ids >= 0
        is_listed = jnp.equal(ids[..., None], np.array(settings.negative_ids, np.int32))
        return (ids >= 0) | is_listed.any(-1)

    words = batch.image_ids
    if words is None:
        words = jnp.full((*images, 3), NO_ID, np.uint32)
    elif words.shape == images:
        words = as_words(words, jnp)
    if batch.image_valid is not None:
        words = jnp.where(batch.image_valid.astype(bool)[..., None], words, LEFT_OUT)
    return batch._replace(
        classes=classes,
        truth_classes=truth_classes,
        valid=flag(batch.valid, classes, True) & (batch.scores > -jnp.inf) & is_a_class(classes),
        truth_valid=flag(batch.truth_valid, truth_classes, True) & is_a_class(truth_classes),
        truth_crowd=flag(batch.truth_crowd, truth_classes, False),
        truth_ignored=flag(batch.truth_ignored, truth_classes, False),
        image_ids=words,
    )


def _in_each_range(areas: jax.Array, settings: Settings) -> jax.Array:
    """`[*B, A, N]` booleans. As in pycocotools, a negative area is in no range, and NaN in all."""
    areas = areas.astype(jnp.result_type(areas, np.float32))[..., None, :]
    every_area = -np.inf if settings.protocol.is_voc else 0, np.inf
    bounds = np.array([every_area, *((x.low, x.high) for x in settings.sizes)], areas.dtype)
    return jnp.logical_not((areas < bounds[:, :1]) | (areas > bounds[:, 1:]))


def _as_lvis(labels: Labels, batch: Batch, measures: Measures, settings: Settings) -> Labels:
    """Judges only an image's best detections, and only in the classes that were checked.

    As in lvis-api, a detection or a truth without area is left out.
    """

    def is_among(ids: jax.Array, is_listed: Any = True) -> jax.Array:
        is_equal = labels.classes[..., :, None] == saturated_int32(ids)[..., None, :]
        return jnp.any(is_equal & is_listed, -1)

    valid, detections = labels.valid, labels.valid.shape[-1]
    if detections > settings.max_detections:
        best = rank(labels.scores, valid, settings.max_detections, settings.implementation)
        last = best[..., -1:]
        last_key, keys = take_rows(sort_key(labels.scores), last), sort_key(labels.scores)
        is_no_later = jnp.arange(detections, dtype=np.int32) <= last
        valid &= (last < 0) | (keys > last_key) | ((keys == last_key) & is_no_later)
    truth_valid = labels.truth_valid & (measures.truth_areas > 0)
    was_checked = is_among(labels.truth_classes, truth_valid[..., None, :]) | is_among(batch.absent)
    return labels._replace(
        valid=valid & was_checked & (measures.areas > 0),
        may_be_negative=labels.may_be_negative & ~is_among(batch.incomplete)[..., None, :],
        truth_valid=truth_valid,
        must_be_found=labels.must_be_found & truth_valid[..., None, :],
    )
