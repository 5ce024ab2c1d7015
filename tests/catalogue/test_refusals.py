"""Calls that could run but are surely not what was meant, and sizes past a limit."""

import functools

import jax
import numpy as np
import pytest

import jax_roipool as ops
from jax_roipool._catalogue.entries import ENTRIES
from jax_roipool._catalogue.entry import SMALL
from support import ROOT

BOXES, SCORES, GRID = np.ones((3, 4)), np.ones(3), np.ones((5, 6, 3, 4))
BY_NAME = {entry.name: entry for entry in ENTRIES}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.soft_nms(BOXES, SCORES, size=2, sigma=0.5, iou_threshold=0.3), "Leave one"),
        (lambda: ops.match_boxes(GRID, BOXES, 0.5, 0.3), r"reshape\(-1, 4\).*truth\[None, None\]"),
        (lambda: ops.match_boxes(GRID, BOXES[None], 0.5, 0.3), r"reshape\(-1, 4\)"),
        (lambda: ops.match_boxes(GRID[0], BOXES, 0.5, 0.3), r"reshape\(-1, 4\)"),
        (lambda: ops.grid_anchors(4, 0.25, sizes=0.1), "rounded=False"),
        (lambda: ops.grid_anchors(4, 8, sizes=[32, 3], ratios=[1, 16]), "rounded=False"),
        (lambda: ops.encode_boxes(BOXES, BOXES, edge_swap=True), "edge_swap is for rotated"),
        (lambda: ops.match_one_to_one([[1, 10**12]]), "do not fit in int32"),
    ],
)
def test_calls_that_can_be_read_in_two_ways(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_their_neighbours_pass():
    assert ops.match_boxes(GRID, BOXES[None, None], 1, 0.3).indices.shape == GRID.shape[:-1]
    assert ops.grid_anchors(4, 0.25, sizes=0.1, rounded=False).shape == (4, 4, 3, 4)


def test_only_a_fall_back_to_slower_code_warns():
    sources = (ROOT / "jax_roipool").rglob("*.py")
    assert {path.name for path in sources if "warnings" in path.read_text()} <= {"lowering.py"}


def test_an_overlap_in_per_cent():
    refused = 0
    for entry in (x for x in ENTRIES if x.function is not ops.paste_masks):
        for name in entry.arrays.keys() & {"iou_threshold", "high", "low", "threshold"}:
            with pytest.raises(ValueError, match=f"{name} must be at most 1.*per cent"):
                entry.call(entry.draw(SMALL) | {name: 50})
            refused += 1
    assert refused >= 12


@pytest.mark.parametrize("entry", ENTRIES, ids=BY_NAME)
def test_masked_arrays(entry):
    arrays = entry.draw(SMALL)
    for name, array in arrays.items():
        with pytest.raises(ValueError, match=f"{name} must not be a NumPy masked array"):
            entry.call(arrays | {name: jax.tree.map(np.ma.masked_array, array)})


def test_masked_rows_in_a_list_and_in_take():
    rows = np.ma.masked_array(BOXES)
    for call in (lambda: ops.box_area(list(rows)), lambda: ops.Selection([0], [True]).take(rows)):
        with pytest.raises(ValueError, match="masked array"):
            call()


@pytest.mark.parametrize(
    ("name", "sizes", "settings", "message"),
    [
        ("sample_boxes", {"N": 2**31}, {}, "number of boxes"),
        ("match_boxes", {"N": 2**31}, {}, "number of boxes"),
        ("match_boxes", {"G": 2**31}, {}, "number of truths"),
        ("match_task_aligned", {"N": 2**31}, {}, "number of rows"),
        ("match_task_aligned", {"G": 2**31}, {}, "number of truths"),
        ("match_one_to_one", {"G": 2**31}, {}, r"R \+ G"),
        ("sample_points", {"C": 2**28 + 1}, {}, "channels of features"),
        ("deformable_attention", {"C": 2**24 + 1}, {}, "D of values"),
        ("deformable_conv", {"C": 2**28 + 1}, {}, "channels of features"),
        ("deformable_conv", {}, {"dilation": 2**24}, "spans at this dilation"),
    ],
)
def test_sizes_past_a_limit(name, sizes, settings, message):
    entry = BY_NAME[name]
    with pytest.raises(ValueError, match=f"{message}.* must be at most"):
        jax.eval_shape(functools.partial(entry.call, **settings), entry.shapes(SMALL | sizes))


def test_map_sizes_cannot_be_symbolic():
    entry, sizes = BY_NAME["deformable_attention"], [jax.export.symbolic_shape("h, w")] * 2
    with pytest.raises(TypeError, match="map_sizes cannot be symbolic"):
        entry.call(entry.draw(SMALL), map_sizes=sizes)


@pytest.mark.parametrize("name", ["nms", "box_iou", "paired_box_iou"])
def test_rows_of_the_other_length_name_the_other_function(name):
    rotated = name.replace("box_", "rotated_box_") if "box" in name else f"rotated_{name}"
    for called, other, numbers in [(name, rotated, 5), (rotated, name, 4)]:
        boxes = np.ones((3, numbers))
        with pytest.raises(ValueError, match=f"use {other}\\."):
            getattr(ops, called)(boxes, *((SCORES, 0.5) if name == "nms" else [boxes]))
