"""Draws the tutorial's pictures from its own code. Run it from the root of the clone."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

DOCS = Path(__file__).parent


def draw_steps(image: np.ndarray, panels: dict[str, np.ndarray]) -> None:
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    for axes, (title, boxes) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(image[..., 0], cmap="gray", extent=(0, image.shape[1], image.shape[0], 0))
        for x1, y1, x2, y2 in boxes:
            axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor="gold"))
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(DOCS / "tutorial_steps.png", dpi=90)


def draw_crops(crops: np.ndarray, valid: np.ndarray) -> None:
    figure = Figure(figsize=(9, 1.7), layout="constrained")
    for axes, crop, is_real in zip(figure.subplots(2, 16).flat, crops, valid, strict=True):
        axes.imshow(crop[..., 0], cmap="gray", vmin=0, vmax=crops.max())
        axes.set_title(str(is_real), fontsize=9, color="green" if is_real else "firebrick")
        axes.set_axis_off()
    figure.savefig(DOCS / "tutorial_crops.png", dpi=90)


if __name__ == "__main__":
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL):
        exec(block, names)
    best, valid = names["anchors"][np.argsort(names["scores"])[-200:]], names["kept"].valid
    draw_steps(
        names["image"], {"image": [], "best anchors": best, "after NMS": names["boxes"][valid]}
    )
    draw_crops(names["crops"], valid)
