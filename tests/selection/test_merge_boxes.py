"""`merge_boxes`."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import merge_boxes, nms
from jax_roipool._core.rows import one_row_for_an_index
from support import crowd, on_every_path, with_odd_values
from support.oracles import nms as oracle

pytestmark = pytest.mark.kernels

PIECES, SCORES = [[0, 0, 10, 10], [6, 0, 12, 10]], [0.9, 0.3]


def scene(rng, count, dtype):
    """So many are kept that the kernel lays out a grid, twice. A few boxes cover many cells."""
    low = rng.integers(0, 1500, (count, 2))
    sides = rng.integers(1, 30, (count, 2)) * np.where(rng.random((count, 1)) < 0.01, 12, 1)
    return with_odd_values(rng, dtype(np.concatenate([low, low + sides], -1)))


@pytest.mark.default_cases(
    "native-ios-0.5-float32-6000",
    "native-iou-0.125-float64-6000",
    "xla-ios-0.5-float32-100",
    "native-ios-0-float32-100",
    "xla-iou-0.125-float64-100",
)
@pytest.mark.parametrize("size", [100, 6000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("kind", "threshold"), [("ios", 0.5), ("ios", 0), ("iou", 0.125)])
@pytest.mark.rounding
def test_against_numpy(rng, implementation, kind, threshold, dtype, size):
    count = 5000 if size > 100 else 700
    boxes = scene(rng, count, dtype) if size > 100 else crowd(rng, (count,), dtype)
    scores = with_odd_values(rng, dtype(rng.integers(50, size=count)))
    groups, valid = rng.random(count) < 0.1, rng.random(count) < 0.9
    kept, owners = oracle.merge_boxes(boxes, scores, threshold, size, kind, valid, groups)
    assert (np.bincount(owners + 1)[1:] > 1).sum() > 30
    unions = np.zeros((size, 4), dtype)
    for row in range(owners.max() + 1):
        unions[row] = [*boxes[owners == row, :2].min(0), *boxes[owners == row, 2:].max(0)]

    options = {"size": size, "groups": groups, "valid": valid, "implementation": implementation}
    function = functools.partial(merge_boxes, kind=kind, **options)
    for merged in on_every_path(implementation, function, boxes, scores, threshold):
        np.testing.assert_array_equal(merged.indices, kept)
        np.testing.assert_array_equal(merged.owners, owners)
        np.testing.assert_array_equal(merged.boxes, unions)
        np.testing.assert_array_equal(merged.scores, np.where(merged.valid, scores[kept], -np.inf))


def test_by_iou_it_keeps_what_nms_keeps(rng):
    boxes, scores = crowd(rng, (2, 300)), rng.random((2, 300))
    merged, kept = (
        merge_boxes(boxes, scores, 0.3, kind="iou", merge="best"),
        nms(boxes, scores, 0.3),
    )
    np.testing.assert_array_equal(merged.indices, kept.indices)
    np.testing.assert_array_equal(merged.boxes, kept.take(boxes))
    np.testing.assert_array_equal(merged.take(scores), kept.take(scores))


def test_weighted_means(rng):
    boxes, scores = crowd(rng, (300,)), rng.random(300)
    merged = jax.device_get(merge_boxes(boxes, scores, 0.5, merge="weighted"))
    expected = np.zeros((300, 4))
    for row in np.flatnonzero(merged.valid):
        owned = merged.owners == row
        expected[row] = np.average(boxes[owned], 0, scores[owned])
    np.testing.assert_allclose(merged.boxes, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [(SCORES, [1.5, 0, 10.5, 10]), ([0, 0], PIECES[0]), ([2, -1], [np.nan] * 4)],
)
def test_weights_that_are_zero_or_logits(scores, expected):
    merged = merge_boxes([*PIECES, [50, 50, 60, 60]], [*scores, -3], 0.5, merge="weighted")
    np.testing.assert_allclose(merged.boxes, [expected, [50, 50, 60, 60], [0] * 4], 1e-6)


@pytest.mark.parametrize("merge", ["union", "weighted"])
def test_padding_spoils_no_gradient(merge):
    boxes, scores = np.float32([*PIECES, [np.nan] * 4]), np.float32([*SCORES, np.nan])
    gradients = jax.grad(lambda *x: merge_boxes(*x, 0.5, merge=merge).boxes.sum(), (0, 1))(
        boxes, scores
    )
    shares = {"union": [[1, 1, 0, 1], [0, 0, 1, 0]], "weighted": [[0.75] * 4, [0.25] * 4]}
    np.testing.assert_allclose(gradients[0], [*shares[merge], [0] * 4], 1e-6)
    assert gradients[1][2] == 0


def test_the_sums_that_a_gpu_makes_before_its_scatter(rng):
    rows, indices = (
        np.float32(rng.integers(99, size=(200, 3))),
        np.int32(rng.geometric(0.2, 200) - 2),
    )
    sums, left = jax.device_get(jax.jit(one_row_for_an_index)(rows, indices))
    assert left[left >= 0].tolist() == sorted(set(indices) - {-1})
    np.testing.assert_array_equal(
        sums[left >= 0], [rows[indices == i].sum(0) for i in left[left >= 0]]
    )


@pytest.mark.parametrize("merge", ["union", "weighted"])
def test_no_boxes(implementation, merge):
    merged = merge_boxes([], [], 0.5, size=2, merge=merge, implementation=implementation)
    assert (merged.boxes.tolist(), merged.owners.shape) == ([[0] * 4] * 2, (0,))
    assert merge_boxes([], [], 0.5, merge=merge, implementation=implementation).boxes.shape == (
        0,
        4,
    )


@pytest.mark.parametrize("option", [{"kind": "giou"}, {"merge": "mean"}, {"size": 0}])
def test_refusals(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        merge_boxes(PIECES, SCORES, 0.5, **option)
