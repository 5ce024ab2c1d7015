"""Trains a two-stage detector on the left half of a micrograph, and scores it on the right half."""

import argparse
import contextlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import nuclei
import numpy as np
import optax
from detector import Detector
from flax import nnx
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from matplotlib.figure import Figure
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tqdm import trange

CROP = 96
BATCH = 8
MOST_NUCLEI = 24

Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


def normalise(image: np.ndarray) -> np.ndarray:
    return (np.sqrt(image) - 0.4) / 0.15


def random_batch(
    rng: np.random.Generator, image: np.ndarray, labels: np.ndarray, size: int
) -> Batch:
    """Crops, turned, mirrored and dimmed at random, with their boxes padded to one count."""
    images = np.zeros((size, CROP, CROP, 1), np.float32)
    truth, real = np.zeros((size, MOST_NUCLEI, 4), np.float32), np.zeros((size, MOST_NUCLEI), bool)
    for i in range(size):
        top, left = rng.integers(np.array(labels.shape) - CROP + 1)
        turns, mirror = rng.integers(4), rng.choice([1, -1])
        crop, crop_labels = (
            np.rot90(array[top : top + CROP, left : left + CROP], turns)[::mirror]
            for array in (image, labels)
        )
        boxes = nuclei.boxes_around(crop_labels)[:MOST_NUCLEI]
        images[i] = normalise(crop * rng.uniform(0.7, 1.4))
        truth[i, : len(boxes)], real[i, : len(boxes)] = boxes, True
    return images, truth, real


def make_step(model: Detector, steps: int) -> tuple[Callable[..., Any], Any]:
    """A jitted `step(state, batch) -> (state, loss)`, and the first state."""
    schedule = optax.warmup_cosine_decay_schedule(0, 3e-3, steps // 20, steps)
    optimiser = optax.chain(optax.clip_by_global_norm(5), optax.adamw(schedule))
    graph, parameters = nnx.split(model)

    @jax.jit
    def step(state: Any, batch: Batch) -> tuple[Any, jax.Array]:
        parameters, moments = state
        loss, gradients = jax.value_and_grad(lambda p: nnx.merge(graph, p).loss(*batch))(parameters)
        updates, moments = optimiser.update(gradients, moments, parameters)
        return (optax.apply_updates(parameters, updates), moments), loss

    return step, (parameters, optimiser.init(parameters))


def train(model: Detector, image: np.ndarray, labels: np.ndarray, steps: int, seed: int) -> None:
    # Data parallelism is only this: the batch is split over the devices, and the state is not.
    devices = jax.device_count()
    mesh = jax.make_mesh((devices,), ("data",), (AxisType.Auto,))
    split, whole = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())
    step, state = make_step(model, steps)
    state = jax.device_put(state, whole)
    rng = np.random.default_rng(seed)
    for _ in (progress := trange(steps, desc=f"training on {devices} device(s)")):
        batch = random_batch(rng, image, labels, -(-BATCH // devices) * devices)
        state, loss = step(state, jax.device_put(batch, split))
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
    nnx.update(model, jax.device_get(state[0]))


def average_precision(boxes: np.ndarray, scores: np.ndarray, truth: np.ndarray) -> float:
    """At an IoU of 0.5, by the COCO evaluator."""

    def dataset(boxes: np.ndarray, scores: np.ndarray) -> COCO:
        common = {"image_id": 1, "category_id": 1, "iscrowd": 0}
        annotations = [
            {
                "id": i + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                "score": score,
                **common,
            }
            for i, ((x1, y1, x2, y2), score) in enumerate(zip(boxes.tolist(), scores, strict=True))
        ]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": 1}],
            "categories": [{"id": 1}],
            "annotations": annotations,
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(dataset(truth, np.ones(len(truth))), dataset(boxes, scores), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pooler", choices=["pool", "align"], default="align")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--out", type=Path, default=Path("detector"), help="a folder for the figure"
    )
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    arguments.out.mkdir(parents=True, exist_ok=True)

    (left, right), (left_labels, right_labels) = (np.split(x, 2, axis=1) for x in nuclei.load())
    model = Detector(arguments.pooler, None, nnx.Rngs(arguments.seed))
    train(model, left, left_labels, arguments.steps, arguments.seed)

    found = nnx.jit(Detector.detect)(model, normalise(right)[None])
    boxes, scores, valid = (np.asarray(array[0]) for array in found)
    truth = nuclei.boxes_around(right_labels)
    figure = Figure(figsize=(6, 6.2), layout="constrained")
    axes = figure.subplots(1, 2)
    nuclei.draw(axes[0], right, boxes[valid & (scores > 0.5)], "gold", "detections")
    nuclei.draw(axes[1], right, truth, "springgreen", "truth")
    figure.savefig(arguments.out / "detections.png", dpi=100)
    print(f"saved {arguments.out / 'detections.png'}")
    print(f"AP@0.5: {average_precision(boxes[valid], scores[valid], truth):.3f}")


if __name__ == "__main__":
    main()
