"""Fits rotated boxes to nuclei, crops them upright, and finds a template by moving a box."""

import argparse
from collections.abc import Callable

import jax
import jax.numpy as jnp
import nuclei
import numpy as np
import optax
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

import jax_roipool as ops

CROP = (16, 24)
TEMPLATE_BOX = np.float32([[70, 60, 130, 120]])
FIRST_GUESS = TEMPLATE_BOX + np.float32([-9, 11, -14, 4])


def descend(
    loss: Callable[[jax.Array], jax.Array], start: np.ndarray, steps: int = 300
) -> jax.Array:
    """Minimises `loss` from `start`, and returns the whole path, `[steps, ...]`."""
    optimiser = optax.adam(optax.cosine_decay_schedule(1.0, steps))

    def step(state: tuple[jax.Array, optax.OptState], _: None) -> tuple[tuple, jax.Array]:
        change, moments = optimiser.update(jax.grad(loss)(state[0]), state[1])
        return (state[0] + change, moments), state[0]

    return jax.lax.scan(step, (start, optimiser.init(start)), length=steps)[1]


def oriented_box(mask: np.ndarray) -> list[float]:
    """The box around the ellipse that has the mask's second moments."""
    points = np.argwhere(mask)[:, ::-1] + 0.5
    (short, long), axes = np.linalg.eigh(np.cov(points.T))
    degrees = np.degrees(np.arctan(-axes[1, 1] / axes[0, 1]))
    return [*points.mean(0), 4 * np.sqrt(long), 4 * np.sqrt(short), degrees]


def draw_turned(axes: Axes, boxes: jax.Array, colour: str) -> None:
    for corners in np.asarray(ops.rotated_box_corners(boxes)):
        axes.add_patch(Polygon(corners, fill=False, edgecolor=colour))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="gallery.png", help="where to save the figure")
    out = parser.parse_args().out
    image, labels = (array[:200, :200] for array in nuclei.load())

    # Fits upright boxes, long side first, to each nucleus's oriented box.
    whole = [mask for mask in nuclei.masks_of(labels) if mask.sum() == mask[1:-1, 1:-1].sum()]
    truth = np.float32([oriented_box(mask) for mask in whole])
    upright = np.float32([[x, y, 24, 14, 90 * np.round(angle / 90)] for x, y, _, _, angle in truth])
    fitted = descend(lambda boxes: (1 - ops.paired_rotated_box_iou(boxes, truth)).sum(), upright)[
        -1
    ]
    before, after = (ops.paired_rotated_box_iou(boxes, truth).mean() for boxes in (upright, fitted))
    print(f"mean rotated IoU: {before:.3f} -> {after:.3f}")
    crops = ops.rotated_roi_align(image, fitted[:12], CROP)[..., 0]

    def crop(box: jax.Array) -> jax.Array:
        return ops.roi_align(image, box, 8, sampling_ratio=8)

    path = descend(lambda box: jnp.mean((crop(box) - crop(TEMPLATE_BOX)) ** 2), FIRST_GUESS)[:, 0]
    before, after = ops.paired_box_iou(path[np.array([0, -1])], TEMPLATE_BOX)
    print(f"IoU with the template: {before:.3f} -> {after:.3f}")

    figure = Figure(figsize=(12, 4.3), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    nuclei.draw(left, image, [], "", "boxes fitted by the rotated IoU")
    draw_turned(left, upright, "steelblue")
    draw_turned(left, fitted, "gold")
    sheet = np.pad(crops, [(0, 0), (1, 1), (1, 1)]).reshape(4, 3, CROP[0] + 2, -1)
    nuclei.draw(
        middle, np.block([list(row) for row in sheet])[..., None], [], "", "their upright crops"
    )
    nuclei.draw(right, image, path[:24:3], "steelblue", "a box that finds a template")
    nuclei.draw(right, image, path[-1:], "gold", right.get_title())
    figure.savefig(out, dpi=90)
    print(f"saved {out}")


if __name__ == "__main__":
    main()
