import numpy as np

from support.oracles.pool import image_of, real_type, round_half_away


def _weights(low, high, scale, bins, length):
    real = type(low)
    start = real(round_half_away(low)) * scale
    extent = (real(round_half_away(high)) + real(1)) * scale - start
    if not np.isfinite(extent):
        return np.full((bins, length), np.nan)
    step, weights = max(extent, real(0.1)) / real(bins), np.zeros((bins, length))
    for p in range(bins):
        edges = np.floor(real(p) * step + start), np.ceil(real(p + 1) * step + start)
        begin, end = np.clip(edges, 0, length).astype(int)
        weights[p, begin:end] = 1 / max(end - begin, 1)
    return weights


def average_pool(features, boxes, cotangent, scale=1.0):
    """`ps_roi_pool`'s bins on ordinary channels. Arguments and results are `align.roi_align`'s."""
    real = real_type(features.dtype)
    features, cotangent = features.astype(np.float64), cotangent.astype(np.float64)
    pooled, gradient = np.zeros_like(cotangent), np.zeros_like(features)
    for r, row in enumerate(boxes):
        if (n := image_of(row, len(features))) is None:
            continue
        x1, y1, x2, y2 = row[1:].astype(real)
        with np.errstate(over="ignore", invalid="ignore"):
            down = _weights(y1, y2, real(scale), pooled.shape[1], features.shape[1])
            across = _weights(x1, x2, real(scale), pooled.shape[2], features.shape[2])
        pooled[r] = across @ np.tensordot(down, features[n], 1)
        if not np.isnan(pooled[r]).any():
            gradient[n] += across.T @ np.tensordot(down.T, cotangent[r], 1)
    return pooled, gradient


def by_bin(oracle, features, boxes, cotangent, *settings):
    """An ordinary pooler, run for each bin on that bin's channels."""
    bins = cotangent.shape[1:3]
    split = features.reshape(*features.shape[:3], -1, *bins)
    pooled, gradient = np.zeros(cotangent.shape), np.zeros(split.shape)
    for p, q in np.ndindex(bins):
        own = np.zeros_like(cotangent)
        own[:, p, q] = cotangent[:, p, q]
        values, gradient[..., p, q] = oracle(split[..., p, q], boxes, own, *settings)
        pooled[:, p, q] = values[:, p, q]
    return pooled, gradient.reshape(features.shape)
