"""The benchmark's rows: an operator, a workload, and our targets."""

import dataclasses
from typing import NamedTuple

from benchmarks.results import Ellipses, Pieces, Tiles, Validation
from benchmarks.workloads import (
    Attention,
    Case,
    ClassScores,
    Convolution,
    Costs,
    Detections,
    HeadOutputs,
    Instances,
    Labels,
    Points,
    ProposalMaps,
    ProposalPyramid,
    Regions,
    Scattered,
    Scores,
    Truths,
    TurnedDetections,
)

SEED = Regions(4, 16, 256, 256, stride=1, boxes=500, sides=None, output=5)
VGG = Regions(1, 512, 38, 50, stride=16, boxes=300, sides=(32, 600), output=7)
DENSE = Regions(1, 512, 75, 100, stride=8, boxes=2000, sides=(32, 600), output=7)
BOX = Regions(2, 256, 200, 304, stride=4, boxes=1024, sides=(16, 112), output=7)
MASK = Regions(2, 256, 100, 152, stride=8, boxes=256, sides=(112, 224), output=14)
PYRAMID = Regions(2, 256, 200, 336, stride=4, boxes=1024, sides=(16, 800), output=7, levels=4)
CROWD = dataclasses.replace(BOX, objects=8)
CLASSES = ClassScores(boxes=4000, threshold=0.5, keep=300, classes=80)
TURNED = TurnedDetections(boxes=4000, threshold=0.5)
PIECES = Pieces(boxes=7000, threshold=0.5, keep=7000)
MORE_PIECES = Pieces(boxes=70_000, threshold=0.5, keep=70_000, side=12_649)
RFCN = dataclasses.replace(VGG, channels=81 * 49, is_position_sensitive=True)

CROPS = Regions(1, 3, 1080, 1920, stride=1, boxes=32, sides=(64, 600), output=224, samples=1)
NARROW_POINTS = {
    "Mask2Former's loss": Points((100, 256, 256, 1)),
    "RAFT's lookup": Points((3000, 46, 62, 1), 9**2, window=9),
    "warping pictures": Points((4, 512, 512, 3), 512**2, window=512),
}
CENTERNET = Convolution((1, 128, 128), 64, 64)
BASICVSR = Convolution((1, 64, 64), 128, 64, offset_groups=16)


def _pooling(boxes: int, output: int) -> Regions:
    return dataclasses.replace(PYRAMID, images=1, boxes=boxes, output=output)


