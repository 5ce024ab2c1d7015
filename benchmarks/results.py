"""The workloads that come after a detector: its results, to be scored or merged."""

import dataclasses

import numpy as np

from benchmarks.workloads import (
    Arrays,
    Detections,
    cells_of,
    distinct_scores,
    few_valid,
    jittered,
    place_boxes,
)


@dataclasses.dataclass(frozen=True)
class Validation:
    """As COCO's: 3 in 10 detections lie near a truth, and one truth in twenty is a crowd."""

    images: int = 5000
    batch: int = 32
    detections: int = 100
    truths: int = 100
    classes: int = 80

    def inputs(self, rng: np.random.Generator) -> Arrays:
        def scattered(count: int) -> tuple[np.ndarray, np.ndarray]:
            boxes = place_boxes(rng, self.images * count, (10, 400), np.array([640, 480]))
            labels = rng.integers(self.classes, size=(self.images, count), dtype=np.int32)
            return boxes.reshape(self.images, count, 4), labels

        (truth, truth_classes), (boxes, classes) = map(scattered, (self.truths, self.detections))
        valid = few_valid(rng, self.images, self.truths)
        seen = (
            np.arange(self.images)[:, None],
            rng.integers(0, valid.sum(1)[:, None], classes.shape),
        )
        is_near = rng.random(classes.shape) < 0.3
        return {
            "found": np.float32(np.where(is_near[..., None], jittered(rng, truth[seen]), boxes)),
            "scores": distinct_scores(rng, classes.shape),
            "classes": np.where(is_near, truth_classes[seen], classes),
            "truth": np.float32(truth),
            "truth_classes": truth_classes,
            "truth_valid": valid,
            "truth_crowd": rng.random(valid.shape) < 0.05,
        }

    def batches(self, inputs: Arrays) -> list[Arrays]:
        starts = range(0, self.images, self.batch)
        return [{name: x[i : i + self.batch] for name, x in inputs.items()} for i in starts]


@dataclasses.dataclass(frozen=True)
class Ellipses:
    """Two sets of masks of one image."""

    count: int = 100
    size: tuple[int, int] = (480, 640)

    def inputs(self, rng: np.random.Generator) -> Arrays:
        boxes = place_boxes(rng, 2 * self.count, (32, 400), np.array(self.size[::-1]))
        x1, y1, x2, y2 = np.float32(boxes.T[..., None, None])
        y, x = np.ogrid[: self.size[0], : self.size[1]]
        masks = ((2 * x - x1 - x2) / (x2 - x1)) ** 2 < 1 - ((2 * y - y1 - y2) / (y2 - y1)) ** 2
        return {"a": masks[: self.count], "b": masks[self.count :]}


@dataclasses.dataclass(frozen=True)
class Pieces(Detections):
    """Boxes all over a large square image, of which all that remain are wanted."""

    side: int = 4000

    def inputs(self, rng: np.random.Generator) -> Arrays:
        boxes = place_boxes(rng, self.boxes, (10, 80), np.array([self.side] * 2))[None]
        return {"boxes": np.float32(boxes), "scores": distinct_scores(rng, boxes.shape[:2])}


@dataclasses.dataclass(frozen=True)
class Tiles:
    """A square grid of tiles of 500 pixels, which overlap by 100. Each finds 70 boxes."""

    across: int = 10
    has_whole_image: bool = False  # as one more tile, whose boxes are large

    def inputs(self, rng: np.random.Generator) -> Arrays:
        corners = 400 * cells_of(self.across, self.across)
        tiles = np.concatenate([corners, corners + 500], 1)
        boxes = place_boxes(rng, 70 * len(tiles), (10, 80), np.array([500] * 2)).reshape(-1, 70, 4)
        if self.has_whole_image:
            tiles[0], side = [0, 0, *tiles[-1, 2:]], tiles[-1, 2]
            boxes[0] = place_boxes(rng, 70, (200, side), np.array([side] * 2))
        scores = distinct_scores(rng, boxes.shape[:2])
        classes = np.zeros(scores.shape, np.int32)
        return {"boxes": np.float32(boxes), "scores": scores, "classes": classes, "tiles": tiles}
