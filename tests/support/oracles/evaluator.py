"""The evaluator's rules as loops, for boxes or given overlaps. An image is a dict of arrays."""

import numpy as np

from support.oracles.evaluation import match_detections

RECALLS = {"coco": np.linspace(0, 1, 101), "voc07": np.arange(0, 1.1, 0.1)}


def areas(boxes):
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)


def box_overlaps(image):
    found, truth = np.float64(image["found"]), np.float64(image["truth"])
    low, high = (
        np.maximum(found[:, None], truth)[..., :2],
        np.minimum(found[:, None], truth)[..., 2:],
    )
    shared, own = (high - low).clip(0).prod(-1), areas(found)[:, None]
    whole = np.where(image["truth_crowd"], own, own + areas(truth) - shared)
    return np.float32(shared / np.maximum(whole, 1e-30))


def match_as_voc(overlaps, scores, threshold, classes, truth_classes, masks):
    valid, truth_valid, ignored, crowd = masks
    indices, negative, taken = np.full(len(scores), -1), np.zeros(len(scores), bool), set()
    for d in sorted(np.flatnonzero(valid), key=lambda d: -scores[d]):
        own = np.flatnonzero(truth_valid & (truth_classes == classes[d]))
        best = max(own, key=lambda g, d=d: overlaps[d, g], default=None)
        if best is None or overlaps[d, best] < threshold:
            negative[d] = True
        elif not ignored[best] and not crowd[best]:
            negative[d], indices[d] = best in taken, -1 if best in taken else best
            taken.add(best)
    return indices, negative


def within(image, limit):
    """Which detections are among the best `limit` of their class."""
    is_within, seen = np.zeros(len(image["scores"]), bool), []
    for d in sorted(np.flatnonzero(image["valid"]), key=lambda d: -image["scores"][d]):
        is_within[d] = seen.count(image["classes"][d]) < limit
        seen.append(image["classes"][d])
    return is_within


def has_a_range(shapes, protocol):
    """pycocotools leaves out a box whose area is negative."""
    if protocol != "coco" or shapes.shape[1] == 5:
        return True
    return (shapes[:, 2:] - shapes[:, :2]).prod(1) >= 0


def must_be_found(image, protocol):
    is_plain = image["truth_valid"] & ~image["truth_ignored"] & ~image["truth_crowd"]
    return is_plain & has_a_range(image["truth"], protocol)


def matched(image, protocol, threshold, valid, has_classes=True):
    indices, negative = (match_detections if protocol == "coco" else match_as_voc)(
        image["overlaps"] if "overlaps" in image else box_overlaps(image),
        image["scores"],
        np.float32(threshold),
        image["classes"] * has_classes,
        image["truth_classes"] * has_classes,
        (valid, image["truth_valid"], ~must_be_found(image, protocol), image["truth_crowd"]),
    )
    return indices, negative & has_a_range(image["found"], protocol)


def outcomes(images, protocol, threshold, limit):
    """Of the detections that count, by falling score: the score, the class, and if it is true."""
    rows = []
    for image in images:
        indices, negative = matched(image, protocol, threshold, within(image, limit))
        for d in np.flatnonzero((indices >= 0) | negative):
            rows.append((image["scores"][d], image["classes"][d], indices[d] >= 0))
    return np.reshape(sorted(rows, key=lambda row: -row[0]), (-1, 3)).T


def truth_counts(images, class_count, protocol):
    classes = [x["truth_classes"][must_be_found(x, protocol)] for x in images]
    return np.bincount(np.concatenate(classes), minlength=class_count)


def precision_and_recall(images, class_count, protocol, threshold, limit):
    """`[2, K]`."""
    _, classes, is_true = outcomes(images, protocol, threshold, limit)
    results = np.full((2, class_count), np.nan)
    for k, count in enumerate(truth_counts(images, class_count, protocol)):
        if count:
            true = np.cumsum(is_true[classes == k])
            recall, precision = true / count, true / np.arange(1, len(true) + 1)
            steps = np.unique(recall) if protocol == "voc" else RECALLS[protocol]
            best = np.array([precision[recall >= step].max(initial=0) for step in steps])
            average = best @ np.diff(steps, prepend=0) if protocol == "voc" else best.mean()
            results[:, k] = average, recall.max(initial=0)
    return results


def f1_by_score(images, class_count, protocol, threshold, limit):
    scores, classes, is_true = outcomes(images, protocol, threshold, limit)
    counts = truth_counts(images, class_count, protocol)

    def f1(lowest):
        kept = [is_true[(scores >= lowest) & (classes == k)] for k in range(class_count)]
        return np.mean([2 * sum(x) / (len(x) + n) for x, n in zip(kept, counts, strict=True) if n])

    return {score: f1(score) for score in np.unique(scores)}


def confusion(images, class_count, protocol, threshold, limit, lowest):
    counts = np.zeros((class_count + 1, class_count + 1), int)
    for image in images:
        kept = within(image, limit) & (image["scores"] >= lowest)
        indices, negative = matched(image, protocol, threshold, kept, has_classes=False)
        np.add.at(counts[-1], image["classes"][negative], 1)
        for g in np.flatnonzero(must_be_found(image, protocol)):
            [column] = image["classes"][indices == g] if g in indices else [-1]
            counts[image["truth_classes"][g], column] += 1
    return counts
