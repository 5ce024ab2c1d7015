"""The task-aligned assigner, its points, and the coding of distances."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool as ops
from support import DTYPES, on_every_path, with_odd_values
from support.oracles import targets as oracle

DEFAULTS = {"per_truth": 10, "alpha": 0.5, "beta": 6.0, "min_side": 0.0}


def head_outputs(rng, dtype):
    """Three images with crowded truths, and two levels of points."""
    real = np.float64 if dtype is np.float64 else np.float32
    levels = [np.reshape(ops.grid_points(64 // s, s), (-1, 2)) for s in (4, 8)]
    points = np.concatenate(levels).astype(real)
    reach = rng.uniform(2, 14, (3, len(points), 4)) * [-1, -1, 1, 1]
    boxes = with_odd_values(rng, (np.tile(points, 2) + reach).astype(real))
    scores = rng.uniform(-0.02, 1, (3, len(points), 3)).clip(0)
    scores[rng.random(scores.shape) < 0.02] = np.nan
    low = rng.integers(45, size=(3, 21, 2))
    truth = np.concatenate([low, low + rng.integers(1, 30, low.shape)], -1).astype(real)
    truth[0, 2, 1] = np.nan
    labels = rng.integers(-1, 3, (3, 21), dtype=np.int32)
    valid = rng.random((3, 21)) < [[0.9], [0.3], [0]]
    return scores.astype(dtype), boxes, points, truth, labels, valid


@pytest.mark.kernels
@pytest.mark.threads
@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (DTYPES[0], {}),
        (DTYPES[1], {"per_truth": 999, "alpha": 1, "beta": 2}),
        (DTYPES[2], {"per_truth": 3, "min_side": 9}),
        (DTYPES[3], {"per_truth": 13, "beta": 0}),
    ],
)
@pytest.mark.default_cases("native-*", "xla-float32-settings0")
@pytest.mark.rounding
def test_equals_the_oracle(rng, dtype, settings, implementation):
    def match(*arrays):
        options = {"truth_valid": arrays[-1], "implementation": implementation}
        return ops.match_task_aligned(*arrays[:-1], **settings, **options)

    scores, boxes, points, *truths = arrays = head_outputs(rng, dtype)
    images = zip(scores, boxes, [points] * 3, *truths, strict=True)
    answers = [oracle.task_aligned(*image, **DEFAULTS | settings) for image in images]
    indices, weights, contested = map(np.array, zip(*answers, strict=True))
    assert contested[0] > 0
    for matches, actual in on_every_path(implementation, match, *arrays):
        np.testing.assert_array_equal(matches.indices, indices)
        np.testing.assert_array_equal(matches.negative, indices < 0)
        np.testing.assert_allclose(actual, weights, atol=1e-5)


@pytest.mark.kernels
def test_ties_borders_and_contested_rows(implementation):
    match = functools.partial(ops.match_task_aligned, implementation=implementation, per_truth=2)
    box, points = [0, 0, 8, 4], [[0, 2], [2, 2], [4, 2], [6, 2]]
    # The first point is on the border, and the others tie. So do the two truths.
    matches, weights = match(np.ones((4, 1)), [box] * 4, points, [box, box], [0, 0])
    assert (matches.indices.tolist(), weights.tolist()) == ([-1, 0, 0, -1], [0, 1, 1, 0])
    # Two truths choose the rows, and a third that fits better gets them, though its score is 0.
    truth = [[0, 0, 9, 4], [0, 0, 10, 4], box]
    matches, weights = match([[1, 0]] * 4, [box] * 4, points, truth, np.int8([0, 0, 1]))
    assert (matches.indices.tolist(), weights.tolist()) == ([-1, 2, 2, -1], [0] * 4)


def test_a_label_past_int32_is_unknown_and_no_padding():
    box, label = [[0, 0, 8, 4]], np.uint32([2**31])
    assert np.isnan(ops.match_task_aligned([[1]], box, [[2, 2]], box, label)[1]).all()


@pytest.mark.kernels
def test_logits_and_unknown_labels_make_their_images_weights_nan(implementation):
    box, points = [0, 0, 8, 4], [[2, 2], [4, 2], [20, 2]]
    scores, labels = np.ones((6, 3, 2)), np.zeros((6, 2), int)
    scores[0, 1, 0] = -1  # of a candidate that would not be chosen
    scores[1, 2, 0] = scores[1, 0, 1] = -1  # which nothing reads
    labels[2:5, 1] = 2, 2, -1
    valid = np.arange(12).reshape(6, 2) != 7
    boxes = np.tile([box, [3, 1, 5, 3], box], (6, 1, 1))
    arrays = scores, boxes, points, np.tile(box, (6, 2, 1)), labels
    _, weights = ops.match_task_aligned(
        *arrays, per_truth=1, truth_valid=valid, implementation=implementation
    )
    spoilt, fine = [np.nan] * 3, [1, 0, 0]
    np.testing.assert_array_equal(weights, [spoilt, fine, spoilt, fine, fine, fine])


@pytest.mark.kernels
@pytest.mark.parametrize(("rows", "classes", "truths"), [(0, 2, 3), (4, 0, 3), (4, 2, 0)])
@pytest.mark.default_cases("native-*", "xla-0-2-3")
def test_empty_problems(rows, classes, truths, implementation):
    shapes = (rows, classes), (rows, 4), (rows, 2), (truths, 4)
    matches, weights = ops.match_task_aligned(
        *map(np.ones, shapes), np.full(truths, min(classes - 1, 0)), implementation=implementation
    )
    assert (matches.negative.tolist(), weights.tolist()) == ([True] * rows, [0] * rows)


def test_a_batch_of_yolo_needs_no_table_of_all_pairs(implementation):
    shapes = [(16, 8400, 80), (16, 8400, 4), (8400, 2), (16, 100, 4)]
    arrays = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    match = jax.jit(functools.partial(ops.match_task_aligned, implementation=implementation))
    program = match.lower(*arrays, jax.ShapeDtypeStruct((16, 100), jnp.int32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 16 * 8400 * 100 * 4


def test_grid_points_are_the_centres_of_anchors():
    points = ops.grid_points((2, 3), (4, 8), offset=0.25)
    assert points[1].tolist() == [[2, 5], [10, 5], [18, 5]]
    anchors = ops.grid_anchors((2, 3), (4, 8), sizes=2, ratios=1, offset=0.25)[:, :, 0]
    np.testing.assert_array_equal(ops.encode_distances(anchors, points), np.ones((2, 3, 4)))


def test_distances_broadcast_and_pass_gradients_where_finite(rng):
    boxes, points = rng.integers(99, size=(3, 1, 4)), rng.integers(99, size=(5, 2))
    distances = ops.encode_distances(boxes, points)
    np.testing.assert_array_equal(distances, (boxes - np.tile(points, 2)) * [-1, -1, 1, 1])
    np.testing.assert_array_equal(ops.decode_distances(distances, points), boxes.repeat(5, 1))
    rows = np.float32([[1, 2, 3, 4], [np.nan, 2, 3, 4]])
    gradients = jax.grad(lambda *x: ops.decode_distances(*x).sum(), (0, 1))(rows, rows[0, :2])
    assert [x.tolist() for x in gradients] == [[[-1, -1, 1, 1], [0] * 4], [2, 2]]
