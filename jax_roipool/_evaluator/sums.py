"""From the rows of a whole data set to an `Evaluation`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jax_roipool._core import native
from jax_roipool._evaluator.classes import Classes
from jax_roipool._evaluator.evaluation import Evaluation
from jax_roipool._evaluator.protocols import CURVE_RECALLS, Settings
from jax_roipool._evaluator.records import DetectionRows, TruthRows, rows_of

Floats = NDArray[np.float64]
# Two values of the mean F1 that differ by less than this are equal but for rounding.
_F1_ROUNDING = 1e-13
_F1_POINTS_TO_DRAW = 500


class Curves(NamedTuple):
    """The results of the kernel, which `CurvesProblem` explains. `L` is the number of levels."""

    precision: Floats  # [L, K, recalls]
    found: NDArray[np.int64]  # [L, K]
    area: Floats  # [L, K]
    reached_by: NDArray[np.int32]  # [L, K, recalls]
    order: NDArray[np.int32]  # [N]
    f1_sums: Floats  # [N]


def evaluate(
    ranked: DetectionRows,
    truths: TruthRows,
    classes: Classes,
    settings: Settings,
    subsets: Mapping[str, NDArray[np.int32]],
    score_threshold: float | None,
) -> Evaluation:
    """`ranked` has the detections within `max_detections`, or within the short limits."""
    detections = ranked
    if settings.max_detections < max(settings.short_limits, default=0):
        detections = rows_of(ranked, np.flatnonzero(ranked.ranks < settings.max_detections))
    counts = np.stack(
        [
            np.bincount(truths.classes[truths.flags >> index & 1 != 0], minlength=len(classes.ids))
            for index in range(settings.ranges)
        ]
    )
    curves = _curves(detections, counts, settings)

    def by_range(values: NDArray[Any]) -> Floats:
        """From `[L, K]` to `[A, T, K]`."""
        return _where_there_are_truths(
            counts[:, None], values.reshape(len(counts), -1, counts.shape[1])
        )

    recalls = len(settings.protocol.recalls)
    precision = by_range(curves.precision[..., -recalls:].mean(-1) if recalls else curves.area)
    recall = by_range(curves.found) / np.maximum(counts, 1)[:, None]
    numbers = _numbers(precision, recall, _short_recalls(ranked, counts[0], settings), settings)
    numbers |= {f"AP {name}": _mean(precision[0][:, places]) for name, places in subsets.items()}

    over_all_areas = np.s_[: len(settings.thresholds), :, : len(CURVE_RECALLS)]
    scores = np.append(detections.scores, detections.scores.dtype.type(0))  # for an index of -1
    f1_by_score = _F1ByScore.of(detections.scores, curves, np.count_nonzero(counts[0]))
    score_threshold = f1_by_score.best_score() if score_threshold is None else score_threshold
    with np.errstate(over="ignore"):
        lowest = scores.dtype.type(score_threshold)  # so that a score of 0.7 is at least 0.7
    return Evaluation(
        numbers=numbers,
        classes=classes.ids.copy(),
        names=list(classes.names),
        average_precision=precision[0],
        recall=recall[0],
        precision=_where_there_are_truths(counts[0, :, None], curves.precision[over_all_areas]),
        scores=_where_there_are_truths(
            counts[0, :, None], scores[curves.reached_by[over_all_areas]]
        ),
        score_threshold=score_threshold,
        f1=f1_by_score.at(lowest),
        confusion=_confusion(detections, detections.scores >= lowest, counts[0], settings),
        _thresholds=settings.thresholds,
        _f1_by_score=f1_by_score.outline(),
    )


def _curves(detections: DetectionRows, counts: NDArray[Any], settings: Settings) -> Curves:
    """Runs the kernel at `CURVE_RECALLS`, followed by the protocol's own recalls if they differ."""
    own = settings.protocol.recalls
    recalls = np.array(CURVE_RECALLS + (() if own == CURVE_RECALLS else own))
    truths, rows = counts.repeat(len(settings.thresholds), 0), len(detections.scores)
    curves = Curves(
        precision=np.empty((*truths.shape, len(recalls))),
        found=np.empty(truths.shape, np.int64),
        area=np.empty(truths.shape),
        reached_by=np.empty((*truths.shape, len(recalls)), np.int32),
        order=np.empty(rows, np.int32),
        f1_sums=np.empty(rows),
    )
    verdicts, labels = (detections.positive, detections.negative), detections.classes.astype("i4")
    native.fill_curves(detections.scores, labels, *verdicts, truths, recalls, *curves)
    return curves


def _where_there_are_truths(counts: NDArray[Any], values: NDArray[Any]) -> Floats:
    return np.where(counts > 0, values, np.nan).astype(np.float64, copy=False)


