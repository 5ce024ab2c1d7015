"""Every public function compiles once for a shape, and passes `debug_nans`."""

import jax
import numpy as np
import pytest

import jax_roipool as ops

pytestmark = pytest.mark.plumbing

# Real, all-zero and inverted.
BOXES = np.float32([[1, 2, 9, 8], [0, 0, 0, 0], [5, 1, 2, 7]])
TURNED = np.pad(BOXES, [(0, 0), (0, 1)])
SCORES = np.float32([0.3, 0.2, 0.1])
MAP = np.ones((9, 11, 6), np.float32)
KEY = jax.random.key(0)
LEVEL = MAP[:1, :1, :3], 0 * BOXES[None, None], BOXES[None, None], (9, 9)

# Each takes a threshold, whether or not it has a use for one.
CALLS = {
    "sample_points": lambda _: ops.sample_points(MAP, BOXES[:, :2], padding="border"),
    "deformable_attention": lambda _: ops.deformable_attention(
        MAP, [(3, 3)], MAP[..., None, None, :2], MAP[..., None, :1]
    ),
    "deformable_conv": lambda _: ops.deformable_conv(MAP, MAP, MAP[:1, :3, :, None]),
    "paired_rotated_box_iou": lambda _: ops.paired_rotated_box_iou(TURNED, TURNED),
    "ps_roi_align": lambda _: ops.ps_roi_align(MAP, BOXES, (2, 3)),
    "ps_roi_pool": lambda _: ops.ps_roi_pool(MAP, BOXES, (2, 3)),
    "rotated_box_corners": lambda _: ops.rotated_box_corners(TURNED),
    "rotated_box_iou": lambda _: ops.rotated_box_iou(TURNED, TURNED),
    "rotated_nms": lambda t: ops.rotated_nms(TURNED, SCORES, t),
    "rotated_roi_align": lambda _: ops.rotated_roi_align([MAP, MAP], TURNED, 2, [1, 0.5]),
    "grid_points": lambda _: ops.grid_points((3, 5), 7),
    "encode_distances": lambda _: ops.encode_distances(BOXES, BOXES[:, :2]),
    "decode_distances": lambda _: ops.decode_distances(BOXES, BOXES[:, :2]),
    "match_one_to_one": lambda _: ops.match_one_to_one(BOXES, truth_valid=[1, 0, 1, 1]),
    "match_task_aligned": lambda _: ops.match_task_aligned(
        BOXES, BOXES, BOXES[:, 2:] - 1, BOXES, [0, 1, 9]
    ),
    "box_area": lambda _: ops.box_area(BOXES),
    "convert_boxes": lambda _: ops.convert_boxes(BOXES, "xywh", "yxyx"),
    "match_boxes": lambda t: ops.match_boxes(BOXES, BOXES, t, t, allow_low_quality=True),
    "multiclass_nms": lambda t: ops.multiclass_nms(BOXES, BOXES, t, size=2, score_threshold=t),
    "paired_box_iou": lambda _: ops.paired_box_iou(BOXES, BOXES, kind="ciou"),
    "paste_masks": lambda t: ops.paste_masks(MAP[:3], BOXES, 5, threshold=t),
    "sample_boxes": lambda _: ops.sample_boxes(KEY, [1, 0], [0, 1], size=3, positive_fraction=0.5),
    "soft_nms": lambda t: ops.soft_nms(BOXES, SCORES, size=2, iou_threshold=t, valid=[1, 0, 1]),
    "assign_levels": lambda _: ops.assign_levels(BOXES, [1, 0.5]),
    "box_iou": lambda _: ops.box_iou(BOXES, BOXES),
    "clip_boxes": lambda _: ops.clip_boxes(BOXES, (5, 5)),
    "decode_boxes": lambda _: ops.decode_boxes(BOXES, BOXES),
    "encode_boxes": lambda _: ops.encode_boxes(BOXES, BOXES),
    "generate_proposals": lambda t: ops.generate_proposals(
        *LEVEL, pre_nms_size=3, size=4, iou_threshold=t, score_threshold=t
    ),
    "grid_anchors": lambda _: ops.grid_anchors((3, 5), 7, sizes=9),
    "multi_proposal": lambda _: ops.multi_proposal(
        MAP[..., :2], MAP[..., :4], (99, 99, 1), scales=1, ratios=1
    ),
    "multilevel_roi_align": lambda _: ops.multilevel_roi_align([MAP, MAP], BOXES, 2, [1, 0.5]),
    "nms": lambda t: ops.nms(BOXES, SCORES, t, score_threshold=t, groups=[0, 1, 0]),
    "roi_align": lambda _: ops.roi_align(MAP, BOXES, 2, valid=[1, 0, 1]),
    "roi_pool": lambda _: ops.roi_pool(MAP, BOXES, 2),
    "roi_pool_with_argmax": lambda _: ops.roi_pool_with_argmax(MAP, BOXES, 2),
    "roi_score_pool": lambda _: ops.roi_score_pool([MAP, MAP], 2),
}
PADDED = {
    "probiou": lambda _: ops.paired_rotated_box_iou(TURNED, TURNED, kind="probiou"),
    "corners": lambda _: ops.convert_boxes(np.tile(BOXES, 2), "xyxyxyxy", "cxcywhr"),
    "rotated coding": lambda _: ops.encode_boxes(TURNED, TURNED, rotated=True),
    "float masks": lambda _: ops.paste_masks(MAP[:3], BOXES, 5, valid=[1, 0, 1]),
    "no score threshold": lambda t: ops.multiclass_nms(BOXES, BOXES, t, size=2, valid=[1, 0, 1]),
    "best classes": lambda t: ops.multiclass_nms(BOXES, BOXES, t, size=2, best_class_only=True),
    "plain soft-NMS": lambda _: ops.soft_nms(BOXES, SCORES, size=5, implementation="xla"),
}


def test_every_function_is_listed():
    assert set(CALLS) == {name for name in ops.__all__ if name.islower()} - {
        "build_info",
        "export_checks",
    }


@pytest.mark.parametrize("name", CALLS)
def test_a_sweep_compiles_once_and_passes_debug_nans(name, caplog):
    jax.clear_caches()
    with jax.log_compiles(), jax.debug_nans():
        for threshold in (0.25, 0.5):
            CALLS[name](threshold)
    compiled = [
        message.split()[1] for message in caplog.messages if message.startswith("Compiling")
    ]
    assert len(compiled) == 1, compiled


@pytest.mark.parametrize("name", [*CALLS, *PADDED])
def test_no_step_makes_a_nan_without_jit(name):
    with jax.disable_jit(), jax.debug_nans():
        (CALLS | PADDED)[name](0.5)


@pytest.mark.parametrize("guard", ["disallow", "disallow_explicit"])
def test_only_the_callers_own_arrays_trip_the_transfer_guard(guard):
    boxes, scores, level = jax.device_put((BOXES, SCORES, [np.asarray(x) for x in LEVEL]))
    maps = jax.device_put((MAP[..., :2], MAP[..., :4], np.float32([99, 99, 1])))
    with jax.transfer_guard(guard):
        ops.nms(boxes, scores, 0.5, score_threshold=0.1).take(boxes)
        ops.generate_proposals(*level, pre_nms_size=3, size=4)
        ops.multi_proposal(*maps, scales=1, ratios=1)
        ops.soft_nms(boxes, scores, size=2)
        ops.multiclass_nms(boxes, boxes, 0.5, size=2)
        ops.match_boxes(boxes, boxes, 0.5, 0.5)
        with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed host-to-device"):
            ops.nms(BOXES, scores, 0.5)
