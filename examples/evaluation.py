"""Scores one image's detections of one class, as COCO does."""

import jax
import numpy as np

import jax_roipool as ops

THRESHOLDS = np.linspace(0.5, 0.95, 10)


def print_scores(scores: jax.Array, overlaps: dict[str, jax.Array]) -> None:
    """`overlaps` has the IoUs `[D, G]` with the truth, under a prefix for the lines."""
    precisions = {}
    for prefix, ious in overlaps.items():
        matches = ops.match_detections(ious, scores, THRESHOLDS)
        classes, truth_counts = np.zeros(len(scores), int), [ious.shape[1]]
        precisions[prefix] = np.array(ops.average_precision(matches, scores, classes, truth_counts))
    for prefix, by_threshold in precisions.items():
        print(f"{prefix}AP@0.5: {by_threshold[0, 0]:.3f}")
    for prefix, by_threshold in precisions.items():
        print(f"{prefix}AP@0.5:0.95: {by_threshold.mean():.3f}")
