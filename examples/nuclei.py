"""Loads the micrograph in `data/`, whose README credits the people who made and labelled it."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image

DATA = Path(__file__).with_name("data")


def load() -> tuple[np.ndarray, np.ndarray]:
    """The image, `[512, 512, 1]` in [0, 1], and the label of each pixel's nucleus, or 0."""
    image = np.asarray(Image.open(DATA / "nuclei.png"), np.float32)
    return image[..., None] / image.max(), np.asarray(Image.open(DATA / "nuclei_labels.png"))


def masks_of(labels: np.ndarray) -> np.ndarray:
    """`[G, H, W]` booleans, one mask for each nucleus."""
    return labels == np.unique(labels[labels > 0])[:, None, None]


def boxes_around(labels: np.ndarray) -> np.ndarray:
    """`(x1, y1, x2, y2)` along the outer edges of each nucleus's pixels."""
    pixels = map(np.nonzero, masks_of(labels))
    corners = [(x.min(), y.min(), x.max() + 1, y.max() + 1) for y, x in pixels]
    return np.array(corners, np.float32).reshape(-1, 4)


def draw(axes: Axes, image: np.ndarray, boxes: np.ndarray, colour: str, title: str) -> None:
    height, width = image.shape[:2]
    axes.imshow(image[..., 0], cmap="gray", extent=(0, width, height, 0))
    for x1, y1, x2, y2 in boxes:
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour))
    axes.set_title(title)
    axes.set_axis_off()


def outline(axes: Axes, masks: np.ndarray, colour: str) -> None:
    x, y = (np.arange(length) + 0.5 for length in masks.shape[:0:-1])
    for mask in masks[masks.any((1, 2))]:
        axes.contour(x, y, mask, [0.5], colors=colour, linewidths=1)
