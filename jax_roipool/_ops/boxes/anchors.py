"""The anchors and the points of a feature map."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core import arguments as check
from jax_roipool._core.staging import staged


def grid_anchors(
    feature_size: int | Sequence[int],
    stride: float | Sequence[float],
    *,
    sizes: float | Sequence[float],
    ratios: float | Sequence[float] = (0.5, 1, 2),
    offset: float = 0.0,
    rounded: bool = True,
    order: Literal["ratios", "sizes"] = "ratios",
) -> jax.Array:
    """The anchors of one feature map, as torchvision's `AnchorGenerator` makes them.

    For detectron2's, pass `rounded=False, order="sizes"`.

    Args:
      feature_size: the map's `(H, W)`, which may be symbolic.
      stride: image pixels per cell, one number or `(y, x)`. torchvision takes `image // grid`.
      sizes: the square roots of the anchors' areas.
      ratios: the anchors' heights over their widths.
      offset: where in a cell the anchors are centred, in strides.
      rounded: whether half of each side is rounded to a whole pixel.
      order: whether the ratios or the sizes vary slowest along `A`.

    Returns:
      `[H, W, A, 4]` float32, with `A = len(ratios) * len(sizes)`.

    Raises:
      ValueError: if a size, a stride or a ratio is not positive, a side rounds to 0, or `order`
        is unknown.

    Examples:
      >>> grid_anchors((1, 2), 16, sizes=[32], ratios=[1])[0, :, 0].tolist()
      [[-16.0, -16.0, 16.0, 16.0], [0.0, -16.0, 32.0, 16.0]]
    """
    reach = _reach(
        check.several("sizes", sizes, check.positive),
        check.several("ratios", ratios, check.positive),
        check.choice("order", order, ("ratios", "sizes")),
    )
    if check.flag("rounded", rounded):
        reach = np.round(reach)
        if not reach.all():
            raise ValueError(
                f"sizes {sizes} and ratios {ratios} leave some anchors a side of 0, as half of "
                "each side is rounded to a whole pixel. Give sizes in pixels, or pass "
                "rounded=False."
            )
    return _anchors(
        **_checked_grid(feature_size, stride, offset),
        reach=tuple(reach.ravel().tolist()),
    )


def _reach(sizes: Sequence[float], ratios: Sequence[float], order: str) -> np.ndarray[Any, Any]:
    """The anchors around the origin, as two axes of boxes."""
    tallness, lengths = np.sqrt(np.array(ratios, np.float32)), np.array(sizes, np.float32)
    w, h = np.outer(1 / tallness, lengths), np.outer(tallness, lengths)
    reach = np.stack([-w, -h, w, h], axis=-1) / 2
    return reach if order == "ratios" else reach.swapaxes(0, 1)


@staged
def _anchors(
    *, cells: tuple[Any, Any], stride: tuple[float, float], offset: float, reach: tuple[float, ...]
) -> jax.Array:
    centres = _points(cells=cells, stride=stride, offset=offset)
    return jnp.tile(centres, 2)[:, :, None] + np.array(reach, np.float32).reshape(-1, 4)


def grid_points(
    feature_size: int | Sequence[int], stride: float | Sequence[float], *, offset: float = 0.5
) -> jax.Array:
    """Where each cell of a feature map is in the image: `(column + offset, row + offset) * stride`.

    Args:
      feature_size: the map's `(H, W)`, which may be symbolic.
      stride: image pixels per cell, one number or `(y, x)`.
      offset: where in its cell a point is, in strides.

    Returns:
      `[H, W, 2]` float32, as `(x, y)`.

    Raises:
      ValueError: if a size or a stride is not positive.

    Examples:
      >>> grid_points((1, 2), 8).tolist()
      [[[4.0, 4.0], [12.0, 4.0]]]
    """
    return _points(**_checked_grid(feature_size, stride, offset))


def _checked_grid(feature_size: Any, stride: Any, offset: Any) -> dict[str, Any]:
    return {
        "cells": check.pair("feature_size", feature_size, check.length),
        "stride": check.pair("stride", stride, check.positive),
        "offset": check.number("offset", offset),
    }


@staged
def _points(*, cells: tuple[Any, Any], stride: tuple[float, float], offset: float) -> jax.Array:
    y, x = ((jnp.arange(cells[i], dtype=jnp.float32) + offset) * stride[i] for i in (0, 1))
    return jnp.stack(jnp.broadcast_arrays(x, y[:, None]), axis=-1)
