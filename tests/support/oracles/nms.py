import numpy as np


def ranked(scores):
    """NaN first, then by falling score, and equal scores by index."""
    return sorted(
        range(len(scores)), key=lambda i: (0, 0) if np.isnan(scores[i]) else (1, -scores[i])
    )


def suppress(boxes, order, threshold, groups=None, border=0):
    x1, y1, x2, y2 = boxes.T
    kept = []
    with np.errstate(all="ignore"):
        areas = (x2 - x1 + border) * (y2 - y1 + border)
        alive = np.ones(len(boxes), bool)
        for i in order:
            if not alive[i]:
                continue
            kept.append(i)
            width = np.maximum(np.minimum(x2[i], x2) - np.maximum(x1[i], x1) + border, 0)
            height = np.maximum(np.minimum(y2[i], y2) - np.maximum(y1[i], y1) + border, 0)
            shared = width * height
            overlaps = shared / (areas[i] + areas - shared) > boxes.dtype.type(threshold)
            alive &= ~(overlaps & (True if groups is None else groups == groups[i]))
    return kept


def nms(boxes, scores, threshold, size, takes_part, groups):
    takes_part = takes_part & (scores > -np.inf)
    kept = suppress(boxes, [i for i in ranked(scores) if takes_part[i]], threshold, groups)
    return (kept + [-1] * size)[:size]


def multi_proposal(cls_prob, bbox_pred, im_info, scales, ratios, stride, pre, post, iou_loss):
    """For one image, with a threshold of 0.7 and a smallest side of 16, in float64."""
    per_cell = len(scales) * len(ratios)
    boxes, scores, rejected = [], [], []
    least = 16 * im_info[2]
    for y, x, a in np.ndindex(*cls_prob.shape[:2], per_cell):
        ratio, scale = ratios[a // len(scales)], scales[a % len(scales)]
        base = np.floor(np.sqrt(np.floor(stride * stride / ratio)) + 0.5)
        size = np.array([base, np.floor(base * ratio + 0.5)]) * scale
        centre = (stride - 1) / 2 + stride * np.array([x, y])
        deltas = bbox_pred[y, x, 4 * a : 4 * a + 4].astype(np.float64)
        if not iou_loss:
            with np.errstate(over="ignore"):
                centre, size = centre + deltas[:2] * size, size * np.exp(deltas[2:])
        box = np.concatenate([centre - (size - 1) / 2, centre + (size - 1) / 2])
        box = np.clip(box + deltas if iou_loss else box, 0, np.tile(im_info[1::-1] - 1, 2))
        small = (box[2:] - box[:2] + 1 < least).any()
        rejected.append(small or y >= int(im_info[0] / stride) or x >= int(im_info[1] / stride))
        boxes.append(box + small * least / 2 * np.array([-1, -1, 1, 1]))
        scores.append(-1 if rejected[-1] else cls_prob[y, x, per_cell + a])
    boxes, scores, rejected = np.array(boxes), np.array(scores), np.array(rejected)
    kept = suppress(boxes, ranked(scores)[: pre if pre > 0 else None], 0.7, border=1)
    rows = np.resize(kept, post)
    return boxes[rows], scores[rows], ~rejected[rows] & (np.arange(post) < len(kept))


def multiclass_nms(boxes, scores, threshold, size, takes_part, pre_nms_size):
    """Indices `r * K + k`, for boxes `[R, 1 or K, 4]`."""
    flat = np.broadcast_to(boxes, (*scores.shape, 4)).reshape(-1, 4)
    takes_part = (takes_part & (scores > -np.inf)).ravel()
    order = [i for i in ranked(scores.ravel()) if takes_part[i]][:pre_nms_size]
    kept = suppress(flat, order, threshold, np.arange(scores.size) % scores.shape[1])
    return (kept + [-1] * size)[:size]


def soft_nms(boxes, scores, size, factor, lowest, groups):
    """`factor(iou)` is what a score is multiplied by. NaN scores take no part."""
    scores, indices, taken = scores.copy(), [], []
    while len(indices) < size and (scores > lowest).any():
        best = np.nanargmax(scores)
        indices.append(best)
        taken.append(scores[best])
        with np.errstate(all="ignore"):
            sides = np.minimum(boxes[best, 2:], boxes[:, 2:]) - np.maximum(
                boxes[best, :2], boxes[:, :2]
            )
            areas = np.prod(boxes[:, 2:] - boxes[:, :2], -1)
            shared = np.prod(np.maximum(sides, 0), -1)
            iou = shared / (areas[best] + areas - shared)
            scores = np.where((iou > 0) & (groups == groups[best]), scores * factor(iou), scores)
        scores[best] = np.nan
    return (indices + [-1] * size)[:size], (taken + [-np.inf] * size)[:size]


def merge_boxes(boxes, scores, threshold, size, kind, takes_part, groups):
    """The kept boxes, and each box's owner."""
    owners, kept = np.full(len(boxes), -1), []
    is_free = takes_part & (scores > -np.inf)
    with np.errstate(all="ignore"):
        areas = np.prod(boxes[:, 2:] - boxes[:, :2], -1)
        for i in (i for i in ranked(scores) if is_free[i] and len(kept) < size):
            sides = np.minimum(boxes[i, 2:], boxes[:, 2:]) - np.maximum(boxes[i, :2], boxes[:, :2])
            shared = np.prod(np.maximum(sides, 0), -1)
            whole = np.minimum(areas[i], areas) if kind == "ios" else areas[i] + areas - shared
            joins = (shared / whole > boxes.dtype.type(threshold)) & np.isfinite(areas + areas[i])
            joins = is_free & (joins & (groups == groups[i]) | (np.arange(len(boxes)) == i))
            owners[joins], is_free[joins] = len(kept), False
            kept.append(i)
    return (kept + [-1] * size)[:size], owners


def merge_tiles(boxes, scores, classes, tiles, threshold):
    """For one image: the kept indices, and their boxes. It works in the boxes' type."""

    def cut(box, tile):
        return np.concatenate([np.maximum(box, tile)[..., :2], np.minimum(box, tile)[..., 2:]], -1)

    def area(box):
        return (box[..., 2:] - box[..., :2]).clip(0).prod(-1)

    tiles = tiles.astype(boxes.dtype).repeat(boxes.shape[1], 0)
    boxes = cut(boxes.reshape(-1, 4) + tiles[:, [0, 1, 0, 1]], tiles)
    scores, classes = scores.ravel(), classes.ravel()
    left = np.flatnonzero((area(boxes) > 0) & (classes >= 0) & (scores > -np.inf))
    left = left[np.argsort(-scores[left], kind="stable")]
    kept, merged = [], []
    while len(left):
        best, others = left[0], left[1:]
        a, b = cut(boxes[best], tiles[others]), cut(boxes[others], tiles[best])
        shared = area(cut(a, b))
        overlaps = shared / np.where(shared > 0, area(a) + area(b) - shared, 1)
        is_owned = (overlaps > boxes.dtype.type(threshold)) & (classes[others] == classes[best])
        owned, box = boxes[[best, *others[is_owned]]], boxes[best].copy()
        for side, sign in enumerate([-1, -1, 1, 1]):
            if (sign * owned[:, side]).max() > sign * tiles[best, side]:
                box[side] = sign * (sign * owned[:, side]).max()
        kept.append(best)
        merged.append(box)
        left = others[~is_owned]
    return np.array(kept, int), np.reshape(merged, (-1, 4))