def _mean(values: Floats) -> float:
    """The mean over the classes that have truths. The other classes' values are NaN."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else math.nan


def _numbers(
    precision: Floats, recall: Floats, short_recalls: dict[str, float], settings: Settings
) -> dict[str, float]:
    """The numbers, in the order in which pycocotools prints them. The tables are `[A, T, K]`."""

    def at_thresholds(prefix: str, table: Floats) -> dict[str, float]:
        return {
            f"{prefix}{percent}": _mean(table[0, np.isclose(settings.thresholds, percent / 100)])
            for percent in (50, 75)
        }

    def by_size(prefix: str, table: Floats) -> dict[str, float]:
        return {f"{prefix} {x.name}": _mean(table[i]) for i, x in enumerate(settings.sizes, 1)}

    overall, overall_recall = {"AP": _mean(precision[0])}, {"AR": _mean(recall[0])}
    if settings.protocol.is_voc:
        return overall | overall_recall
    if settings.kind == "keypoints":
        overall_recall |= at_thresholds("AR", recall)
    precisions = overall | at_thresholds("AP", precision) | by_size("AP", precision)
    return precisions | short_recalls | overall_recall | by_size("AR", recall)


def _short_recalls(
    detections: DetectionRows, counts: NDArray[Any], settings: Settings
) -> dict[str, float]:
    """AR1 and AR10."""
    if not settings.short_limits:
        return {}
    thresholds = len(settings.thresholds)
    in_first_range = np.packbits(np.ones(thresholds, bool), bitorder="little")
    times_positive = np.zeros(len(detections.scores), np.min_scalar_type(thresholds))
    for byte, levels in enumerate(in_first_range):
        times_positive += np.bitwise_count(detections.positive[:, byte] & levels)
    rows = np.flatnonzero(times_positive > 0)
    recalls = {}
    for limit in settings.short_limits:
        within = rows[detections.ranks[rows] < limit]
        found = np.bincount(detections.classes[within], times_positive[within], len(counts))
        recall = found / (thresholds * np.maximum(counts, 1))
        recalls[f"AR{limit}"] = _mean(_where_there_are_truths(counts, recall))
    return recalls


class _F1ByScore(NamedTuple):
    """The mean F1 with each of `scores` as the lowest score kept. The scores strictly fall."""

    scores: NDArray[Any]
    f1: Floats
    without_detections: float

    @classmethod
    def of(cls, scores: NDArray[Any], curves: Curves, classes_with_truths: Any) -> "_F1ByScore":
        falling = scores.take(curves.order)
        is_last_of_equals = np.append(falling[:-1] != falling[1:], True)[: len(falling)]
        scale = 1 / int(classes_with_truths) if classes_with_truths else math.nan
        return cls(falling[is_last_of_equals], scale * curves.f1_sums[is_last_of_equals], 0 * scale)

    def best_score(self) -> float:
        if math.isnan(self.without_detections) or not self.f1.size:
            return math.nan
        return float(self.scores[np.argmax(self.f1 >= self.f1.max() - _F1_ROUNDING)])

    def at(self, lowest_score: Any) -> float:
        kept = np.count_nonzero(self.scores >= lowest_score)
        return float(self.f1[kept - 1]) if kept else self.without_detections

    def outline(self) -> Floats:
        """`[2, N]`: some of the scores and their F1, for the figure.

        Half of the points are spaced geometrically, as the best scores are rare but matter.
        """
        if not self.f1.size:
            return np.zeros((2, 0))
        spacings = (
            x(1, self.f1.size, _F1_POINTS_TO_DRAW // 2) for x in (np.linspace, np.geomspace)
        )
        rows = (
            np.unique(np.concatenate([*spacings, [self.f1.argmax() + 1]]).round().astype(int)) - 1
        )
        return np.stack([self.scores[rows], self.f1[rows]])


def _confusion(
    detections: DetectionRows, is_kept: NDArray[Any], counts: NDArray[Any], settings: Settings
) -> NDArray[np.int64]:
    """Matching goes by falling score, so dropping low scores changes no other match."""
    none = len(counts)
    byte, bit = divmod(settings.ranges * len(settings.thresholds), 8)
    kept = np.flatnonzero(is_kept)
    matched = kept[detections.positive[kept, byte] >> bit & 1 != 0]
    false = kept[detections.negative[kept, byte] >> bit & 1 != 0]
    confusion = np.zeros((none + 1, none + 1), np.int64)
    np.add.at(confusion, (detections.partner_classes[matched], detections.classes[matched]), 1)
    confusion[none, :none] = np.bincount(detections.classes[false], minlength=none)
    confusion[:none, none] = counts - confusion[:none].sum(1)
    return confusion
