"""The box helpers, against torchvision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import (
    box_area,
    box_iou,
    clip_boxes,
    convert_boxes,
    decode_boxes,
    encode_boxes,
    grid_anchors,
    paired_box_iou,
    rotated_box_corners,
)
from support import golden

WEIGHTS = (10, 9, 5, 3)
CASE = golden("boxes_torchvision")["helpers"]


@pytest.mark.rounding
def test_equal_to_torchvision():
    a, b = CASE["a"], CASE["b"]
    np.testing.assert_allclose(box_iou(a, b), CASE["iou"], rtol=1e-6)
    np.testing.assert_array_equal(clip_boxes(a, (60, 90)), CASE["clipped"])
    np.testing.assert_allclose(encode_boxes(a, b, weights=WEIGHTS), CASE["encoded"], 1e-6, 1e-6)
    decoded = decode_boxes(CASE["deltas"], b, weights=WEIGHTS)
    np.testing.assert_allclose(decoded, CASE["decoded"], 1e-5, 1e-4)
    anchors = grid_anchors((4, 6), (50 // 4, 93 // 6), sizes=[21, 45.5], ratios=[0.4, 1, 3])
    np.testing.assert_array_equal(anchors, CASE["anchors"].reshape(4, 6, 6, 4), strict=True)


def test_leading_axes():
    a, b = CASE["a"].reshape(2, 10, 4), CASE["b"].reshape(2, 10, 4)
    np.testing.assert_allclose(box_iou(a, b)[1], CASE["iou"][10:, 10:], rtol=1e-6)
    np.testing.assert_allclose(box_iou(a, b[0])[1], CASE["iou"][10:, :10], rtol=1e-6)
    clipped = jax.jit(clip_boxes)(a.reshape(2, 5, 2, 4), jnp.array([[0, 0], [60, 90]]))
    np.testing.assert_array_equal(
        clipped.reshape(20, 4), CASE["clipped"] * (np.arange(20) >= 10)[:, None]
    )
    np.testing.assert_allclose(decode_boxes(encode_boxes(a, b[0]), b[0]), a, atol=1e-4)


def test_the_offset_is_in_strides():
    moved = grid_anchors(2, (8, 4), sizes=10, offset=0.5) - grid_anchors(2, (8, 4), sizes=10)
    np.testing.assert_array_equal(moved, np.broadcast_to([2, 4, 2, 4], (2, 2, 3, 4)))


@pytest.mark.parametrize(
    "function", [box_iou, encode_boxes, decode_boxes, lambda a, b: clip_boxes(a, b[1, 2:])]
)
def test_padding_stays_finite(function):
    zero, real = [0.0] * 4, [1.0, 2.0, 3.0, 4.0]
    a, b = jnp.array([zero, zero, real]), jnp.array([zero, real, zero])
    results = jax.jit(jax.value_and_grad(lambda *x: function(*x).sum(), (0, 1)))(a, b)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


def test_half_precision_boxes_are_widened():
    box = np.float16([[0, 0, 400, 400]])
    assert box_iou(box, box).item() == 1


def test_detectron2s_anchors():
    anchors = grid_anchors(1, 16, sizes=[32, 64], ratios=[0.5, 2], rounded=False, order="sizes")
    halves = np.array([[22.627, 11.314], [11.314, 22.627], [45.255, 22.627], [22.627, 45.255]])
    np.testing.assert_allclose(anchors[0, 0], np.hstack([-halves, halves]), atol=1e-3)


@pytest.mark.parametrize("side", [1e-10, 1e-18])
def test_tiny_boxes_have_their_true_gradient(side):
    def gradient(side):
        boxes = np.float32([[[0, 0, 1, 1]], [[0, 0, 2, 2]]]) * np.float32(side)
        return np.array(jax.grad(lambda *x: box_iou(*x).sum(), (0, 1))(*boxes))

    np.testing.assert_allclose(gradient(side) * side, gradient(1), atol=1e-6)


@pytest.mark.parametrize("function", [box_iou, encode_boxes])
@pytest.mark.parametrize("side", [1e-20, 1e-30])
@pytest.mark.default_cases("1e-20-box_iou", "1e-30-encode_boxes")
def test_boxes_whose_area_underflows_have_a_finite_gradient(function, side):
    boxes = np.float32([[[0, 0, 1, 1]], [[0, 0, 2, 2]]]) * np.float32(side)
    assert np.isfinite(jax.grad(lambda *x: function(*x).sum(), (0, 1))(*boxes)).all()


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "ciou", "ioa"])
def test_boxes_that_are_not_finite_pass_no_gradient_to_any_box(kind):
    good = np.float32([[0, 0, 3, 3], [1, 0, 2, 5]])
    boxes = np.concatenate([good, np.float32([[0, 0, np.nan, 1], [0, 0, np.inf, 1]])])
    gradient = jax.grad(lambda x: box_iou(x, x[::-1] + 0.25, kind=kind).sum())
    np.testing.assert_allclose(gradient(boxes), np.pad(gradient(good), [(0, 2), (0, 0)]), atol=1e-6)
    _, slopes = jax.jvp(lambda x: box_iou(x, good, kind=kind), [boxes], [np.ones_like(boxes)])
    assert not slopes[2:].any()


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(encode_boxes, id="encoded boxes"),
        pytest.param(lambda rows, shared: encode_boxes(shared, rows), id="encoding anchors"),
        pytest.param(decode_boxes, id="deltas"),
        pytest.param(lambda rows, shared: decode_boxes(shared, rows), id="decoding anchors"),
        pytest.param(lambda rows, _: box_area(rows), id="area"),
        pytest.param(lambda rows, _: rotated_box_corners(rows[:, [0, 1, 2, 3, 2]]), id="corners"),
    ],
)
def test_rows_that_are_not_finite_pass_no_gradient(function):
    good, shared = np.float32([[0, 0, 3, 3], [1, 0, 2, 4]]), np.float32([1, 1, 2, 3])
    rows = np.concatenate([good, np.float32([[0, 0, np.nan, 1], [np.inf, 0, 1, 1]])])
    gradients = jax.grad(lambda *x: function(*x).sum(), (0, 1))
    of_good, of_shared = gradients(good, shared)
    np.testing.assert_allclose(gradients(rows, shared)[0], np.pad(of_good, [(0, 2), (0, 0)]), 1e-6)
    np.testing.assert_allclose(gradients(rows, shared)[1], of_shared, 1e-6)
    _, slopes = jax.jvp(function, [rows, shared], [np.ones_like(rows), np.ones_like(shared)])
    assert not slopes[2:].any()


def test_an_infinite_log_scale_decodes_to_a_finite_box_with_a_gradient():
    deltas = np.float32([0, 0, np.inf, -np.inf])
    gradient = jax.grad(lambda x: decode_boxes(x, [0, 0, 2, 3]).sum())(deltas)
    assert gradient.tolist() == [4, 6, 0, 0]


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "ciou", "ioa"])
def test_a_negative_side_counts_as_zero(rng, kind):
    a, b = rng.uniform(0, 30, (2, 500, 4)).astype(np.float32)
    flat = [np.concatenate([x[:, :2], np.maximum(x[:, :2], x[:, 2:])], -1) for x in (a, b)]
    np.testing.assert_array_equal(box_iou(a, b, kind=kind), box_iou(*flat, kind=kind))
    assert np.isfinite(jax.grad(lambda x: paired_box_iou(x, b, kind=kind).sum())(a)).all()


def test_turning_a_box_inside_out_gains_no_giou(rng):
    assert paired_box_iou([30, 30, 0, 0], [10, 10, 20, 20], kind="giou") == -0.75
    assert abs(box_iou(*rng.uniform(0, 30, (2, 200, 4)), kind="giou")).max() <= 1
    assert box_area([30, 30, 0, 0]) == 900


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("xyxy", "xywh", [1, 2, np.inf, 2]),
        ("xywh", "xyxy", [1, 2, np.inf, 6]),
        ("xywh", "yxyx", [2, 1, 6, np.inf]),
        ("xywh", "xywh", [1, 2, np.inf, 4]),
        ("cxcywh", "cxcywh", [1, 2, np.inf, 4]),
    ],
)
def test_a_conversion_reads_only_the_numbers_that_it_needs(source, target, expected):
    assert convert_boxes([1, 2, np.inf, 4], source, target).tolist() == expected


def test_one_number_is_a_square_image():
    boxes = [[[-3, 2, 700, 650]]] * 2
    for clip in (clip_boxes, jax.jit(clip_boxes)):
        assert clip(np.array(boxes), 640).tolist() == [[[0, 2, 640, 640]]] * 2


def test_intersection_over_the_smaller_area():
    boxes = [[0, 0, 10, 10], [6, 0, 12, 10], [2, 2, 4, 4], [3, 3, 3, 9]]
    ios = box_iou(boxes, boxes, kind="ios")
    np.testing.assert_allclose([ios[0], ios[:, 0]], [[1, 2 / 3, 1, 0]] * 2, 1e-6)
    assert paired_box_iou(boxes, boxes, kind="ios").tolist() == [1, 1, 1, 0]