# The targets are for an AMD EPYC with AVX-512. On a Xeon, align's ratios can be half as large.
CASES = [
    Case("pool seed forward", "pool", SEED, False, (4, 2)),
    Case("pool vgg forward", "pool", VGG, False, (4, 2)),
    Case("pool dense forward", "pool", DENSE, False, (4, 2)),
    Case("pool seed train", "pool", SEED, True, (12, 10)),
    Case("pool vgg train", "pool", VGG, True, (12, 10)),
    Case("pool dense train", "pool", DENSE, True, (12, 10)),
    Case("align box forward", "align", BOX, False, (12, 10)),
    Case("align mask forward", "align", MASK, False, (12, 10)),
    Case("align box train", "align", BOX, True, (35, 30)),
    Case("align mask train", "align", MASK, True, (35, 30)),
    Case("align crops forward", "align", CROPS, False, (None, None)),
    Case(
        "align crops from bytes",
        "align",
        dataclasses.replace(CROPS, is_of_bytes=True),
        False,
        (None, None),
    ),
    Case("align crops train", "align", CROPS, True, (None, None)),
    Case("align pyramid forward", "pyramid", _pooling(1000, 7), False, (17, None)),
    Case("align pyramid train", "pyramid", PYRAMID, True, (10, None)),
    Case("nms", "nms", Detections(), False, (4, None)),
    Case("nms keep-all", "nms", Scattered(boxes=50_000, keep=50_000), False, (None, None)),
    Case("proposal", "proposal", ProposalMaps(), False, (40, 40)),
    Case("score pool", "score_pool", Scores(), False, (None, None)),
    Case("multiclass_nms", "multiclass_nms", CLASSES, False, (3, None)),
    Case("soft_nms", "soft_nms", Detections(boxes=4000, keep=1000), False, (4, None)),
    Case("match_boxes", "match", Truths(), False, (3, None)),
    Case("match_boxes rotated", "match", Truths(1, 20_000, 100, rotated=True), False, (10, None)),
    Case("match_one_to_one", "one_to_one", Costs(), False, (1, None)),
    Case("match_one_to_one dense", "one_to_one", Costs(1, 800, 800, False), False, (1.2, None)),
    Case("sample_boxes", "sample", Labels(250_000, 256), False, (1.5, None)),
    Case("sample_boxes of proposals", "sample", Labels(2000, 512), False, (1, None)),
    Case("match_task_aligned", "task_aligned", HeadOutputs(), False, (20, None)),
    Case("paste_masks", "paste", Instances(), False, (10, None)),
    Case("mask targets", "mask_targets", Instances(), False, (None, None)),
    Case("rotated_box_iou", "rotated_iou", TURNED, False, (40, None)),
    Case("rotated_nms", "rotated_nms", TURNED, False, (60, None)),
    Case("ps_roi_align", "ps_align", RFCN, False, (20, None)),
    Case("ps_roi_pool", "ps_pool", RFCN, False, (8, None)),
    Case("deformable_attention forward", "attention", Attention(), False, (12, None)),
    Case("deformable_attention train", "attention", Attention(), True, (12, None)),
    Case("deformable_conv forward", "convolution", Convolution(), False, (1.15, None)),
    Case("deformable_conv CenterNet", "convolution", CENTERNET, False, (1, None)),
    Case("deformable_conv BasicVSR++", "convolution", BASICVSR, False, (1.5, None)),
    Case("deformable_conv train", "convolution", Convolution(), True, (3, None)),
    Case("sample_points forward", "points", Points(), False, (1.1, None)),
    Case("sample_points train", "points", Points(), True, (1.1, None)),
    *(
        Case(f"sample_points {name}{', train' * train}", "points", shape, train, (1.2, None))
        for name, shape in NARROW_POINTS.items()
        for train in (False, True)
    ),
    Case(
        "sample_points Mask2Former's matcher",
        "points",
        Points((2, 256, 256, 100)),
        False,
        (1.1, None),
    ),
    Case("sample_points PointRend", "points", Points((16, 56, 56, 80), 784), False, (1.1, None)),
    Case("Evaluator", "evaluation", Validation(), False, (1.5, None)),
    Case("mask_iou", "mask_iou", Ellipses(), False, (4, None)),
    Case("nms of pieces", "nms", PIECES, False, (None, None)),
    Case("merge_boxes", "merge", PIECES, False, (None, None)),
    Case("merge_boxes, ten times the scene", "merge", MORE_PIECES, False, (None, None)),
    Case("merge_tiles", "merge_tiles", Tiles(), False, (None, None)),
    Case("merge_tiles, ten times the scene", "merge_tiles", Tiles(32), False, (None, None)),
    # These have no peer worth timing: compare them with "align box".
    Case("rotated align box forward", "rotated_align", BOX, False, (None, None)),
    Case("rotated align box train", "rotated_align", BOX, True, (None, None)),
    Case("align box, the boxes' gradient alone", "box_gradient", BOX, False, (None, None)),
]


class Limit(NamedTuple):
    """A target that is not about the fastest peer: the most that one time may be of another."""

    time: tuple[str, str]  # a case and a column
    other: tuple[str, str]
    most: float


def _beside(case: str, column: str, most: float, ours: str = "NHWC") -> Limit:
    return Limit((case, ours), (case, column), most)


LIMITS = [
    *(_beside(f"pool {name} train", "fresh", 2) for name in ("seed", "vgg", "dense")),
    _beside("pool seed forward", "torchvision", 4, "xla"),
    _beside("pool vgg forward", "torchvision", 0.5, "xla"),
    _beside("pool dense forward", "torchvision", 0.5, "xla"),
    Limit(("deformable_attention train", "NHWC"), ("deformable_attention forward", "NHWC"), 3.3),
    _beside("align crops forward", "xla", 1 / 3),
    _beside("align crops from bytes", "xla", 1 / 3),
    _beside("deformable_conv CenterNet", "product", 1 / 0.95),
    _beside("deformable_conv BasicVSR++", "xla", 1 / 1.5),
    _beside("deformable_conv train", "product", 1 / 0.72),
    Limit(("merge_boxes", "NHWC"), ("nms of pieces", "NHWC"), 5),
    Limit(("merge_boxes, ten times the scene", "NHWC"), ("merge_boxes", "NHWC"), 15),
    Limit(("merge_tiles", "NHWC"), ("merge_boxes", "NHWC"), 2),
    Limit(("merge_tiles, ten times the scene", "NHWC"), ("merge_tiles", "NHWC"), 15),
]

