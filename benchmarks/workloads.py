"""What is timed. Needs only NumPy, as every library's process imports it."""

import dataclasses
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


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
        else:
            image = np.arange(self.boxes) * self.images // self.boxes
            sides = np.minimum(np.exp(rng.uniform(*np.log(self.sides), (self.boxes, 2))), size)
            low = rng.uniform(0, size - sides)
            high = low + sides
        arrays = {"boxes": np.column_stack([image, low, high]).astype(np.float32)}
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

CASES = [
    Case("pool seed forward", "pool", SEED, False, (3, 2)),
    Case("pool vgg forward", "pool", VGG, False, (4, 2)),
    Case("pool dense forward", "pool", DENSE, False, (4, 2)),
    Case("pool seed train", "pool", SEED, True, (10, 6)),
    Case("pool vgg train", "pool", VGG, True, (10, 6)),
    Case("pool dense train", "pool", DENSE, True, (10, 6)),
]
