"""The matchers, in float64 and with a table of all pairs."""

import itertools

import numpy as np


def best_pairing(costs):
    """By trying everything: the most pairs of a small table, and their least total."""
    costs = np.float64(costs if costs.shape[0] >= costs.shape[1] else costs.T)
    outcomes = []
    for rows in itertools.permutations(range(len(costs)), costs.shape[1]):
        chosen = costs[list(rows), range(len(rows))]
        outcomes.append((-np.isfinite(chosen).sum(), chosen[np.isfinite(chosen)].sum()))
    most, total = min(outcomes)
    return -most, total


def complete_iou(truth, boxes):
    """`[G, R]`."""
    a, b = truth[:, None], boxes[None]
    sides_a, sides_b = a[..., 2:] - a[..., :2], b[..., 2:] - b[..., :2]
    inner = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    outer = np.maximum(a[..., 2:], b[..., 2:]) - np.minimum(a[..., :2], b[..., :2])
    shared = np.maximum(inner, 0).prod(-1)
    iou = shared / (sides_a.prod(-1) + sides_b.prod(-1) - shared)
    apart = (((a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2) ** 2).sum(-1)
    angles = [np.arctan(sides[..., 0] / sides[..., 1]) for sides in (sides_a, sides_b)]
    v = 4 / np.pi**2 * (angles[0] - angles[1]) ** 2
    return iou - apart / ((outer**2).sum(-1) + 1e-7) - v**2 / (1 - iou + v + 1e-7)


def task_aligned(scores, boxes, points, truth, labels, valid, per_truth, alpha, beta, min_side):
    """One image's indices and weights, and how many rows were chosen by several truths."""
    scores, boxes, points, truth = (np.float64(x) for x in (scores, boxes, points, truth))
    valid = valid & (labels >= 0) & np.isfinite(truth).all(-1)
    with np.errstate(all="ignore"):
        centres = (truth[:, None, :2] + truth[:, None, 2:]) / 2
        reach = np.maximum(truth[:, None, 2:] - truth[:, None, :2], min_side) / 2
        is_candidate = (abs(points - centres) < reach).all(-1) & valid[:, None]
        u = np.where(np.isfinite(boxes).all(-1), np.fmax(complete_iou(truth, boxes), 0), 0)
        own_scores = scores.T[np.where(valid, labels, 0)]
        t = np.where(is_candidate & (own_scores >= 0), own_scores**alpha * u**beta, 0)
    is_chosen = (np.argsort(np.argsort(-t, kind="stable")) < per_truth) & (t > 0)
    closest = np.where(is_candidate, u, -1).argmax(0)
    indices = np.select(
        [is_chosen.sum(0) > 1, is_chosen.any(0)], [closest, is_chosen.argmax(0)], -1
    )
    weights = np.zeros(len(boxes))
    for g in set(indices) - {-1}:
        own = indices == g
        weights[own] = t[g, own] * u[g, own].max() / (t[g, own].max() + 1e-9)
    return indices, weights, (is_chosen.sum(0) > 1).sum()
