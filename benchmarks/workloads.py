"""The inputs that are timed. Needs only NumPy, as every library's process imports it."""

import dataclasses
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
# Samples for each bin and axis. All libraries can run align with `aligned=False`.
SAMPLING_RATIO = 2


def place_boxes(
    rng: np.random.Generator, count: int, sides: tuple[int, int], size: np.ndarray
) -> np.ndarray:
    """Log-uniform sides, placed uniformly inside an image of this width and height."""
    extent = np.minimum(np.exp(rng.uniform(*np.log(sides), (count, 2))), size)
    low = rng.uniform(0, size - extent)
    return np.column_stack([low, low + extent])


def cells_of(height: int, width: int) -> np.ndarray:
    """Each cell's `(x, y)`, row by row."""
    return np.indices((height, width)).reshape(2, -1).T[:, ::-1]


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
    samples: int = SAMPLING_RATIO
    is_of_bytes: bool = False  # whether the features are whole numbers that we read as uint8
    is_position_sensitive: bool = False  # whether each bin has channels of its own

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
            values = rng.random(shape, np.float32)
            arrays[f"features{level}"] = np.floor(112 + 32 * values) if self.is_of_bytes else values
        channels = self.channels // self.output**2 if self.is_position_sensitive else self.channels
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
class Scattered(Detections):
    """Small boxes all over an image of 4000x4000, of which few overlap."""

    def inputs(self, rng: np.random.Generator) -> Arrays:
        boxes = place_boxes(rng, self.boxes, (8, 48), np.array([4000, 4000]))[None]
        return {"boxes": np.float32(boxes), "scores": distinct_scores(rng, boxes.shape[:2])}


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
    """Boxes in an image of 800x1344, with masks of 28x28."""

    count: int = 100
    size: tuple[int, int] = (800, 1344)
    truths: int = 100  # the masks of the whole image, from which the boxes take their targets

    def inputs(self, rng: np.random.Generator) -> Arrays:
        boxes = place_boxes(rng, self.count, (32, 400), np.array(self.size[::-1]))
        return {"boxes": np.float32(boxes), "masks": rng.random((self.count, 28, 28), np.float32)}

    def whole_masks(self) -> np.ndarray:
        return np.random.RandomState(0).randint(2, size=(self.truths, *self.size), dtype=np.uint8)

    def owners(self) -> np.ndarray:
        return np.arange(self.count) % self.truths


@dataclasses.dataclass(frozen=True)
class Labels:
    """Boxes that are positive, negative or neither, from which to draw some."""

    count: int
    size: int

    def inputs(self, rng: np.random.Generator) -> Arrays:
        ranks = rng.permutation(self.count)
        return {"positive": ranks < 100, "negative": ranks >= 500}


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


def few_valid(rng: np.random.Generator, images: int, truths: int) -> np.ndarray:
    """As in COCO, an image has 7.3 truths on average, and the rest are padding."""
    return np.arange(truths) < rng.geometric(1 / 7.3, (images, 1))


@dataclasses.dataclass(frozen=True)
class Truths:
    """An FPN's anchors, and each image's truths, of which the first few are valid."""

    images: int = 2
    anchors: int = 268_569
    valid: int = 7
    padded: int = 100
    rotated: bool = False

    def inputs(self, rng: np.random.Generator) -> Arrays:
        def boxes(count: int) -> np.ndarray:
            upright = place_boxes(rng, count, (32, 400), np.array([1344, 800]))
            return turned(rng, upright, 180) if self.rotated else upright.astype(np.float32)

        truth = np.stack([boxes(self.padded) for _ in range(self.images)])
        valid = np.tile(np.arange(self.padded) < self.valid, (self.images, 1))
        return {"anchors": boxes(self.anchors), "truth": truth, "valid": valid}


@dataclasses.dataclass(frozen=True)
class Costs:
    """The matchings of one DETR step: six decoder layers of eight images."""

    problems: int = 48
    rows: int = 300
    truths: int = 100
    is_padded: bool = True

    def inputs(self, rng: np.random.Generator) -> Arrays:
        valid = few_valid(rng, self.problems, self.truths) | (not self.is_padded)
        costs = rng.standard_normal((self.problems, self.rows, self.truths), np.float32)
        return {"costs": costs, "valid": valid}


