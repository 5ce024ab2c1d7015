"""The coding, the formats and the ProbIoU of rotated boxes."""

import functools
import itertools

import jax
import numpy as np
import pytest

import jax_roipool as ops
from support import golden
from support.oracles import rotated as oracle

ODD_BOXES = np.float32(
    [
        [0, 0, 0, 0, 0],
        [3, 4, 5, 2, 30],
        [3, 4, 0, 2, 30],
        [1, 1, 1e-15, 1e-15, 45],
        [-3e18, 0, 1e18, 1e-9, 1e9],
    ]
)


def turned_boxes(rng, count):
    return rng.uniform([0, 0, 5, 3, -400], [30, 30, 40, 20, 400], (count, 5)).astype(np.float32)


def test_the_coding_of_an_example():
    box, anchor = [30, 10, 8, 20, 170], [20, 30, 16, 10, -160]
    expected = np.array([0.625, -2, -np.log(2), np.log(2), -np.pi / 6])
    np.testing.assert_allclose(ops.encode_boxes(box, anchor, rotated=True), expected, 1e-6)
    options = {"weights": (10, 10, 5, 5, 2), "rotated": True}
    deltas = ops.encode_boxes(box, anchor, **options)
    np.testing.assert_allclose(deltas, expected * options["weights"], 1e-6)
    np.testing.assert_allclose(ops.decode_boxes(deltas, anchor, **options), box, 1e-6)


def test_angles_wrap_into_a_half_open_turn():
    degrees = np.float32([180, -180, 540, -180.00002, 179.99998, -1e-20, 7e5])
    anchors = np.column_stack([np.ones((7, 4)), degrees])
    expected = np.float32([-180, -180, -180, 179.99998, 179.99998, -1e-20, 160])
    decoded = ops.decode_boxes(np.zeros(5), anchors, rotated=True)
    np.testing.assert_array_equal(decoded[:, 4], expected)
    deltas = ops.encode_boxes(anchors, [1, 1, 1, 1, 0], rotated=True)
    np.testing.assert_allclose(deltas[:, 4], np.radians(expected), 1e-6)


@pytest.mark.parametrize("name", ["encode_boxes", "decode_boxes"])
def test_the_coding_of_padding_is_finite(name):
    def total(*rows):
        return getattr(ops, name)(*rows, rotated=True).sum()

    rows = ODD_BOXES[:4, None], ODD_BOXES[:3]
    assert all(
        np.isfinite(x).all() for x in jax.tree.leaves(jax.value_and_grad(total, (0, 1))(*rows))
    )


def test_levels_go_by_width_and_height():
    boxes, scales = [[900, 900, 50, 50, 30], [0, 0, 448, 112, -80]], [1 / 4, 1 / 8, 1 / 16, 1 / 32]
    assert ops.assign_levels(boxes, scales, rotated=True).tolist() == [0, 2]


def test_corners_equal_torchvisions_and_give_the_upright_box():
    case = golden("rotated_targets_torchvision")["matches"]
    boxes, corners = case["truth"], case["corners"]
    np.testing.assert_allclose(ops.convert_boxes(boxes, "cxcywhr", "xyxyxyxy"), corners, atol=1e-4)
    points = corners.reshape(-1, 4, 2)
    low, high = points.min(1), points.max(1)
    for source, rows in [("cxcywhr", boxes), ("xyxyxyxy", corners)]:
        upright = ops.convert_boxes(rows, source, "xywh")
        np.testing.assert_allclose(upright, np.hstack([low, high - low]), atol=1e-4)
        np.testing.assert_array_equal(ops.convert_boxes(rows, source, source), rows)


def test_upright_boxes_in_the_rotated_formats():
    assert ops.convert_boxes([1, 2, 4, 6], "xywh", "cxcywhr").tolist() == [3, 5, 4, 6, 0]
    assert ops.convert_boxes([2, 1, 8, 5], "yxyx", "xyxyxyxy").tolist() == [1, 2, 5, 2, 5, 8, 1, 8]
    endless = ops.convert_boxes([1, 2, np.inf, 4, 90], "cxcywhr", "cxcywh")
    assert endless.tolist() == [1, 2, 4, np.inf]


