"""What is timed. Needs only NumPy, as every library's process imports it."""

import dataclasses
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def place_boxes(
    rng: np.random.Generator, count: int, sides: tuple[int, int], size: np.ndarray
) -> np.ndarray:
    """Log-uniform sides, placed uniformly inside an image of this width and height."""
    extent = np.minimum(np.exp(rng.uniform(*np.log(sides), (count, 2))), size)
    low = rng.uniform(0, size - extent)
    return np.column_stack([low, low + extent])


def jittered(rng: np.random.Generator, boxes: np.ndarray) -> np.ndarray:
    return boxes + rng.normal(0, 0.1 * np.tile(boxes[..., 2:] - boxes[..., :2], 2))


def turned(rng: np.random.Generator, boxes: np.ndarray, degrees: float) -> np.ndarray:
    """As `(cx, cy, w, h, angle)`, turned by up to so many degrees."""
    low, high = boxes[..., :2], boxes[..., 2:]
    angles = rng.uniform(-degrees, degrees, (*boxes.shape[:-1], 1))
    return np.concatenate([(low + high) / 2, high - low, angles], -1).astype(np.float32)


def distinct_scores(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Without ties, which the peers break in different ways."""
    count = int(np.prod(shape))
    return ((rng.permutation(count) + 1) / count).astype(np.float32).reshape(shape)


@dataclasses.dataclass(frozen=True)
class Regions:
    """Features, channels first, and boxes `[R, 5]` with the image index first."""

    images: int
    channels: int
    height: int
    width: int
    stride: int
    boxes: int
    sides: tuple[int, int] | None  # None: as in MXNet's own benchmark
    output: int
    levels: int = 1
    objects: int | None = None  # if given, the boxes of an image crowd on this many
    is_deep: bool = False  # whether each bin has channels of its own

    def inputs(self, rng: np.random.Generator) -> Arrays:
        size = np.array([self.width, self.height]) * self.stride
        if self.sides is None:
            image = rng.integers(self.images, size=self.boxes)
            low = rng.uniform(0, size, (self.boxes, 2))
            high = np.minimum(low + rng.uniform(0, size, (self.boxes, 2)), size - 1)
            corners = np.column_stack([low, high])
        else:
            image = np.arange(self.boxes) * self.images // self.boxes
            corners = place_boxes(rng, self.boxes, self.sides, size)
        if self.objects:
            chosen = image * self.objects + rng.integers(self.objects, size=self.boxes)
            corners = jittered(rng, corners[chosen])
        arrays = {"boxes": np.column_stack([image, corners]).astype(np.float32)}
        for level in range(self.levels):
            shape = (self.images, self.channels, self.height >> level, self.width >> level)
            arrays[f"features{level}"] = rng.random(shape, np.float32)
        channels = self.channels // self.output**2 if self.is_deep else self.channels
        shape = (self.boxes, channels, self.output, self.output)
        arrays["cotangent"] = rng.random(shape, np.float32)
        return arrays

    def features(self, inputs: Arrays) -> list[np.ndarray]:
        return [inputs[f"features{level}"] for level in range(self.levels)]

    def times(self, copies: int) -> "Regions":
        return dataclasses.replace(self, images=self.images * copies, boxes=self.boxes * copies)


@dataclasses.dataclass(frozen=True)
class Detections:
    """Boxes jittered around objects in images of 800x1216."""

    images: int = 1
    boxes: int = 12_000
    objects: int = 200
    threshold: float = 0.7
    keep: int = 2000
    classes: int = 1

    def inputs(self, rng: np.random.Generator) -> Arrays:
        objects = place_boxes(rng, self.objects, (32, 400), np.array([1216, 800]))
        boxes = objects[rng.integers(self.objects, size=(self.images, self.boxes))]
        arrays = {"boxes": jittered(rng, boxes).astype(np.float32)}
        arrays["scores"] = distinct_scores(rng, boxes.shape[:2])
        if self.classes > 1:
            arrays["groups"] = rng.integers(self.classes, size=boxes.shape[:2], dtype=np.int32)
        return arrays


@dataclasses.dataclass(frozen=True)
class ClassScores(Detections):
    """Those boxes with a score for each class, of which few are high."""

    score_threshold: float = 0.05

    def inputs(self, rng: np.random.Generator) -> Arrays:
        boxes = super().inputs(rng)["boxes"]
        scores = rng.random((*boxes.shape[:2], self.classes)) ** 200
        return {"boxes": boxes, "scores": scores.astype(np.float32)}


@dataclasses.dataclass(frozen=True)
class TurnedDetections(Detections):
    def inputs(self, rng: np.random.Generator) -> Arrays:
        arrays = super().inputs(rng)
        return arrays | {"boxes": turned(rng, arrays["boxes"], 10)}


@dataclasses.dataclass(frozen=True)
class Instances:
    """Boxes in an image of 800x1344, with masks of 28x28, and as many anchors as an FPN has."""

    count: int = 100
    anchors: int = 268_569
    size: tuple[int, int] = (800, 1344)

    def inputs(self, rng: np.random.Generator) -> Arrays:
        boxes, anchors = (
            place_boxes(rng, count, (32, 400), np.array(self.size[::-1])).astype(np.float32)
            for count in (self.count, self.anchors)
        )
        masks = rng.random((self.count, 28, 28), np.float32)
        return {"boxes": boxes, "anchors": anchors, "masks": masks}

    def whole_masks(self) -> np.ndarray:
        return np.random.RandomState(0).randint(2, size=(self.count, *self.size), dtype=np.uint8)


@dataclasses.dataclass(frozen=True)
class ProposalMaps:
    """A region proposal network's outputs, channels first, for MXNet's 12 default anchors."""

    images: int = 2
    height: int = 38
    width: int = 50
    before_nms: int = 12_000
    after_nms: int = 2000

    def inputs(self, rng: np.random.Generator) -> Arrays:
        cells = (self.height, self.width)
        objects = distinct_scores(rng, (self.images, 12, *cells))
        return {
            "cls_prob": np.concatenate([1 - objects, objects], axis=1),
            "bbox_pred": rng.normal(0, 0.2, (self.images, 48, *cells)).astype(np.float32),
            "im_info": np.float32([[16 * self.height, 16 * self.width, 1]] * self.images),
        }


@dataclasses.dataclass(frozen=True)
class ProposalPyramid:
    """The same over a pyramid of strides from 4 on, channels last, for 3 anchors."""

    images: int = 2
    height: int = 200
    width: int = 336
    levels: int = 5
    keep: int = 2000

    def inputs(self, rng: np.random.Generator) -> Arrays:
        arrays = {}
        for level in range(self.levels):
            shape = (self.images, self.height >> level, self.width >> level, 3)
            arrays[f"scores{level}"] = rng.standard_normal(shape, np.float32)
            arrays[f"deltas{level}"] = 0.2 * rng.standard_normal((*shape, 4), np.float32)
        return arrays


@dataclasses.dataclass(frozen=True)
class Scores:
    """Position-sensitive class scores from two heads, channels first."""

    rows: int = 2000
    classes: int = 21

    def inputs(self, rng: np.random.Generator) -> Arrays:
        shapes = [(self.rows, 9 * self.classes, 7, 7), (self.rows, 4 * self.classes, 3, 3)]
        return {f"scores{i}": rng.random(shape, np.float32) for i, shape in enumerate(shapes)}


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    operator: str
    workload: Any
    train: bool
    # Times faster than the fastest peer (on a GPU, torchvision), in NHWC and NCHW.
    targets: tuple[float | None, float | None]

    def inputs(self) -> Arrays:
        return self.workload.inputs(np.random.default_rng(0))


SEED = Regions(4, 16, 256, 256, stride=1, boxes=500, sides=None, output=5)
VGG = Regions(1, 512, 38, 50, stride=16, boxes=300, sides=(32, 600), output=7)
DENSE = Regions(1, 512, 75, 100, stride=8, boxes=2000, sides=(32, 600), output=7)
BOX = Regions(2, 256, 200, 304, stride=4, boxes=1024, sides=(16, 112), output=7)
MASK = Regions(2, 256, 100, 152, stride=8, boxes=256, sides=(112, 224), output=14)
PYRAMID = Regions(2, 256, 200, 336, stride=4, boxes=1024, sides=(16, 800), output=7, levels=4)
CROWD = dataclasses.replace(BOX, objects=8)
CLASSES = ClassScores(boxes=4000, threshold=0.5, keep=300, classes=80)
TURNED = TurnedDetections(boxes=4000, threshold=0.5)
RFCN = dataclasses.replace(VGG, channels=81 * 49, is_deep=True)
# Samples for each bin and axis. All libraries can run align with `aligned=False`.
SAMPLING_RATIO = 2

CASES = [
    Case("pool seed forward", "pool", SEED, False, (3, 2)),
    Case("pool vgg forward", "pool", VGG, False, (4, 2)),
    Case("pool dense forward", "pool", DENSE, False, (4, 2)),
    Case("pool seed train", "pool", SEED, True, (10, 6)),
    Case("pool vgg train", "pool", VGG, True, (10, 6)),
    Case("pool dense train", "pool", DENSE, True, (10, 6)),
    Case("align box forward", "align", BOX, False, (7, 4)),
    Case("align mask forward", "align", MASK, False, (7, 4)),
    Case("align box train", "align", BOX, True, (15, 8)),
    Case("align mask train", "align", MASK, True, (15, 8)),
    Case("align pyramid train", "pyramid", PYRAMID, True, (10, None)),
    Case("nms", "nms", Detections(), False, (2.5, None)),
    Case("proposal", "proposal", ProposalMaps(), False, (10, 10)),
    Case("score pool", "score_pool", Scores(), False, (None, None)),
    Case("multiclass_nms", "multiclass_nms", CLASSES, False, (3, None)),
    Case("soft_nms", "soft_nms", Detections(boxes=4000, keep=1000), False, (2, None)),
    Case("match_boxes", "match", Instances(), False, (1, None)),
    Case("paste_masks", "paste", Instances(), False, (1, None)),
    Case("mask targets", "mask_targets", Instances(), False, (None, None)),
    Case("rotated_box_iou", "rotated_iou", TURNED, False, (10, None)),
    Case("rotated_nms", "rotated_nms", TURNED, False, (10, None)),
    Case("ps_roi_align", "ps_align", RFCN, False, (5, None)),
    Case("ps_roi_pool", "ps_pool", RFCN, False, (2, None)),
    # These have no peer worth timing: compare them with "align box".
    Case("rotated align box forward", "rotated_align", BOX, False, (None, None)),
    Case("rotated align box train", "rotated_align", BOX, True, (None, None)),
    Case("align box, the boxes' gradient alone", "box_gradient", BOX, False, (None, None)),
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
    Case("generate_proposals", "rpn", ProposalPyramid(), False, (None, None)),
    Case("proposal", "proposal", ProposalMaps(), False, (None, None)),
]
