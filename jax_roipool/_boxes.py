"""Box arithmetic and anchors, equal to torchvision's."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool import _arguments as check
from jax_roipool._arguments import ArrayInput, Shape

_MAX_LOG_SCALE = math.log(1000 / 16)


def sides(boxes: jax.Array) -> jax.Array:
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: jax.Array, inclusive: bool = False) -> jax.Array:
    width, height = jnp.unstack(sides(boxes) + int(inclusive), axis=-1)
    return width * height


def intersection(a: jax.Array, b: jax.Array, inclusive: bool = False) -> jax.Array:
    def along(axis: int) -> jax.Array:
        low = jnp.maximum(a[..., axis], b[..., axis])
        return jnp.maximum(
            jnp.minimum(a[..., axis + 2], b[..., axis + 2]) - low + int(inclusive), 0
        )

    return along(0) * along(1)


def _centres(boxes: jax.Array) -> jax.Array:
    return boxes[..., :2] + 0.5 * sides(boxes)


def _unless_zero(values: jax.Array, substitute: Any = 1) -> jax.Array:
    return jnp.where(values == 0, substitute, values)


def _check_broadcast(names: str, first: Shape, second: Shape) -> None:
    try:
        jnp.broadcast_shapes(first, second)
    except ValueError:
        raise ValueError(
            f"The leading axes of {names} must broadcast together, but are {first} and {second}."
        ) from None


def _weights(weights: Any, like: jax.Array) -> np.ndarray[Any, Any]:
    values = check.several("weights", weights, check.positive)
    if len(values) != 4:
        raise ValueError(f"weights must be four numbers, for (x, y, w, h), but got {weights!r}.")
    return np.array(values, like.dtype).reshape(*[1] * (like.ndim - 1), 4)


def box_iou(a: ArrayInput, b: ArrayInput) -> jax.Array:
    """The intersection over union of every pair of boxes; 0 for two boxes without area.

    Args:
      a: `[*B, M, 4]` as `(x1, y1, x2, y2)`.
      b: `[*B, N, 4]`. The leading axes broadcast.

    Returns:
      `[*B, M, N]`.

    Example:
      >>> box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1], [5, 5, 6, 6]]).tolist()
      [[0.5, 0.0]]
    """
    a, b = check.box_array("a", a, "M"), check.box_array("b", b, "N")
    _check_broadcast("a and b", a.shape[:-2], b.shape[:-2])
    a, b = a[..., :, None, :], b[..., None, :, :]
    shared = intersection(a, b)
    return shared / _unless_zero(area(a) + area(b) - shared)


def clip_boxes(boxes: ArrayInput, image_size: ArrayInput) -> jax.Array:
    """Clips x to `[0, width]` and y to `[0, height]`.

    Args:
      boxes: `[*B, ..., 4]` as `(x1, y1, x2, y2)`.
      image_size: `(height, width)`, or `[*B, 2]` for a size per image. It may be traced.

    Returns:
      The shape of `boxes`.

    Example:
      >>> clip_boxes([[-3, 2, 50, 50]], (20, 30)).tolist()
      [[0.0, 2.0, 30.0, 20.0]]
    """
    boxes, size = check.box_array("boxes", boxes, ""), check.real_array("image_size", image_size)
    batch = boxes.shape[:-1][: max(size.ndim - 1, 0)]
    check.check_shape("image_size", size, (*batch, 2), "height and width, or those of each image")
    limits = jnp.concatenate([size[..., ::-1]] * 2, axis=-1).astype(boxes.dtype)
    limits = jnp.expand_dims(limits, tuple(range(size.ndim - 1, boxes.ndim - 1)))
    # Unlike jnp.clip, this leaves a corner on the border its whole gradient.
    return jnp.where(boxes < 0, 0, jnp.where(boxes > limits, limits, boxes))


def encode_boxes(
    boxes: ArrayInput, anchors: ArrayInput, *, weights: Sequence[float] = (1, 1, 1, 1)
) -> jax.Array:
    """The deltas `(dx, dy, dw, dh)` that `decode_boxes` turns into these boxes.

    Padding stays finite: an anchor's side of zero counts as 1, and a box's as the anchor's.

    Args:
      boxes: `[..., 4]` as `(x1, y1, x2, y2)`.
      anchors: `[..., 4]`, broadcast against `boxes`.
      weights: factors for the four deltas.

    Returns:
      `[..., 4]`.

    Example:
      >>> encode_boxes([5, 0, 15, 10], [0, 0, 10, 10]).tolist()
      [0.5, 0.0, 0.0, 0.0]
    """
    boxes, anchors = check.box_array("boxes", boxes, ""), check.box_array("anchors", anchors, "")
    _check_broadcast("boxes and anchors", boxes.shape[:-1], anchors.shape[:-1])
    unit = _unless_zero(sides(anchors))
    shift = (_centres(boxes) - _centres(anchors)) / unit
    deltas = jnp.concatenate([shift, jnp.log(_unless_zero(sides(boxes), unit) / unit)], axis=-1)
    return deltas * _weights(weights, deltas)


def decode_boxes(
    deltas: ArrayInput,
    anchors: ArrayInput,
    *,
    weights: Sequence[float] = (1, 1, 1, 1),
    max_log_scale: float = _MAX_LOG_SCALE,
) -> jax.Array:
    """Moves each anchor's centre by `(dx, dy)` of its size, and scales it by `exp((dw, dh))`.

    Args:
      deltas: `[..., 4]` as `(dx, dy, dw, dh)`.
      anchors: `[..., 4]` as `(x1, y1, x2, y2)`, broadcast against `deltas`.
      weights: the factors that `encode_boxes` was given.
      max_log_scale: the most that `dw` and `dh` count for; `log(1000 / 16)` by default.

    Returns:
      `[..., 4]` boxes.

    Example:
      >>> decode_boxes([0.5, 0, 0, 0], [0, 0, 10, 10]).tolist()
      [5.0, 0.0, 15.0, 10.0]
    """
    deltas, anchors = check.box_array("deltas", deltas, ""), check.box_array("anchors", anchors, "")
    _check_broadcast("deltas and anchors", deltas.shape[:-1], anchors.shape[:-1])
    deltas = deltas / _weights(weights, deltas)
    log_scale = jnp.minimum(deltas[..., 2:], check.number("max_log_scale", max_log_scale))
    centres = deltas[..., :2] * sides(anchors) + _centres(anchors)
    reach = 0.5 * jnp.exp(log_scale) * sides(anchors)
    return jnp.concatenate([centres - reach, centres + reach], axis=-1)


def grid_anchors(
    feature_size: int | Sequence[int],
    stride: float | Sequence[float],
    *,
    sizes: float | Sequence[float],
    ratios: float | Sequence[float] = (0.5, 1, 2),
    offset: float = 0.0,
) -> jax.Array:
    """The anchors of one feature map, as torchvision's `AnchorGenerator` makes them.

    Args:
      feature_size: the map's `(H, W)`.
      stride: image pixels per cell, one number or `(y, x)`. torchvision takes `image // grid`.
      sizes: the square roots of the anchors' areas.
      ratios: the anchors' heights over their widths.
      offset: where in a cell the anchors are centred, in strides.

    Returns:
      `[H, W, A, 4]` float32, with `A = len(ratios) * len(sizes)`, ratio-major.

    Example:
      >>> grid_anchors((1, 2), 16, sizes=[32], ratios=[1])[0, :, 0].tolist()
      [[-16.0, -16.0, 16.0, 16.0], [0.0, -16.0, 32.0, 16.0]]
    """
    height, width = check.pair("feature_size", feature_size, check.integer)
    stride_y, stride_x = check.pair("stride", stride, check.positive)
    offset = check.number("offset", offset)
    tallness = np.sqrt(np.array(check.several("ratios", ratios, check.positive), np.float32))
    lengths = np.array(check.several("sizes", sizes, check.positive), np.float32)
    w, h = np.outer(1 / tallness, lengths).ravel(), np.outer(tallness, lengths).ravel()
    around_origin = np.round(np.stack([-w, -h, w, h], axis=-1) / 2)
    y = (jnp.arange(height, dtype=jnp.float32)[:, None] + offset) * stride_y
    x = (jnp.arange(width, dtype=jnp.float32)[None, :] + offset) * stride_x
    return (
        jnp.stack(jnp.broadcast_arrays(x, y, x, y), axis=-1)[:, :, None] + around_origin[None, None]
    )
