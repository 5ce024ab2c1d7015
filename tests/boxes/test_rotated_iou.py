"""The IoU and NMS of rotated boxes, against exact polygon clipping and torchvision."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import (
    nms,
    paired_rotated_box_iou,
    rotated_box_corners,
    rotated_box_iou,
    rotated_nms,
)
from support import golden, on_every_path

PAIRS = golden("rotated_shapely")
CROWD = PAIRS.pop("crowd")
KNOWN = [
    (
        (2563.74463, 1436.79016, 2174.70337, 214.095, 115.118347),
        (2563.74463, 1436.79028, 2174.70288, 214.094955, 115.118355),
        1,
    ),
    (
        (672.4067, 290.7776, 791.0275, 38.9333, 34.1454),
        (672.4067, 290.7776, 791.0275, 38.9333, 34.1454),
        1,
    ),
    ((0, 0, 2, 2, 0), (0, 2, 2, 2, 0), 0),
    ((160, 153, 230, 23, 37), (190, 127, 80, 21, 46), 0.265493),
    ((160, 153, 230, 23, -37), (190, 127, 80, 21, -46), 0),
]
ODD = np.float32(
    [
        [0, 0, 0, 0, 0],
        [0, 0, 0, 4, 0],
        [0, 0, -4, -4, 0],
        [np.nan, 0, 4, 4, 0],
        [0, np.inf, 4, 4, 0],
        [0, 0, np.inf, 4, 0],
        [0, 0, 4, 4, np.inf],
    ]
)


# --8<-- [start:exact]
@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.default_cases("native-*", "xla-float32")
@pytest.mark.rounding
def test_hard_pairs_are_within_the_bound(implementation, dtype):
    a, b, exact = (
        np.concatenate([case[key] for case in PAIRS.values()]) for key in ("a", "b", "iou")
    )
    a, b = np.concatenate([a, b]).astype(dtype), np.concatenate([b, a]).astype(dtype)
    function = functools.partial(rotated_box_iou, implementation=implementation)
    for iou in on_every_path(implementation, function, a[:, None], b[:, None]):
        np.testing.assert_allclose(
            iou.ravel(), np.tile(exact, 2), 0, 1e-4 if dtype == np.float32 else 1e-7
        )
        assert ((iou >= 0) & (iou <= 1)).all()
    # --8<-- [end:exact]


@pytest.mark.kernels
@pytest.mark.every_jax
@pytest.mark.rounding
def test_known_answers(implementation):
    a, b, expected = zip(*KNOWN, strict=True)
    np.testing.assert_allclose(
        np.diag(rotated_box_iou(a, b, implementation=implementation)), expected, 2e-6
    )
    np.testing.assert_allclose(paired_rotated_box_iou(a, b), expected, 2e-6)


@pytest.mark.kernels
@pytest.mark.rounding
def test_equals_torchvision(implementation):
    case = golden("rotated_torchvision")["pairs"]
    iou = rotated_box_iou(case["a"], case["b"], implementation=implementation)
    np.testing.assert_allclose(iou, case["iou"], atol=1e-5)


@pytest.mark.kernels
@pytest.mark.threads
def test_a_batch_of_large_matrices(implementation, rng):
    rows, columns = rng.integers(70, size=(2, 261)), rng.integers(70, size=275)
    expected = CROWD["iou"][rows][..., columns]
    function = functools.partial(rotated_box_iou, implementation=implementation)
    for iou in on_every_path(
        implementation, function, CROWD["boxes"][rows], CROWD["boxes"][columns]
    ):
        np.testing.assert_allclose(iou, expected, atol=1e-5)
        assert (iou[expected == 0] == 0).all()


@pytest.mark.kernels
@pytest.mark.rounding
def test_odd_boxes_overlap_nothing(implementation):
    boxes = np.concatenate(
        [ODD, np.float32([[0, 0, 4, 4, 0], [3e38, 0, 4, 4, 1e30], [-3e38, 0, 4, 4, 0]])]
    )
    iou = functools.partial(rotated_box_iou, implementation=implementation)
    np.testing.assert_array_equal(iou(boxes, boxes), np.diag([0] * 7 + [1] * 3))
    assert (iou([], boxes).shape, iou(boxes, []).shape) == ((0, 10), (10, 0))
    assert rotated_nms(boxes, np.ones(10), 0, implementation=implementation).valid.all()


@pytest.mark.kernels
@pytest.mark.threads
@pytest.mark.parametrize("threshold", [0, 0.3])
@pytest.mark.default_cases("native-*", "xla-0")
@pytest.mark.rounding
def test_nms_follows_the_exact_iou(implementation, rng, threshold):
    chosen, groups = rng.integers(70, size=600), rng.integers(5, size=600)
    beats = (CROWD["iou"][chosen][:, chosen] > threshold) & (groups[:, None] == groups)
    expected = []
    for i in range(600):
        expected += [] if beats[expected, i].any() else [i]

    def select(boxes):
        return rotated_nms(
            boxes, -np.arange(600), threshold, groups=groups, implementation=implementation
        )

    for kept in on_every_path(implementation, select, CROWD["boxes"][chosen]):
        assert kept.indices[kept.valid].tolist() == expected


@pytest.mark.kernels
def test_upright_boxes_keep_what_nms_keeps(implementation):
    case = golden("nms_torchvision")["scattered"]
    low, high = np.split(case["boxes"], 2, -1)
    boxes = np.column_stack([(low + high) / 2, (high - low)[:, ::-1], np.full(300, 90)])
    kept = rotated_nms(boxes, case["scores"], 0.5, size=50, implementation=implementation)
    assert (
        kept.indices.tolist() == nms(case["boxes"], case["scores"], 0.5, size=50).indices.tolist()
    )


def test_corners():
    actual = rotated_box_corners([[5, 5, 4, 2, 720], [0, 0, 4, 2, 30]])
    np.testing.assert_array_equal(actual[0], [[3, 4], [7, 4], [7, 6], [3, 6]])
    c, s = np.sqrt(3) / 2, 0.5
    np.testing.assert_allclose(
        actual[1, :2], [[-2 * c - s, 2 * s - c], [2 * c - s, -2 * s - c]], atol=1e-6
    )


@pytest.mark.parametrize("dtype", [np.float64])
def test_the_gradient_equals_finite_differences(dtype):
    boxes = CROWD["boxes"].astype(dtype)
    pairs = np.stack([boxes, np.roll(boxes, 1, 0) * 0.3 + boxes * 0.7])
    pairs[1, :10, 4] = pairs[0, :10, 4]  # parallel edges
    iou = jax.jit(lambda x: paired_rotated_box_iou(x[0], x[1]))
    gradient = jax.jit(jax.grad(lambda x: iou(x).sum()))(pairs)
    assert (abs(gradient).sum((0, 2)) > 0).mean() > 0.8
    for side, number in np.ndindex(2, 5):
        step = np.zeros_like(pairs)
        step[side, :, number] = 1e-6
        np.testing.assert_allclose(
            gradient[side, :, number], (iou(pairs + step) - iou(pairs - step)) / 2e-6, atol=1e-7
        )


@pytest.mark.long
def test_the_gradient_where_a_corner_lies_on_the_line_of_a_side(rng):
    pairs = rng.integers([0, 0, 1, 1, -4], [4, 4, 6, 6, 5], (2, 1000, 5)) * [1.0, 1, 1, 1, 45]
    pairs[:, 0] = [3, 7, 3, 2, -90], [2, 8, 3, 3, 45]
    iou = jax.jit(lambda x: paired_rotated_box_iou(x[0], x[1]))
    gradient = jax.jit(jax.grad(lambda x: iou(x).sum()))
    with jax.enable_x64():
        steps = 1e-7 * np.eye(10).reshape(10, 2, 1, 5)
        ahead, behind = (
            np.array([sign * (iou(pairs + sign * step) - iou(pairs)) / 1e-7 for step in steps])
            for sign in (1, -1)
        )
        is_smooth = (abs(ahead - behind) < 1e-5).all(0)
        assert (is_smooth & ahead.any(0)).sum() > 400
        for dtype in (np.float64, np.float32):
            slopes = np.swapaxes(np.asarray(gradient(dtype(pairs))), 1, 2).reshape(10, -1)
            np.testing.assert_allclose(slopes[:, is_smooth], ahead[:, is_smooth], atol=1e-5)


def test_second_derivatives_equal_finite_differences():
    pair = np.array([[3, 7, 5, 2, -70], [2.5, 7.5, 3, 4, 33]])
    gradient = jax.jit(jax.grad(lambda x: paired_rotated_box_iou(*x)))
    step = np.linspace(-1, 2, 10).reshape(2, 5)
    with jax.enable_x64():
        expected = (gradient(pair + 1e-6 * step) - gradient(pair - 1e-6 * step)) / 2e-6
        np.testing.assert_allclose(jax.jvp(gradient, [pair], [step])[1], expected, atol=1e-7)


@pytest.mark.parametrize("counts", [(5, 200_000), (200_000, 5)], ids=str)
def test_the_plain_matrix_needs_little_memory(counts):
    shapes = [jax.ShapeDtypeStruct((count, 5), np.float32) for count in counts]
    matrix = jax.jit(functools.partial(rotated_box_iou, implementation="xla"))
    assert matrix.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 150e6


@pytest.mark.rounding
def test_the_gradient_is_finite_for_hard_and_odd_pairs():
    a, b = (np.concatenate([ODD, ODD, *(case[key] for case in PAIRS.values())]) for key in "ab")
    b[:7] = [0, 0, 4, 4, 0]
    gradients = jax.jit(jax.grad(lambda *x: paired_rotated_box_iou(*x).sum(), (0, 1)))(a, b)
    assert np.abs(gradients).max() < 10
    assert not np.any(np.array(gradients)[:, :14])


@pytest.mark.every_jax
@pytest.mark.long
def test_the_float32_gradient_is_the_float64_one(rng):
    a = rng.uniform([0, 0, 5, 3, -180], [9, 9, 40, 20, 180], (2, 3000, 5)).astype(np.float32)
    gradient = jax.jit(jax.grad(lambda x: paired_rotated_box_iou(x[0], x[1]).sum()))
    with jax.enable_x64():
        exact = np.asarray(gradient(np.float64(a)))
    np.testing.assert_allclose(gradient(a), exact, atol=1e-4)


@pytest.mark.parametrize("counts", [(1, 2_000_000), (2_000_000, 1)], ids=str)
def test_plain_xla_takes_little_memory_whichever_side_is_long(counts):
    shapes = [jax.ShapeDtypeStruct((count, 5), np.float32) for count in counts]
    iou = jax.jit(lambda a, b: rotated_box_iou(a, b, implementation="xla"))
    assert iou.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 20e6


@pytest.mark.parametrize("counts", [(2, 20_000), (7000, 3)], ids=str)
def test_plain_xla_covers_every_pair_with_its_tiles(rng, counts):
    a, b = (rng.uniform(1, 9, (count, 5)).astype(np.float32) for count in counts)
    expected = rotated_box_iou(a, b, implementation="native")
    np.testing.assert_allclose(rotated_box_iou(a, b, implementation="xla"), expected, atol=1e-4)


@pytest.mark.rounding
def test_the_tables_derivatives_are_those_of_its_pairs(rng):
    """One image has several chunks of overlaps, and the other few. A row ends inside a word."""
    a, b = (rng.uniform([0, 0, 2, 2, 0], [12, 12, 9, 9, 180], (2, n, 5)) for n in (50, 70))
    a[1, :, 0] *= 30
    a[0, 3], b[0, -1] = np.nan, a[0, -1] + 0.5
    a, b, cotangent = np.float32(a), np.float32(b), rng.random((2, 50, 70), np.float32)

    def derivatives(iou, a, b):
        return jax.jvp(iou, [a, b], [np.float32(1) + 0 * a, b / 9])[1], *jax.vjp(iou, a, b)[1](
            cotangent
        )

    by_pairs = functools.partial(
        derivatives, lambda a, b: paired_rotated_box_iou(a[:, :, None], b[:, None])
    )
    expected = jax.jit(by_pairs)(a, b)
    assert np.count_nonzero(expected[0][0]) > 1024 > 5 * np.count_nonzero(expected[0][1]) > 0
    actual = jax.jit(functools.partial(derivatives, rotated_box_iou))(a, b)
    for ours, exact in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, exact, atol=2e-5, equal_nan=False)
