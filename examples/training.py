"""What the example detectors share: batches, the training loop, the options and the figure."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import nuclei
import numpy as np
import optax
from flax import nnx
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from matplotlib.figure import Figure
from tqdm import trange

CROP = 96
BATCH = 8
MOST_NUCLEI = 24


class Batch(NamedTuple):
    images: jax.Array  # [B, H, W, 1]
    truth: jax.Array  # [B, G, 4]
    real: jax.Array  # [B, G], false on padding
    masks: jax.Array  # [B, G, H, W, 1] booleans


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
        boxes = nuclei.boxes_around(crop_labels)
        if len(boxes) > MOST_NUCLEI:  # a label that is dropped would be trained as background
            raise ValueError(f"A crop has {len(boxes)} nuclei: raise MOST_NUCLEI.")
        images[i] = normalise(crop * rng.uniform(0.7, 1.4))
        truth[i, : len(boxes)], real[i, : len(boxes)] = boxes, True
        masks[i, : len(boxes), ..., 0] = nuclei.masks_of(crop_labels)
    return Batch(images, truth, real, masks)


def make_step(model: nnx.Module, steps: int) -> tuple[Callable[..., Any], Any]:
    """A jitted `step(state, batch, key) -> (state, loss)`, and the first state.

    The model must have a method `loss(batch, key)`.
    """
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


def train(model: nnx.Module, image: np.ndarray, labels: np.ndarray, steps: int, seed: int) -> None:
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


def parse_arguments(parser: argparse.ArgumentParser, steps: int, out: str) -> argparse.Namespace:
    """Adds the options that every detector has, and makes the folder for the figure."""
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(out), help="a folder for the figure")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    arguments.out.mkdir(parents=True, exist_ok=True)
    return arguments


def save_figure(
    folder: Path,
    image: np.ndarray,
    labels: np.ndarray,
    boxes: np.ndarray,
    masks: np.ndarray | None = None,
) -> None:
    """Draws the detections beside the truth."""
    figure = Figure(figsize=(6, 6.2), layout="constrained")
    axes = figure.subplots(1, 2)
    nuclei.draw(axes[0], image, boxes, "gold", "detections")
    nuclei.draw(axes[1], image, nuclei.boxes_around(labels), "springgreen", "truth")
    if masks is not None:
        nuclei.outline(axes[0], masks, "deepskyblue")
        nuclei.outline(axes[1], nuclei.masks_of(labels), "deepskyblue")
    figure.savefig(folder / "detections.png", dpi=100)
    print(f"saved {folder / 'detections.png'}")
