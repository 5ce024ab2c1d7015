"""Trains a two-stage detector on the left half of a micrograph, and scores it on the right half."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import nuclei
import numpy as np
import optax
from detector import Batch, Detector
from evaluation import average_precision
from flax import nnx
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from matplotlib.figure import Figure
from tqdm import trange

CROP = 96
BATCH = 8
MOST_NUCLEI = 24


def normalise(image: np.ndarray) -> np.ndarray:
    return (np.sqrt(image) - 0.4) / 0.15


def random_batch(
    rng: np.random.Generator, image: np.ndarray, labels: np.ndarray, size: int
) -> Batch:
    """Crops, turned, mirrored and dimmed at random, with their boxes padded to one count."""
    images = np.zeros((size, CROP, CROP, 1), np.float32)
    truth, real = np.zeros((size, MOST_NUCLEI, 4), np.float32), np.zeros((size, MOST_NUCLEI), bool)
    masks = np.zeros((size, MOST_NUCLEI, CROP, CROP, 1), bool)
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
        masks[i, : len(boxes), ..., 0] = nuclei.masks_of(crop_labels)[:MOST_NUCLEI]
    return Batch(images, truth, real, masks)


def make_step(model: Detector, steps: int) -> tuple[Callable[..., Any], Any]:
    """A jitted `step(state, batch, key) -> (state, loss)`, and the first state."""
    schedule = optax.warmup_cosine_decay_schedule(0, 3e-3, steps // 20, steps)
    optimiser = optax.chain(optax.clip_by_global_norm(5), optax.adamw(schedule))
    graph, parameters = nnx.split(model)

    @jax.jit
    def step(state: Any, batch: Batch, key: jax.Array) -> tuple[Any, jax.Array]:
        parameters, moments = state
        loss, gradients = jax.value_and_grad(lambda p: nnx.merge(graph, p).loss(batch, key))(
            parameters
        )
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
    keys = jax.random.split(jax.random.key(seed), steps)
    for index in (progress := trange(steps, desc=f"training on {devices} device(s)")):
        batch = random_batch(rng, image, labels, -(-BATCH // devices) * devices)
        state, loss = step(state, jax.device_put(batch, split), keys[index])
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
    nnx.update(model, jax.device_get(state[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pooler", choices=["pool", "align"], default="align")
    parser.add_argument("--masks", action="store_true", help="also train a mask head")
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
    model = Detector(arguments.pooler, None, nnx.Rngs(arguments.seed), arguments.masks)
    train(model, left, left_labels, arguments.steps, arguments.seed)

    results = nnx.jit(Detector.detect)(model, normalise(right)[None])
    valid = np.asarray(results[0].valid[0])
    found, masks = jax.tree.map(lambda array: np.asarray(array[0])[valid], results)
    truth, true_masks = nuclei.boxes_around(right_labels), nuclei.masks_of(right_labels)
    figure = Figure(figsize=(6, 6.2), layout="constrained")
    axes = figure.subplots(1, 2)
    nuclei.draw(axes[0], right, found.boxes[found.scores > 0.5], "gold", "detections")
    nuclei.draw(axes[1], right, truth, "springgreen", "truth")
    if arguments.masks:
        nuclei.outline(axes[0], masks[found.scores > 0.5], "deepskyblue")
        nuclei.outline(axes[1], true_masks, "deepskyblue")
    figure.savefig(arguments.out / "detections.png", dpi=100)
    print(f"saved {arguments.out / 'detections.png'}")
    print(f"AP@0.5: {average_precision(found.boxes, found.scores, truth, 'bbox'):.3f}")
    if arguments.masks:
        print(f"mask AP@0.5: {average_precision(masks, found.scores, true_masks, 'segm'):.3f}")


if __name__ == "__main__":
    main()
