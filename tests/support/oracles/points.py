"""Weighted sums of bilinear reads, one point at a time, with all three gradients."""

import itertools

import numpy as np


def weighted_sums(maps, places, weights, cotangent):
    """Maps are `[H, W, M, D]` for each level, and places `[Q, M, L, P, 2]` are in cells."""
    places, weights, cotangent = (np.asarray(x, np.float64) for x in (places, weights, cotangent))
    maps = [np.asarray(level, np.float64) for level in maps]
    sums, to_maps = np.zeros_like(cotangent), [np.zeros_like(level) for level in maps]
    to_places, to_weights = np.zeros_like(places), np.zeros_like(weights)
    for point in np.ndindex(weights.shape):
        query, head, level, _ = point
        if not np.isfinite(places[point]).all():
            sums[query, head] = np.nan
            continue
        low = np.floor(places[point])
        fraction = places[point] - low
        for step in itertools.product((0, 1), repeat=2):
            x, y = low + step
            if not (0 <= y < maps[level].shape[0] and 0 <= x < maps[level].shape[1]):
                continue
            cell, shares = (int(y), int(x), head), np.where(step, fraction, 1 - fraction)
            if shares.all():
                sums[query, head] += weights[point] * shares.prod() * maps[level][cell]
                to_maps[level][cell] += weights[point] * shares.prod() * cotangent[query, head]
            product = maps[level][cell] @ cotangent[query, head]
            slopes = weights[point] * np.where(step, 1, -1) * shares[::-1]
            to_weights[point] += shares.prod() * product if shares.all() else 0
            to_places[point] += np.where(slopes != 0, slopes * product, 0)
    return sums, to_maps, to_places, to_weights


def attention(values, sizes, points, weights, cotangent):
    """For one image. The places are rounded as the points' own type rounds them."""
    levels = np.split(values, np.cumsum(np.prod(sizes, 1))[:-1])
    maps = [x.reshape(*size, *x.shape[1:]) for x, size in zip(levels, sizes, strict=True)]
    scales = np.array(sizes, points.dtype)[:, None, ::-1]
    sums, to_maps, to_places, to_weights = weighted_sums(
        maps, points * scales - 0.5, weights, cotangent
    )
    to_values = np.concatenate([x.reshape(-1, *values.shape[1:]) for x in to_maps])
    return sums, to_values, to_places * scales, to_weights


def sample(features, points, cotangent, scale=1.0, padding="zeros"):
    """For one image, channels last."""
    places, speeds = points * points.dtype.type(scale) - 0.5, scale
    if padding == "border":
        last = np.array(features.shape[1::-1]) - 1
        speeds = np.where((places >= 0) & (places < last), scale, 0)
        places = np.where(np.isfinite(places), np.clip(places, 0, last), np.nan)
    sums, [to_map], to_places, _ = weighted_sums(
        [features[:, :, None]],
        places[:, None, None, None],
        np.ones((len(points), 1, 1, 1)),
        cotangent[:, None],
    )
    return sums[:, 0], to_map[:, :, 0], to_places.reshape(-1, 2) * speeds
