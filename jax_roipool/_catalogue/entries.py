"""The catalogue. A function's first entry gives it every check that the operators share."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

import jax_roipool as ops
from jax_roipool._catalogue.arrays import (
    BOXES,
    LOW_SCORE,
    MAP,
    OVERLAP,
    REGIONS,
    SCORES,
    TRUTH,
    between,
    boxes,
    labels,
    mask,
    points,
    tiles,
    turned,
)
from jax_roipool._catalogue.entry import Array, Arrays, Entry


def _variant(entry: Entry, name: str, arrays: Arrays, settings: Any = (), **changes: Any) -> Entry:
    arrays, settings = entry.arrays | arrays, {**entry.settings, **dict(settings)}
    return dataclasses.replace(entry, variant=name, arrays=arrays, settings=settings, **changes)


def _boxes() -> list[Entry]:
    pairs, rotated = {"a": BOXES, "b": BOXES}, turned(BOXES)
    corners, grid = (
        Array("B N 8", lambda uniform, _: uniform + np.array([0, 5, 30, 0, 24, 9, 8, 11])),
        {"feature_size": (200, 336), "stride": 4},
    )
    coded = {"boxes": rotated, "anchors": turned(boxes("N"))}
    convert = Entry(ops.convert_boxes, {"boxes": BOXES}, {"source": "xywh", "target": "yxyx"})
    encode = Entry(ops.encode_boxes, {"boxes": BOXES, "anchors": boxes("N")}, megabytes=(4,))
    paired = Entry(
        ops.paired_rotated_box_iou, {"a": rotated, "b": rotated}, large={"N": 2048}, megabytes=(16,)
    )
    return [
        Entry(ops.box_area, {"boxes": BOXES}),
        convert,
        _variant(
            convert,
            "corners",
            {"boxes": corners},
            {"source": "xyxyxyxy", "target": "cxcywhr"},
            megabytes=(16,),
        ),
        Entry(ops.clip_boxes, {"boxes": BOXES, "image_size": between("B 2", 15, 25)}),
        encode,
        _variant(encode, "rotated", coded, {"rotated": True, "edge_swap": True}),
        Entry(ops.decode_boxes, {"deltas": Array("B N 4"), "anchors": boxes("N")}, megabytes=(4,)),
        Entry(ops.encode_distances, {"boxes": BOXES, "points": points("N")}, megabytes=(2,)),
        Entry(ops.decode_distances, {"distances": BOXES, "points": points("N")}, megabytes=(2,)),
        Entry(ops.grid_anchors, {}, {**grid, "sizes": 32}, megabytes=(2,)),
        Entry(ops.grid_points, {}, grid),
        Entry(
            ops.box_iou,
            {"a": BOXES, "b": TRUTH},
            {"kind": "giou"},
            large={"N": 2000},
            megabytes=(32,),
        ),
        Entry(ops.paired_box_iou, pairs, {"kind": "diou"}, megabytes=(4,)),
        Entry(ops.rotated_box_corners, {"boxes": rotated}, megabytes=(4,)),
        # --8<-- [start:entry]
        Entry(ops.rotated_box_iou, {"a": rotated, "b": turned(TRUTH)}, megabytes=(256, 256)),
        # --8<-- [end:entry]
        paired,
        _variant(paired, "ProbIoU", {}, {"kind": "probiou"}),
    ]


def _poolers() -> list[Entry]:
    def pooler(function: Any, arrays: Arrays, settings: Any = (), **others: Any) -> Entry:
        arrays = {"features": MAP, "boxes": REGIONS, "valid": mask("B R")} | arrays
        others = {"adjoints": ("features",), "megabytes": (17, 256)} | others
        return Entry(function, arrays, {"output_size": (2, 3), **dict(settings)}, **others)

    # On a GPU, many channels and 16-bit values each have kernels of their own.
    halves: Any = {"features": Array("B H W C", dtype=jnp.bfloat16)}
    many: Any = {"medium": {"C": 144}}
    for_each_bin, rfcn = {"features": Array("B H W 6*C")}, {"H": 38, "W": 50, "C": 171}
    pool = pooler(ops.roi_pool, {}, has_forward_mode=False, megabytes=(20, 256))
    argmax = pooler(ops.roi_pool_with_argmax, {})
    both = "features", "boxes"
    align = pooler(ops.roi_align, {}, adjoints=both)
    rotated = pooler(ops.rotated_roi_align, {"boxes": turned(REGIONS)}, adjoints=both, **many)
    pyramid = {"features": [Array("B 2*H 2*W C"), MAP], "levels": between("B R", 0, 2, np.int32)}
    return [
        pool,
        _variant(pool, "bfloat16", halves, **many),
        argmax,
        _variant(argmax, "many channels", {}, **many),
        Entry(
            ops.roi_score_pool,
            {"scores": Array("B 7 7 C")},
            {"num_classes": 5},
            platforms=("cpu",),
            large={"B": 512, "C": 81},
            megabytes=(1, 1),
        ),
        align,
        _variant(align, "bfloat16", halves, adjoints=("features",), **many),
        _variant(align, "booleans", {"features": mask("B H W C", 0.5)}, adjoints=()),
        pooler(
            ops.multilevel_roi_align,
            pyramid,
            {"spatial_scales": (2, 1)},
            adjoints=both,
            megabytes=(17, 1024),
            **many,
        ),
        Entry(
            ops.assign_levels, {"boxes": BOXES}, {"spatial_scales": (1, 0.5), "canonical_size": 90}
        ),
        rotated,
        _variant(rotated, "bytes", {"features": between("B H W 3", 0, 256, np.uint8)}, adjoints=()),
        pooler(ops.ps_roi_align, for_each_bin, adjoints=both, medium={"C": 24}, large=rfcn),
        pooler(ops.ps_roi_pool, for_each_bin, medium={"C": 24}, large=rfcn),
    ]


def _masks() -> list[Entry]:
    arrays = {"masks": Array("B R 4 5"), "boxes": REGIONS}
    large = {"B": 1, "R": 100}
    paste = Entry(
        ops.paste_masks,
        arrays,
        {"image_size": (6, 7)},
        platforms=(),
        large=large,
        megabytes=(1, 1),
    )
    return [
        paste,
        _variant(paste, "threshold", {"threshold": between("", 0.4, 0.6)}, platforms=("cpu",)),
    ]


def _points() -> list[Entry]:
    sampled = {"features": MAP, "points": between("B N 2", -1, 8)}
    attended = {
        "values": Array("B 80 2 16*C"),
        "points": Array("B N 2 2 4 2"),
        "weights": Array("B N 2 2 4"),
    }
    convolved = {
        "features": MAP,
        "offsets": between("B H W 18", -1, 1),
        "kernel": Array("3 3 C C"),
        "mask": Array("B H W 9"),
    }
    sample = Entry(
        ops.sample_points,
        sampled,
        adjoints=("features", "points"),
        large={"H": 200, "W": 304, "N": 12_544},
        megabytes=(240, 512),
    )
    return [
        sample,
        _variant(sample, "one channel", {"features": Array("B H W 1")}),
        _variant(
            sample,
            "booleans",
            {"features": mask("B H W 1", 0.5), "valid": mask("B N")},
            {"padding": "border"},
            adjoints=(),
            platforms=(),
        ),
        Entry(
            ops.deformable_attention,
            attended,
            {"map_sizes": [(8, 8), (4, 4)]},
            adjoints=("values", "weights"),
            medium={"C": 2},
            large={"C": 2},
            megabytes=(17, 100),
        ),
        Entry(
            ops.deformable_conv,
            convolved,
            precision="highest",
            large={"H": 50, "W": 84},
            megabytes=(200, 512),
        ),
    ]


def _selections() -> list[Entry]:
    thresholds = {"iou_threshold": OVERLAP, "score_threshold": LOW_SCORE}
    scored, size = {"boxes": BOXES, "scores": SCORES, **thresholds}, {"size": 300}
    grouped, rotated = {"groups": labels("B N"), "valid": mask("B N")}, {"boxes": turned(BOXES)}
    nms = Entry(ops.nms, scored, large={"B": 8}, megabytes=(4, 8))
    # The large one is RetinaNet's, whose scores take 123 MB.
    classes = Entry(
        ops.multiclass_nms,
        scored | {"scores": Array("B N K")},
        size | {"pre_nms_size": 5000},
        large={"N": 201_600},
        megabytes=(4, 512),
    )
    soft = Entry(
        ops.soft_nms,
        {"boxes": BOXES, "scores": SCORES},
        {"size": 30},
        large={"B": 8},
        megabytes=(4, 8),
    )
    merge = Entry(
        ops.merge_boxes,
        {"boxes": BOXES, "scores": SCORES, "threshold": OVERLAP, **grouped},
        size,
        large={"B": 8},
        megabytes=(16, 16),
    )
    tiled = {
        "boxes": boxes("B 3 N"),
        "scores": Array("B 3 N"),
        "classes": labels("B 3 N"),
        "tiles": tiles("B 3"),
        "iou_threshold": OVERLAP,
        "valid": mask("B 3 N"),
    }
    return [
        nms,
        _variant(nms, "groups", grouped, size),
        Entry(
            ops.rotated_nms,
            scored | rotated,
            size,
            medium={"N": 300},
            large={"B": 8},
            megabytes=(4, 128),
        ),
        classes,
        _variant(
            classes, "best class", {"boxes": boxes("B N K")}, {"best_class_only": True}, large={}
        ),
        _variant(classes, "rotated", rotated, {"rotated": True}, medium={"N": 300}),
        soft,
        _variant(soft, "linear", thresholds | {"groups": between("B N", 0, 2, np.int32)}),
        merge,
        _variant(merge, "weighted", {}, {"kind": "iou", "merge": "weighted"}, large={"N": 4000}),
        Entry(ops.grid_tiles, {}, {"image_size": (3000, 4000), "size": 640, "overlap": 128}),
        Entry(
            ops.merge_tiles,
            tiled,
            size,
            medium={"N": 500},
            large={"B": 8, "N": 7000},
            megabytes=(24, 24),
        ),
    ]


def _targets() -> list[Entry]:
    anchors, valid = {"N": 268_569}, {"truth_valid": mask("B G")}
    by_iou = {"boxes": BOXES, "truth": TRUTH, "high": OVERLAP, "low": LOW_SCORE, **valid}
    match = Entry(
        ops.match_boxes,
        by_iou,
        {"allow_low_quality": True},
        platforms=("cpu",),
        large=anchors,
        megabytes=(48, 48),
    )
    predicted = {"scores": Array("B N K"), "boxes": BOXES, "points": points("N")}
    one_to_one = Entry(
        ops.match_one_to_one,
        {"costs": Array("B N G"), **valid},
        large={"B": 48, "N": 300},
        megabytes=(1, 8),
    )
    tracked = {"valid": mask("B N"), "max_cost": OVERLAP}
    drawn = {
        "key": between("2", 0, 1e9, np.uint32),
        "positive": mask("B N", 0.1),
        "negative": mask("B N"),
    }
    return [
        match,
        _variant(
            match,
            "rotated",
            {"boxes": turned(BOXES), "truth": turned(TRUTH)},
            {"rotated": True},
            platforms=("cpu", "cuda"),
            large={},
        ),
        one_to_one,
        _variant(one_to_one, "tracker", tracked, medium={"N": 20, "G": 40}, megabytes=(8, 16)),
        # The large one is YOLO's batch, whose table of all pairs would take 51 MB.
        Entry(
            ops.match_task_aligned,
            predicted | {"truth": TRUTH, "labels": labels("B G")},
            is_constant=True,
            platforms=("cpu",),
            large={"B": 16, "N": 8400},
            megabytes=(40, 40),
        ),
        Entry(
            ops.sample_boxes,
            drawn,
            {"size": 16, "positive_fraction": 0.5},
            large=anchors,
            megabytes=(8, 16),
        ),
    ]


def _proposals() -> list[Entry]:
    level = {"scores": Array("B H W 3"), "deltas": Array("B H W 3 4"), "anchors": boxes("H W 3")}
    limits = {
        "image_size": between("B 2", 25, 90),
        "iou_threshold": OVERLAP,
        "score_threshold": LOW_SCORE,
    }
    outputs = {
        "cls_prob": Array("B H W 6"),
        "bbox_pred": between("B H W 12", -0.5, 0.5),
        "im_info": Array("B 3", lambda uniform, _: (90 + 50 * uniform) * [1, 1, 0.01]),
    }
    mxnet = Entry(
        ops.multi_proposal,
        outputs,
        {"scales": [2], "rpn_post_nms_top_n": 50},
        is_constant=True,
        megabytes=(4, 8),
    )
    return [
        Entry(
            ops.generate_proposals,
            level | limits,
            {"pre_nms_size": 100, "size": 50},
            is_constant=True,
            large={"H": 200, "W": 336},
            megabytes=(4, 16),
        ),
        mxnet,
        _variant(mxnet, "traced threshold", {"threshold": between("", 0.5, 0.5)}),
    ]


def _evaluation() -> list[Entry]:
    detections = {
        "overlaps": Array("B N G"),
        "scores": SCORES,
        "thresholds": between("2", 0.4, 0.9),
        "classes": labels("B N"),
        "truth_classes": labels("B G"),
        "truth_ignored": mask("B G", 0.2),
        "truth_crowd": mask("B G", 0.1),
    }
    # Its arrays have no B, as its result is no image's own.
    data_set = {
        "matches": ops.Matches(labels("R 2 N"), mask("R 2 N", 0.1), mask("R 2 N")),  # type: ignore[arg-type]
        "scores": Array("R N"),
        "classes": labels("R N"),
        "truth_counts": Array(
            "K", lambda uniform, sizes: (0.2 + uniform) * sizes["R"] * sizes["N"], np.int32
        ),
    }
    return [
        Entry(
            ops.mask_iou,
            {"a": mask("B R H W", 0.5), "b": mask("B G H W", 0.5)},
            platforms=("cpu",),
            large={"R": 100, "H": 800, "W": 1344},
            megabytes=(64, 64),
        ),
        Entry(
            ops.match_detections,
            detections,
            platforms=("cpu",),
            large={"B": 16, "N": 100},
            megabytes=(1, 1),
        ),
        Entry(
            ops.average_precision,
            data_set,
            platforms=("cpu",),
            large={"R": 5000, "N": 100},
            megabytes=(32,),
        ),
    ]


ENTRIES = [
    *_boxes(),
    *_poolers(),
    *_masks(),
    *_points(),
    *_selections(),
    *_targets(),
    *_proposals(),
    *_evaluation(),
]
