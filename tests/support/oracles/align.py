import numpy as np

from support.oracles.pool import image_of, real_type

# A bin with more samples than this has weights that are too small to matter to a test.
_MOST_SAMPLES = 10**7


def _weights(start, extent, bins, length, ratio, aligned):
    """`[bins, length]`: every sample is placed, in the geometry type, and its weights added up."""
    real = type(start)
    step = (extent if aligned else max(extent, real(1))) / real(bins)
    count = ratio if ratio > 0 else max(int(np.ceil(step)), 0)
    weights = np.zeros((bins, length))
    for p in range(bins if 0 < count <= _MOST_SAMPLES else 0):
        with np.errstate(over="ignore"):
            t = (
                start
                + real(p) * step
                + (np.arange(count, dtype=real) + real(0.5)) * step / real(count)
            )
        t = np.clip(t[(t >= -1) & (t <= length)], 0, length - 1).astype(np.float64)
        low = t.astype(int)
        np.add.at(weights[p], low, (1 - (t - low)) / count)
        np.add.at(weights[p], np.minimum(low + 1, length - 1), (t - low) / count)
    return weights


def roi_align(features, boxes, cotangent, scale=1.0, ratio=0, aligned=True):
    """Features `[N, H, W, C]` and boxes `[R, 5]`; returns values and gradient in float64."""
    real = real_type(features.dtype)
    features, cotangent = features.astype(np.float64), cotangent.astype(np.float64)
    pooled, gradient = np.zeros_like(cotangent), np.zeros_like(features)
    for r, row in enumerate(boxes):
        if (n := image_of(row, len(features))) is None:
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            x1, y1, x2, y2 = row[1:].astype(real) * real(scale) - real(0.5 if aligned else 0)
            width, height = x2 - x1, y2 - y1
        if not np.isfinite([width, height]).all():
            pooled[r] = np.nan
            continue
        down = _weights(y1, height, pooled.shape[1], features.shape[1], ratio, aligned)
        across = _weights(x1, width, pooled.shape[2], features.shape[2], ratio, aligned)
        pooled[r] = across @ np.tensordot(down, features[n], 1)
        gradient[n] += across.T @ np.tensordot(down.T, cotangent[r], 1)
    return pooled, gradient
