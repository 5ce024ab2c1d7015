import numpy as np


def match_detections(overlaps, scores, threshold, classes, truth_classes, masks):
    """For one image: the indices, and which are negative."""
    valid, truth_valid, ignored, crowd = masks
    indices, negative, taken = np.full(len(scores), -1), np.zeros(len(scores), bool), set()
    for d in sorted(np.flatnonzero(valid & (scores > -np.inf)), key=lambda d: -scores[d]):
        is_near = truth_valid & (truth_classes == classes[d]) & (overlaps[d] >= threshold)
        candidates = set(np.flatnonzero(is_near)) - taken
        counting = {g for g in candidates if not ignored[g] and not crowd[g]}
        negative[d] = not candidates
        if candidates:
            best = max(counting or candidates, key=lambda g, d=d: (overlaps[d, g], g))
            taken |= set() if crowd[best] else {best}
            indices[d] = best if counting else -1
    return indices, negative


def average_precision(positive, negative, scores, truths):
    """For one class and threshold, in float64."""
    order = np.argsort(-scores, kind="stable")
    true, false = np.cumsum(positive[order]), np.cumsum(negative[order])
    if truths <= 0 or positive.sum() > truths:
        return np.nan
    recall, precision = true / truths, true / np.maximum(true + false, 1)
    return np.mean([precision[recall >= step].max(initial=0) for step in np.linspace(0, 1, 101)])


def mask_iou(a, b, kind):
    a, b = (a != 0)[..., :, None, :, :], (b != 0)[..., None, :, :, :]
    area_a, area_b, shared, union = (x.sum((-2, -1)) for x in (a, b, a & b, a | b))
    whole = {"iou": union, "ioa": area_b, "ios": np.minimum(area_a, area_b)}[kind]
    return shared / np.maximum(whole, 1)
