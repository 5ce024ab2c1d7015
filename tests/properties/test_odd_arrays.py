"""Booleans of any byte, and arrays in the other byte order, act as their clean forms do."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool as ops
from support import assert_same_bits, random_boxes


def arrays_and_calls(rng):
    """Each public function, as a function of a dict of arrays, and that dict."""
    arrays = {
        "map": rng.random((9, 11, 6), np.float32),
        "marks": rng.random((9, 11, 6)) < 0.5,
        "boxes": random_boxes(rng, (40,), 9, 11),
        "whole": rng.integers(9, size=(40, 4), dtype=np.int32).cumsum(-1, np.int32),
        "turned": rng.uniform(1, 9, (40, 5)),
        "scores": rng.random((40, 3), np.float32),
        "masks": rng.random((40, 3, 3)) < 0.5,
        "groups": rng.integers(3, size=40, dtype=np.int16),
        "valid": rng.random(40) < 0.8,
        "other": rng.random(40) < 0.5,
        "size": np.int32([9, 11]),
        "info": np.float32([144, 176, 1]),
        "key": np.uint32([1, 2]),
    }
    anchors = ops.grid_anchors((9, 11), 1, sizes=4, ratios=1)

    def pooled(pooler, features="map", boxes="boxes"):
        return lambda x, **how: pooler(x[features], x[boxes], (2, 3), valid=x["valid"], **how)

    def selected(function, boxes, groups, **options):
        def select(x, **how):
            masks = {"groups": x[groups], "valid": x["valid"]}
            kept = function(x[boxes], x["scores"][:, 0], **masks, **options, **how)
            return kept, kept.take(x["whole"]), kept.take(x["other"])

        return select

    with_implementation = {
        "roi_pool": pooled(ops.roi_pool),
        "roi_pool_with_argmax": pooled(ops.roi_pool_with_argmax, boxes="whole"),
        "roi_align": pooled(functools.partial(ops.roi_align, sampling_ratio=1), "marks"),
        "ps_roi_pool": pooled(ops.ps_roi_pool),
        "ps_roi_align": pooled(ops.ps_roi_align),
        "rotated_roi_align": pooled(ops.rotated_roi_align, "marks", "turned"),
        "multilevel_roi_align": lambda x, **how: jax.grad(
            lambda boxes: ops.multilevel_roi_align(
                [x["marks"]] * 2, boxes, 2, (1, 1), levels=x["groups"], box_gradients=True, **how
            ).sum()
        )(np.float32([[1.3, 2.2, 5.1, 6.4]] * 40)),
        "sample_points": lambda x, **how: ops.sample_points(x["map"], x["whole"][:, :2], **how),
        "deformable_attention": lambda x, **how: ops.deformable_attention(
            x["map"].reshape(99, 1, 6), x["size"][None], x["scores"][:, None, None, None, :2],
            x["groups"][:, None, None, None], **how,
        ),
        "deformable_conv": lambda x, **how: ops.deformable_conv(
            x["map"], x["map"], x["map"][:1, :3, :, None], **how
        ),
        "roi_score_pool": lambda x, **how: ops.roi_score_pool(x["map"], 2, **how),
        "nms": selected(ops.nms, "boxes", "other", iou_threshold=0.2, score_threshold=0.1),
        "rotated_nms": selected(ops.rotated_nms, "turned", "groups", iou_threshold=0.2),
        "soft_nms": selected(ops.soft_nms, "whole", "other", size=30),
        "multiclass_nms": lambda x, **how: ops.multiclass_nms(
            x["boxes"], x["scores"], 0.2, size=50, valid=x["masks"][..., 0], **how
        ),
        "rotated_box_iou": lambda x, **how: ops.rotated_box_iou(x["turned"], x["turned"], **how),
        "match_one_to_one": lambda x, **how: ops.match_one_to_one(
            x["scores"].T, truth_valid=x["valid"], **how
        ),
        "match_task_aligned": lambda x, **how: ops.match_task_aligned(
            x["scores"], x["boxes"], x["turned"][:, :2], x["whole"], x["groups"],
            truth_valid=x["other"], **how,
        ),
        "generate_proposals": lambda x, **how: ops.generate_proposals(
            x["map"][..., :1], x["map"][..., None, :4], anchors, x["size"],
            pre_nms_size=20, size=9, **how,
        ),
        "multi_proposal": lambda x, **how: ops.multi_proposal(
            x["map"][..., :2], x["map"][..., :4], x["info"], scales=1, ratios=1, **how
        ),
    }  # fmt: skip
    others = {
        "paste_masks": lambda x: [
            ops.paste_masks(x["masks"], x["boxes"], 9, valid=x["valid"], threshold=threshold)
            for threshold in (None, 0.4)
        ],
        "match_boxes": lambda x: ops.match_boxes(
            x["boxes"], x["whole"], 0.3, 0.1, valid=x["valid"], truth_valid=x["other"]
        ),
        "sample_boxes": lambda x: ops.sample_boxes(
            x["key"], x["other"], x["valid"], size=30, positive_fraction=0.5
        ),
        "assign_levels": lambda x: ops.assign_levels(x["whole"], (1, 0.5), canonical_size=99),
        "box_area": lambda x: ops.box_area(x["whole"]),
        "box_iou": lambda x: ops.box_iou(x["boxes"], x["whole"]),
        "paired_box_iou": lambda x: ops.paired_box_iou(x["boxes"], x["whole"]),
        "paired_rotated_box_iou": lambda x: ops.paired_rotated_box_iou(*x["turned"][:2]),
        "rotated_box_corners": lambda x: ops.rotated_box_corners(x["turned"]),
        "clip_boxes": lambda x: ops.clip_boxes(x["boxes"], x["size"]),
        "convert_boxes": lambda x: ops.convert_boxes(x["whole"], "xyxy", "cxcywh"),
        "encode_boxes": lambda x: ops.encode_boxes(x["whole"], x["whole"][::-1]),
        "decode_boxes": lambda x: ops.decode_boxes(x["boxes"] / 9, x["whole"]),
        "encode_distances": lambda x: ops.encode_distances(x["whole"], x["size"]),
        "decode_distances": lambda x: ops.decode_distances(x["whole"], x["size"]),
        "grid_points": lambda x: ops.grid_points(x["size"], x["size"]),
        "grid_anchors": lambda x: ops.grid_anchors(x["size"], x["size"], sizes=x["info"][:2]),
    }
    return arrays, with_implementation, others


_, WITH_IMPLEMENTATION, OTHERS = arrays_and_calls(np.random.default_rng(0))


def with_any_byte(rng, array):
    if array.dtype != bool:
        return array
    return (array * rng.integers(1, 256, array.shape)).astype(np.uint8).view(bool)


def check(rng, function):
    clean, _, _ = arrays_and_calls(rng)
    expected = function(clean)
    odd = {name: with_any_byte(rng, x) for name, x in clean.items()}
    swapped = {name: x.astype(x.dtype.newbyteorder()) for name, x in odd.items()}
    on_device = odd | {name: jnp.asarray(x) for name, x in odd.items() if x.dtype == bool}
    for arrays in (swapped, on_device):
        jax.tree.map(assert_same_bits, function(arrays), expected)
    return on_device, expected


def test_every_function_is_listed():
    functions = {name for name in ops.__all__ if name.islower()}
    assert {*WITH_IMPLEMENTATION, *OTHERS} == functions - {"build_info", "export_checks"}


@pytest.mark.kernels
@pytest.mark.every_jax
@pytest.mark.parametrize("name", WITH_IMPLEMENTATION)
def test_operators(rng, name, implementation):
    check(rng, functools.partial(WITH_IMPLEMENTATION[name], implementation=implementation))


@pytest.mark.parametrize("name", OTHERS)
def test_helpers(rng, name):
    check(rng, OTHERS[name])


@pytest.mark.parametrize("name", ["paste_masks", "match_boxes", "nms", "roi_align"])
def test_constants_that_xla_folds(rng, name):
    function = OTHERS.get(name) or functools.partial(
        WITH_IMPLEMENTATION[name], implementation="xla"
    )
    arrays, expected = check(rng, function)
    folded = jax.jit(lambda: function(arrays))()
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), folded, expected)


@pytest.mark.kernels
def test_a_mask_from_pillow_is_all_true(implementation):
    mask = np.full((500, 8), 255, np.uint8).view(bool)
    boxes, options = np.arange(500)[:, None] + [0, 0, 1, 1], {"implementation": implementation}
    assert ops.nms(boxes, np.ones(500), 0.5, valid=mask[:, 0], **options).valid.all()
    assert ops.roi_align(mask[..., None], [[0, 0, 4, 4]], 1, **options).item() == 1
    assert ops.paste_masks(mask[None], [[0, 0, 2, 2]], 2).tolist() == [[[1, 1], [1, 1]]]


def test_take_of_big_endian_integers_after_native_ones():
    kept = ops.nms(np.zeros((3, 4)), [3, 2, 1], 0.5)
    for dtype in ("<i4", ">i4"):
        assert kept.take(np.array([1, 2, 3], dtype)).tolist() == [1, 2, 3]
    stored = ops.Selection(np.array([2, 0], ">i4"), np.array([True, True]))
    assert stored.take([5, 6, 7]).tolist() == [7, 5]
