"""Calls that run but are surely not what was meant, and mistakes that another function cures."""

import warnings

import numpy as np
import pytest

import jax_roipool as ops

pytestmark = pytest.mark.plumbing

BOXES, SCORES, GRID = np.ones((3, 4)), np.ones(3), np.ones((5, 6, 3, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ops.soft_nms(BOXES, SCORES, size=2, sigma=1.0, iou_threshold=0.3),
            "sigma.*ignored",
        ),
        (lambda: ops.match_boxes(GRID, BOXES, 0.5, 0.3), r"reshape\(-1, 4\)"),
        (lambda: ops.match_boxes(GRID, BOXES[None], 0.5, 0.3), r"reshape\(-1, 4\)"),
        (lambda: ops.grid_anchors(4, 0.25, sizes=0.1), "rounded=False"),
        (lambda: ops.grid_anchors(4, 8, sizes=[32, 3], ratios=[1, 16]), "rounded=False"),
    ],
)
def test_each_call_warns_and_names_its_own_line(call, message):
    for _ in range(2):
        with pytest.warns(UserWarning, match=message) as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]


def test_their_neighbours_do_not():
    with warnings.catch_warnings(action="error"):
        ops.soft_nms(BOXES, SCORES, size=2, iou_threshold=0.3)
        ops.soft_nms(BOXES, SCORES, size=2, sigma=1.0)
        ops.match_boxes(GRID[0], BOXES, 0.5, 0.3)
        ops.match_boxes(GRID, GRID, 0.5, 0.3)
        ops.grid_anchors(4, 0.25, sizes=0.1, rounded=False)


@pytest.mark.parametrize("name", ["nms", "box_iou", "paired_box_iou"])
def test_rows_of_the_other_length_name_the_other_function(name):
    rotated = name.replace("box_", "rotated_box_") if "box" in name else f"rotated_{name}"
    for called, other, numbers in [(name, rotated, 5), (rotated, name, 4)]:
        boxes = np.ones((3, numbers))
        with pytest.raises(ValueError, match=f"use {other}\\."):
            getattr(ops, called)(boxes, *((SCORES, 0.5) if name == "nms" else [boxes]))
