import numpy as np


def real_type(dtype):
    return np.float64 if dtype == np.float64 else np.float32


def image_of(row, images):
    """The image that an indexed row reads, or None for padding."""
    return int(row[0]) if -1 < row[0] < images else None


def round_half_away(x):
    return np.copysign(np.floor(abs(np.longdouble(x)) + 0.5), x)


def _bins(low, high, bins, length, inclusive):
    real = type(low)
    first, last = (real(np.clip(round_half_away(x), -(2**24), 2**24)) for x in (low, high))
    extent = max(last - first + real(1), real(1)) if inclusive else last - first
    if extent <= 0:
        return [(0, 0)] * bins
    step = extent / real(bins)
    return [
        (
            int(np.clip(first + np.floor(real(p) * step), 0, length)),
            int(np.clip(first + np.ceil(real(p + 1) * step), 0, length)),
        )
        for p in range(bins)
    ]


def roi_pool(features, boxes, size, scale=1.0, inclusive=True):
    """Features `[N, H, W, C]` and boxes `[R, 5]`; returns the values and the argmax."""
    images, height, width, channels = features.shape
    real = real_type(features.dtype)
    pooled = np.zeros((len(boxes), *size, channels), features.dtype)
    argmax = np.full(pooled.shape, -1, np.int32)
    for r, row in enumerate(boxes):
        if (n := image_of(row, images)) is None:
            continue
        with np.errstate(over="ignore"):
            x1, y1, x2, y2 = corners = row[1:].astype(real) * real(scale)
        if not np.isfinite(corners).all():
            pooled[r] = np.nan
            continue
        columns = _bins(x1, x2, size[1], width, inclusive)
        for p, (top, bottom) in enumerate(_bins(y1, y2, size[0], height, inclusive)):
            for q, (left, right) in enumerate(columns):
                if bottom > top and right > left:
                    cells = features[n, top:bottom, left:right].reshape(-1, channels)
                    first = cells.astype(real).argmax(0)
                    pooled[r, p, q] = cells[first, np.arange(channels)]
                    y, x = np.divmod(first, right - left)
                    argmax[r, p, q] = (n * height + top + y) * width + left + x
    return pooled, argmax


def scatter(cotangent, argmax, shape):
    """The gradient of features of this shape, in float64."""
    gradient = np.zeros((np.prod(shape[:3]), shape[3]))
    found = argmax >= 0
    np.add.at(gradient, (argmax[found], found.nonzero()[-1]), cotangent[found].astype(np.float64))
    return gradient.reshape(shape)
