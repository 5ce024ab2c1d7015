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
        arrays = {"boxes": np.column_stack([image, corners]).astype(np.float32)}
        for level in range(self.levels):
            shape = (self.images, self.channels, self.height >> level, self.width >> level)
            arrays[f"features{level}"] = rng.random(shape, np.float32)
        shape = (self.boxes, self.channels, self.output, self.output)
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

    def inputs(self, rng: np.random.Generator) -> Arrays:
        objects = place_boxes(rng, self.objects, (32, 400), np.array([1216, 800]))
        boxes = objects[rng.integers(self.objects, size=(self.images, self.boxes))]
        boxes += rng.normal(0, 0.1 * np.tile(boxes[..., 2:] - boxes[..., :2], 2))
        scores = distinct_scores(rng, boxes.shape[:2])
        return {"boxes": boxes.astype(np.float32), "scores": scores}

    def times(self, copies: int) -> "Detections":
        return dataclasses.replace(self, images=self.images * copies)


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

    def times(self, copies: int) -> "ProposalMaps":
        return dataclasses.replace(self, images=self.images * copies)


@dataclasses.dataclass(frozen=True)
class Scores:
    """Position-sensitive class scores from two heads, channels first."""

    rows: int = 2000
    classes: int = 21

    def inputs(self, rng: np.random.Generator) -> Arrays:
        shapes = [(self.rows, 9 * self.classes, 7, 7), (self.rows, 4 * self.classes, 3, 3)]
        return {f"scores{i}": rng.random(shape, np.float32) for i, shape in enumerate(shapes)}

    def times(self, copies: int) -> "Scores":
        return dataclasses.replace(self, rows=self.rows * copies)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    operator: str
    workload: Any
    train: bool
    # Times faster than the fastest peer on a CPU, in NHWC and NCHW.
    targets: tuple[float | None, float | None]

    def inputs(self) -> Arrays:
        return self.workload.inputs(np.random.default_rng(0))


SEED = Regions(4, 16, 256, 256, stride=1, boxes=500, sides=None, output=5)
VGG = Regions(1, 512, 38, 50, stride=16, boxes=300, sides=(32, 600), output=7)
DENSE = Regions(1, 512, 75, 100, stride=8, boxes=2000, sides=(32, 600), output=7)
BOX = Regions(2, 256, 200, 304, stride=4, boxes=1024, sides=(16, 112), output=7)
MASK = Regions(2, 256, 100, 152, stride=8, boxes=256, sides=(112, 224), output=14)
PYRAMID = Regions(2, 256, 200, 336, stride=4, boxes=1024, sides=(16, 800), output=7, levels=4)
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
]