# With four times the images and boxes, so that launches do not dominate.
GPU_CASES = [
    Case(f"{name} {'train' if train else 'forward'}", operator, shape.times(4), train, targets)
    for name, operator, shape, *both_targets in [
        ("pool seed", "pool", SEED, (5, 3), (3, 2)),
        ("pool vgg", "pool", VGG, (5, 2), (3, 1.5)),
        ("pool dense", "pool", DENSE, (5, 3), (4, 2.5)),
        ("align box", "align", BOX, (5, 2), (8, 4)),
        ("align crowd", "align", CROWD, (5, 2), (8, 4)),
        ("align mask", "align", MASK, (7, 3), (10, 4)),
        ("align pyramid", "pyramid", PYRAMID, (5, 1.5), (8, 1.5)),
    ]
    for train, targets in zip((False, True), both_targets, strict=True)
] + [
    Case("nms", "nms", Detections(), False, (8, None)),
    Case("nms 8 images", "nms", Detections(images=8), False, (30, None)),
    Case("nms 1,000 keep 100", "nms", Detections(boxes=1000, keep=100), False, (6, None)),
    Case(
        "nms 80 classes", "nms", Detections(boxes=30_000, keep=300, classes=80), False, (200, None)
    ),
    Case("nms 50,000 keep all", "nms", Detections(boxes=50_000, keep=50_000), False, (10, None)),
    Case("multiclass_nms", "multiclass_nms", CLASSES, False, (None, None)),
    Case("soft_nms", "soft_nms", Detections(boxes=4000, keep=1000), False, (None, None)),
    Case("rotated_box_iou", "rotated_iou", TURNED, False, (None, None)),
    Case("rotated_nms", "rotated_nms", TURNED, False, (None, None)),
    Case("ps_roi_align", "ps_align", RFCN.times(4), True, (None, None)),
    Case("rotated align box train", "rotated_align", BOX.times(4), True, (None, None)),
    Case("match_one_to_one", "one_to_one", Costs(), False, (None, None)),
    Case("match_task_aligned", "task_aligned", HeadOutputs(), False, (None, None)),
    Case("deformable_attention forward", "attention", Attention(), False, (None, None)),
    Case("deformable_attention train", "attention", Attention(), True, (None, None)),
    Case("deformable_conv train", "convolution", Convolution(), True, (None, None)),
    Case("sample_points train", "points", Points(), True, (None, None)),
    Case("generate_proposals", "rpn", ProposalPyramid(), False, (None, None)),
    Case("proposal", "proposal", ProposalMaps(), False, (None, None)),
]


# Every stage of ours in one image of Mask R-CNN, with torchvision's settings for COCO.
MASK_RCNN_CASES = [
    Case(name, operator, workload, name.startswith("training"), (None, None))
    for name, operator, workload in [
        ("inference: proposals", "rpn", ProposalPyramid(images=1, keep=1000)),
        ("inference: pool for boxes", "pyramid", _pooling(1000, 7)),
        (
            "inference: detections",
            "multiclass_nms",
            dataclasses.replace(CLASSES, boxes=1000, keep=100),
        ),
        ("inference: pool for masks", "pyramid", _pooling(100, 14)),
        ("inference: paste masks", "paste", Instances()),
        ("training: match anchors", "match", Truths(images=1)),
        ("training: sample anchors", "sample", Labels(268_569, 256)),
        ("training: proposals", "rpn", ProposalPyramid(images=1)),
        ("training: match proposals", "match", Truths(images=1, anchors=2000)),
        ("training: sample proposals", "sample", Labels(2000, 512)),
        ("training: pool for boxes", "pyramid", _pooling(512, 7)),
        ("training: pool for masks", "pyramid", _pooling(128, 14)),
        ("training: mask targets", "mask_targets", Instances(count=128, truths=7)),
    ]
]

SUITES = {"cpu": CASES, "gpu": GPU_CASES, "mask-rcnn": MASK_RCNN_CASES}