@pytest.mark.rounding
def test_four_corners_in_any_order_give_shapelys_least_rectangle():
    case = golden("rectangles_shapely")["corners"]
    points = case["points"][:, list(itertools.permutations(range(4)))]
    boxes = np.float64(ops.convert_boxes(points.reshape(-1, 24, 8), "xyxyxyxy", "cxcywhr"))
    assert ((boxes[..., 4] > -45) & (boxes[..., 4] <= 45)).all()
    np.testing.assert_allclose(boxes[..., 2] * boxes[..., 3] / case["areas"][:, None], 1, 1e-4)
    offsets = (points - boxes[..., None, :2]) @ [1, 1j]
    in_frame = offsets * np.exp(1j * np.radians(boxes[..., 4:]))
    reach = np.stack([abs(in_frame.real).max(-1), abs(in_frame.imag).max(-1)], -1)
    np.testing.assert_allclose(reach, boxes[..., 2:4] / 2, atol=1e-3)


@pytest.mark.parametrize(
    ("corners", "box"),
    [
        ([0, 1, 1, 0, 3, 2, 2, 3], [1.5, 1.5, 2**0.5, 8**0.5, 45]),
        ([0, 0, 0, 4, 0, 1, 0, 4], [0, 2, 0, 4, 0]),
        ([7] * 8, [7, 7, 0, 0, 0]),
    ],
)
@pytest.mark.rounding
def test_corners_on_a_diagonal_a_line_or_a_point(corners, box):
    result, pull_back = jax.vjp(
        lambda x: ops.convert_boxes(x, "xyxyxyxy", "cxcywhr"), np.float32(corners)
    )
    np.testing.assert_allclose(result, box, atol=1e-5)
    assert np.isfinite(pull_back(np.ones(5, "f4"))[0]).all()


def probiou(a, b):
    return ops.paired_rotated_box_iou(a, b, kind="probiou")


@pytest.mark.rounding
def test_probiou_and_its_gradient_equal_the_oracles(rng):
    a, b = turned_boxes(rng, 40), turned_boxes(rng, 40)
    b[:10] = a[:10] + rng.normal(0, 0.01, (10, 5))
    result, pull_back = jax.vjp(lambda a: probiou(a, b), a)
    np.testing.assert_allclose(result, list(map(oracle.probiou, a, b)), atol=2e-6)
    slopes = [
        [(oracle.probiou(x + h, y) - oracle.probiou(x - h, y)) / 2e-5 for h in 1e-5 * np.eye(5)]
        for x, y in zip(a, b, strict=True)
    ]
    np.testing.assert_allclose(pull_back(np.ones(40, "f4"))[0], slopes, atol=1e-4)


def test_probiou_pulls_boxes_that_do_not_overlap():
    a, b = np.float32([0, 0, 10, 4, 0]), np.float32([30, 0, 10, 4, 0])
    assert ops.paired_rotated_box_iou(a, b) == 0
    assert jax.grad(probiou)(a, b)[0] > 0


@pytest.mark.rounding
def test_probiou_of_equal_and_odd_boxes():
    boxes = np.concatenate([ODD_BOXES, np.full((1, 5), np.nan, "f4")])
    result, pull_back = jax.vjp(probiou, boxes[:, None], boxes)
    assert np.diag(result).tolist() == [0, 1, 0, 1, 1, 0]
    assert all(np.isfinite(x).all() for x in (result, *pull_back(np.ones_like(result))))


def test_edge_swap_takes_the_nearest_way_to_write_a_box(rng):
    encode = functools.partial(ops.encode_boxes, rotated=True, edge_swap=True)
    deltas = encode([50, 50, 10, 40, -44], [50, 50, 40, 10, 44])
    np.testing.assert_allclose(deltas, [0, 0, 0, 0, np.radians(2)], atol=1e-6)
    boxes, anchors = rng.uniform([0, 0, 5, 5, -400], [50, 50, 40, 40, 400], (2, 200, 5))
    deltas = encode(boxes, anchors)
    assert abs(deltas[:, 4]).max() <= np.pi / 4
    decoded = ops.decode_boxes(deltas, anchors, rotated=True)
    np.testing.assert_allclose(ops.paired_rotated_box_iou(decoded, boxes), 1, atol=1e-4)


@pytest.mark.parametrize("unit", [1e20, 1e-20])
def test_the_least_rectangle_of_huge_and_tiny_corners(unit):
    corners = np.float64([0, 0, 9, 13, 12, 4, -3, 9])
    scaled, plain = (ops.convert_boxes(x * corners, "xyxyxyxy", "cxcywhr") for x in (unit, 1))
    np.testing.assert_allclose(np.divide(scaled, [*[unit] * 4, 1]), plain, 1e-5)
