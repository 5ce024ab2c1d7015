"""The kinds of argument that the entries are made of."""

import math
from typing import Any

import numpy as np

from jax_roipool._catalogue.entry import Array, Sizes


def _corners(uniform: Any, side: Any, longest: Any) -> Any:
    low = uniform[..., :2] * (side - longest)
    return np.concatenate([low, low + 1 + uniform[..., 2:4] * (longest - 1)], -1)


def _on_the_map(uniform: Any, sizes: Sizes) -> Any:
    """The boxes from index 20 on form a crowd, so that a GPU splits their tile of the gradient."""
    is_crowd = np.arange(uniform.shape[-2])[:, None] >= 20
    return _corners(
        uniform, np.where(is_crowd, 7, sizes["H"]), np.where(is_crowd, 4, sizes["H"] / 2)
    )


def _in_a_scene(uniform: Any, sizes: Sizes) -> Any:
    """The scene grows with the candidates, so that each meets a few others."""
    return _corners(uniform, 10 + 4 * math.sqrt(sizes["N"]), 20)


def turned(boxes: Array) -> Array:
    def fill(uniform: Any, sizes: Sizes) -> Any:
        low, high = np.split(boxes.fill(uniform, sizes), 2, -1)
        return np.concatenate([(low + high) / 2, high - low, 360 * uniform[..., 4:]], -1)

    return Array(boxes.axes.removesuffix("4") + "5", fill)


def between(axes: str, low: float, high: float, dtype: Any = np.float32) -> Array:
    return Array(axes, lambda uniform, _: low + (high - low) * uniform, dtype)


def mask(axes: str, share: float = 0.8) -> Array:
    return Array(axes, lambda uniform, _: uniform < share, bool)


def boxes(axes: str) -> Array:
    return Array(f"{axes} 4", _in_a_scene)


def points(axes: str) -> Array:
    return Array(f"{axes} 2", lambda uniform, sizes: uniform * (10 + 4 * math.sqrt(sizes["N"])))


def tiles(axes: str) -> Array:
    """The tiles overlap much, and cut the boxes at the far edges of a scene."""
    far_corner = np.array([0, 0, 4, 4])
    return Array(
        f"{axes} 4", lambda uniform, sizes: 6 * uniform + far_corner * math.sqrt(sizes["N"])
    )


def labels(axes: str) -> Array:
    return Array(axes, lambda uniform, sizes: uniform * sizes["K"], np.int32)


MAP = Array("B H W C")
REGIONS = Array("B R 4", _on_the_map)
BOXES, TRUTH, SCORES = boxes("B N"), boxes("B G"), Array("B N")
OVERLAP, LOW_SCORE = between("", 0.2, 0.3), between("", 0.05, 0.1)