@dataclasses.dataclass(frozen=True)
class HeadOutputs:
    """YOLO's predictions for square images, at strides of 8, 16 and 32, and their truths."""

    images: int = 16
    side: int = 640
    classes: int = 80
    truths: int = 100

    def inputs(self, rng: np.random.Generator) -> Arrays:
        levels = [s * (cells_of(self.side // s, self.side // s) + 0.5) for s in (8, 16, 32)]
        points = np.concatenate(levels)
        reach = np.exp(rng.uniform(np.log(16), np.log(200), (self.images, len(points), 4)))
        truth = place_boxes(rng, self.images * self.truths, (32, 400), np.array([self.side] * 2))
        return {
            "scores": rng.random((*reach.shape[:2], self.classes), np.float32),
            "boxes": np.float32(np.tile(points, 2) + reach * [-1, -1, 1, 1]),
            "points": np.float32(points),
            "truth": np.float32(truth).reshape(self.images, -1, 4),
            "labels": rng.integers(self.classes, size=(self.images, self.truths), dtype=np.int32),
            "truth_valid": few_valid(rng, self.images, self.truths),
        }


@dataclasses.dataclass(frozen=True)
class Attention:
    """An encoder layer of Deformable DETR: each cell is a query, and its points lie near it."""

    sizes: tuple[tuple[int, int], ...] = ((80, 80), (40, 40), (20, 20), (10, 10))
    heads: int = 8
    channels: int = 32
    points: int = 4

    def inputs(self, rng: np.random.Generator) -> Arrays:
        centres = np.concatenate([(cells_of(*size) + 0.5) / size[::-1] for size in self.sizes])
        rows, sides = (1, len(centres), self.heads), np.array(self.sizes)[:, None, ::-1]
        offsets = rng.normal(0, 2, (*rows, len(self.sizes), self.points, 2)) / sides
        return {
            "values": rng.random((*rows, self.channels), np.float32),
            "points": np.float32(centres[:, None, None, None] + offsets),
            "weights": rng.random(offsets.shape[:-1], np.float32) / 8,
            "cotangent": rng.random((*rows, self.channels), np.float32),
        }


@dataclasses.dataclass(frozen=True)
class Convolution:
    """A deformable 3x3 convolution with a mask, channels last."""

    pixels: tuple[int, int, int] = (2, 50, 84)
    channels: int = 256
    outputs: int = 256
    offset_groups: int = 1

    def inputs(self, rng: np.random.Generator) -> Arrays:
        taps = 9 * self.offset_groups
        return {
            "features": rng.random((*self.pixels, self.channels), np.float32),
            "offsets": 2 * rng.standard_normal((*self.pixels, 2 * taps), np.float32),
            "kernel": rng.random((3, 3, self.channels, self.outputs), np.float32) / self.channels,
            "mask": rng.random((*self.pixels, taps), np.float32),
            "cotangent": rng.random((*self.pixels, self.outputs), np.float32) / 8,
        }


@dataclasses.dataclass(frozen=True)
class Points:
    """Points on a map, channels last: uniform, or in a square window of cells for each image."""

    shape: tuple[int, int, int, int] = (2, 200, 304, 256)
    points: int = 12_544
    window: int | None = None  # its side

    def places(self, rng: np.random.Generator) -> np.ndarray:
        images, height, width, _ = self.shape
        if self.window is None:
            return rng.random((images, self.points, 2)) * (width, height)
        around = cells_of(self.window, self.window) + 0.5
        if self.window == height:  # a warp: each pixel moves a little
            return around + rng.normal(0, 2, (images, self.points, 2))
        return around - self.window / 2 + rng.random((images, 1, 2)) * (width, height)

    def inputs(self, rng: np.random.Generator) -> Arrays:
        images, *_, channels = self.shape
        return {
            "features": rng.random(self.shape, np.float32),
            "points": np.float32(self.places(rng)),
            "cotangent": rng.random((images, self.points, channels), np.float32) / channels,
        }

    def grid(self, inputs: Arrays) -> np.ndarray:
        """The points as `GridSample` takes them."""
        return np.float32(2 * inputs["points"][:, None] / self.shape[2:0:-1] - 1)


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
