"""Pools nuclei from a micrograph, takes a gradient, and draws both."""

import argparse

import jax
import nuclei
import numpy as np
from matplotlib.figure import Figure

from jax_roipool import build_info, roi_pool

BINS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="quickstart.png", help="where to save the figure")
    out = parser.parse_args().out

    image, labels = (array[:160, :160] for array in nuclei.load())
    # roi_pool counts the pixel at (x2, y2) as inside the box, unless inclusive=False.
    boxes = nuclei.boxes_around(labels)

    @jax.jit
    def pool(image: jax.Array) -> jax.Array:
        return roi_pool(image, boxes, BINS, inclusive=False)

    pooled = pool(image)
    gradient = jax.grad(lambda image: pool(image).sum())(image)

    print(build_info())
    print(f"image {image.shape} and boxes {boxes.shape} -> pooled {pooled.shape}")
    print(f"the gradient lands on {np.count_nonzero(gradient)} pixels")
    draw(image, boxes, np.asarray(pooled), np.asarray(gradient)).savefig(out, dpi=100)
    print(f"saved {out}")


def draw(image: np.ndarray, boxes: np.ndarray, pooled: np.ndarray, gradient: np.ndarray) -> Figure:
    figure = Figure(figsize=(12, 4.3), layout="constrained")
    left, middle, right = figure.subplots(1, 3, sharex=True, sharey=True)
    nuclei.draw(left, image, boxes, "gold", "boxes")
    nuclei.draw(middle, np.zeros_like(image), boxes, "gold", f"{BINS}x{BINS} pooled cells")
    for (x1, y1, x2, y2), cells in zip(boxes, pooled[..., 0], strict=True):
        middle.imshow(cells, cmap="gray", vmin=0, vmax=image.max(), extent=(x1, x2, y2, y1))
    nuclei.draw(right, image, boxes, "gold", "where the gradient lands")
    y, x = np.nonzero(gradient[..., 0])
    right.scatter(x + 0.5, y + 0.5, s=4, color="red")
    right.set(xlim=(0, image.shape[1]), ylim=(image.shape[0], 0))
    return figure


if __name__ == "__main__":
    main()
