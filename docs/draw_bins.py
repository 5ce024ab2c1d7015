"""Draws bins.png. The shading comes from the operators, so it shows what they really read."""

import functools
import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from jax_roipool import roi_align, roi_pool

SIDE = 8
BOX = X1, Y1, X2, Y2 = 1.2, 1.3, 5.4, 5.2
COLOURS = np.array([[0.1, 0.45, 0.8], [0.95, 0.5, 0.1], [0.2, 0.65, 0.3], [0.75, 0.2, 0.6]])


def pooled_cells(inclusive: bool) -> np.ndarray:
    """`[4, SIDE, SIDE]`: with one channel lit for each cell, a bin's result lists its cells."""
    lit = jnp.eye(SIDE * SIDE).reshape(SIDE, SIDE, -1)
    return np.reshape(roi_pool(lit, [BOX], 2, inclusive=inclusive), (4, SIDE, SIDE))


def aligned_weights(aligned: bool) -> np.ndarray:
    align = functools.partial(
        roi_align, boxes=[BOX], output_size=2, sampling_ratio=2, aligned=aligned
    )
    weights = np.reshape(jax.jacobian(align)(jnp.zeros((SIDE, SIDE, 1))), (4, SIDE, SIDE))
    return weights / weights.max()


def main() -> None:
    panels = {
        "roi_pool, inclusive=True": (pooled_cells(True), None),
        "roi_pool, inclusive=False": (pooled_cells(False), None),
        "roi_align, aligned=True": (aligned_weights(True), 0),
        "roi_align, aligned=False": (aligned_weights(False), 0.5),
    }
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    for axes, (title, (weights, shift)) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        total = weights.sum(0)[..., None]
        colour = np.tensordot(weights, COLOURS, (0, 0)) / np.maximum(total, 1e-9)
        axes.imshow(1 - 0.7 * np.minimum(total, 1) * (1 - colour), extent=(0, SIDE, SIDE, 0))
        axes.add_patch(Rectangle((X1, Y1), X2 - X1, Y2 - Y1, fill=False, linewidth=2))
        if shift is not None:
            for i, j in itertools.product((np.arange(4) + 0.5) / 4, repeat=2):
                axes.plot(X1 + i * (X2 - X1) + shift, Y1 + j * (Y2 - Y1) + shift, "k.")
        axes.set(title=title, xticks=range(SIDE + 1), yticks=range(SIDE + 1))
        axes.grid(color="0.75")
    figure.savefig(Path(__file__).with_name("bins.png"), dpi=90)


if __name__ == "__main__":
    main()
