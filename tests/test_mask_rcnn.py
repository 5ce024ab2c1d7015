"""The stages of torchvision's Mask R-CNN, from its backbone's and its RPN's outputs on."""

import numpy as np

import jax_roipool as ops
from support import golden

CASE = golden("mask_rcnn_torchvision")["two_images"]
SCALES = [1 / 4, 1 / 8, 1 / 16, 1 / 32]


def levels(name):
    return [np.moveaxis(CASE[f"{name}_{level}"], 1, -1) for level in range(5)]


def test_the_box_head_gets_the_same_inputs():
    scores = levels("scores")
    deltas = [level.reshape(*level.shape[:3], -1, 4) for level in levels("deltas")]
    anchors = [
        ops.grid_anchors(level.shape[1:3], np.array([224, 256]) // level.shape[1:3], sizes=32 << i)
        for i, level in enumerate(scores)
    ]
    found = ops.generate_proposals(
        scores, deltas, anchors, CASE["image_sizes"], pre_nms_size=30, size=50
    )
    np.testing.assert_allclose(found.boxes, CASE["proposals"], atol=1e-3)
    pooled = ops.multilevel_roi_align(
        levels("features")[:4], found.boxes, 7, SCALES, sampling_ratio=2, aligned=False
    )
    expected = np.moveaxis(CASE["pooled"], 1, -1).reshape(pooled.shape)
    np.testing.assert_allclose(pooled, expected, atol=1e-4)
