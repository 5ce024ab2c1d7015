"""What the host keeps of the batches: a row for each image, detection and truth, and no padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from jax_roipool._evaluator.classes import NO_CLASS, Classes
from jax_roipool._evaluator.image_ids import images_that_count
from jax_roipool._evaluator.protocols import SHORT_LIMITS, Settings
from jax_roipool._evaluator.step import IS_REAL, Judged

Table = TypeVar("Table")


class ImageRows(NamedTuple):
    ids: NDArray[np.uint32]  # as words
    # How many of the next rows of the other two tables are this image's.
    detections: NDArray[np.intp]
    truths: NDArray[np.intp]
    # An id that is not among the classes, or NO_CLASS. It is an error only if the image counts.
    unknown_class: NDArray[np.int32]
    unknown_truth_class: NDArray[np.int32]


class DetectionRows(NamedTuple):
    """Classes are places in the evaluator's order. Ranks past the short limits are all equal."""

    scores: NDArray[Any]
    classes: NDArray[Any]
    ranks: NDArray[np.uint8]
    partner_classes: NDArray[Any]
    positive: NDArray[np.uint8]
    negative: NDArray[np.uint8]


class TruthRows(NamedTuple):
    classes: NDArray[Any]
    flags: NDArray[np.uint8]


class Records(NamedTuple):
    images: ImageRows
    detections: DetectionRows
    truths: TruthRows


def rows_of(table: Table, indices: NDArray[Any]) -> Table:
    rows: Table = jax.tree.map(lambda column: column.take(indices, 0), table)
    return rows


def joined(pieces: Sequence[Records]) -> Records:
    if len(pieces) == 1:
        return pieces[0]
    records: Records = jax.tree.map(lambda *columns: np.concatenate(columns), *pieces)
    return records


def recorded(batches: Sequence[Judged], classes: Classes, settings: Settings) -> Records:
    """Makes records of batches that are on the host. `batches` may be empty."""
    flat, detections, truths = _flattened(batches, settings)
    narrow = np.min_scalar_type(-len(classes.ids))

    def sift(
        ids: NDArray[Any], is_real: NDArray[Any], is_kept: NDArray[Any], lengths: NDArray[Any]
    ) -> tuple[NDArray[Any], ...]:
        """The rows to keep, their classes, and each image's count of kept rows and unknown id."""
        places, ends = classes.places(ids), lengths.cumsum()
        unknown = np.full(len(lengths), NO_CLASS, np.int32)
        strangers = np.flatnonzero(is_real & (places < 0))
        unknown[np.searchsorted(ends, strangers, "right")] = ids[strangers]
        rows = np.flatnonzero(is_kept)
        counts = np.diff(np.searchsorted(rows, ends), prepend=0)
        return rows, places.take(rows).astype(narrow), counts, unknown

    is_real, most = flat.ranks >= 0, max((settings.max_detections, *settings.short_limits))
    rows, places, counts, unknown = sift(
        flat.classes, is_real, is_real & (flat.ranks < most), detections
    )
    truth_rows, truth_places, truth_counts, truth_unknown = sift(
        flat.truth_classes, flat.truth_flags >= IS_REAL, flat.truth_flags > IS_REAL, truths
    )
    return Records(
        ImageRows(flat.image_ids, counts, truth_counts, unknown, truth_unknown),
        DetectionRows(
            scores=flat.scores.take(rows),
            classes=places,
            ranks=np.minimum(flat.ranks.take(rows), max(SHORT_LIMITS)).astype(np.uint8),
            partner_classes=classes.places(flat.partner_classes.take(rows)).astype(narrow),
            positive=flat.positive.take(rows, 0),
            negative=flat.negative.take(rows, 0),
        ),
        TruthRows(truth_places, flat.truth_flags.take(truth_rows)),
    )


def _flattened(
    batches: Sequence[Judged], settings: Settings
) -> tuple[Judged, NDArray[Any], NDArray[Any]]:
    """The batches' rows one after another, and how many detections and truths each image has."""
    levels = settings.ranges * len(settings.thresholds) + 1
    ids, verdicts = np.zeros(0, np.int32), np.zeros((0, (levels + 7) // 8), np.uint8)
    words, scores, flags = np.zeros((0, 3), np.uint32), np.zeros(0, "f4"), np.zeros(0, np.uint8)
    empty = Judged(words, scores, ids, ids, ids, verdicts, verdicts, ids, flags)
    flat = Judged._make(
        np.concatenate([like, *(array.reshape(-1, *like.shape[1:]) for array in arrays)])
        for like, *arrays in zip(empty, *batches, strict=True)
    )
    images = [batch.image_ids.size // 3 for batch in batches]
    detections = np.array([batch.scores.shape[-1] for batch in batches], np.intp)
    truths = np.array([batch.truth_classes.shape[-1] for batch in batches], np.intp)
    return flat, detections.repeat(images), truths.repeat(images)


def rows_that_count(records: Records, classes: Classes) -> tuple[DetectionRows, TruthRows]:
    """The rows of the images that count, in the order that decides between equal scores."""
    images = images_that_count(records.images.ids)
    for name, ids in [
        ("classes", records.images.unknown_class[images]),
        ("truth_classes", records.images.unknown_truth_class[images]),
    ]:
        if (ids != NO_CLASS).any():
            raise ValueError(
                f"{name} has the class {ids[ids != NO_CLASS][0]}, {classes.is_unknown()}. Give the "
                "Evaluator the data set's own ids, or mark the row as padding."
            )
    if np.array_equal(images, np.arange(len(records.images.ids))):
        return records.detections, records.truths

    def rows_of_images(counts: NDArray[Any]) -> NDArray[Any]:
        own = counts[images]
        moved_by = (counts.cumsum() - counts)[images] - (own.cumsum() - own)
        rows: NDArray[Any] = np.arange(own.sum()) + moved_by.repeat(own)
        return rows

    return (
        rows_of(records.detections, rows_of_images(records.images.detections)),
        rows_of(records.truths, rows_of_images(records.images.truths)),
    )
