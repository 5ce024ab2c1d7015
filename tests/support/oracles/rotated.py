import numpy as np


def roi_align(features, boxes, cotangent, scale=1.0, ratio=0):
    """Features `[H, W, C]` and boxes `[R, 5]`; returns values and gradient in float64."""
    features, cotangent = features.astype(np.float64), cotangent.astype(np.float64)
    pooled, gradient = np.zeros_like(cotangent), np.zeros_like(features)
    (height, width), bins = features.shape[:2], pooled.shape[1:3]
    for r, row in enumerate(boxes.astype(np.float64)):
        if not np.isfinite(row).all():
            pooled[r] = np.nan
            continue
        (cx, cy, w, h), angle = row[:4] * scale, np.radians(row[4])
        counts = [
            ratio or max(int(np.ceil(side / n)), 0) for side, n in zip((h, w), bins, strict=True)
        ]
        i, j = np.indices(np.multiply(counts, bins)).reshape(2, -1)
        if len(i) == 0:
            continue
        v, u = ((i + 0.5) / (i.max() + 1) - 0.5) * h, ((j + 0.5) / (j.max() + 1) - 0.5) * w
        x = cx - 0.5 + u * np.cos(angle) + v * np.sin(angle)
        y = cy - 0.5 - u * np.sin(angle) + v * np.cos(angle)
        on = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
        x, y = np.clip(x[on], 0, width - 1), np.clip(y[on], 0, height - 1)
        own = i[on] // counts[0], j[on] // counts[1]
        for down, across in np.ndindex(2, 2):
            top, left = np.floor(y) + down, np.floor(x) + across
            weight = ((1 - abs(y - top)) * (1 - abs(x - left)) / np.prod(counts))[:, None]
            cell = np.minimum(top, height - 1).astype(int), np.minimum(left, width - 1).astype(int)
            np.add.at(pooled[r], own, weight * features[cell])
            np.add.at(gradient, cell, weight * cotangent[r][own])
    return pooled, gradient


def probiou(a, b):
    """Of one pair, from the covariance matrices in float64."""

    def covariance(box):
        cos, sin = np.cos(np.radians(box[4])), np.sin(np.radians(box[4]))
        axes = np.array([[cos, sin], [-sin, cos]])
        return axes @ np.diag(box[2:4] ** 2 / 12) @ axes.T

    a, b = np.float64(a), np.float64(b)
    first, second, apart = covariance(a), covariance(b), (a - b)[:2]
    mean, det = (first + second) / 2, np.linalg.det
    distance = apart @ np.linalg.solve(mean, apart) / 8
    distance += np.log(det(mean) / np.sqrt(det(first) * det(second))) / 2
    return 1 - np.sqrt(1 - np.exp(-max(distance, 0)))
