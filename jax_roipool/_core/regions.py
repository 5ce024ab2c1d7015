"""The one form in which pooling and aligning take features and boxes.

Features are `[*B, N, H, W, C]` or `[*B, N, C, H, W]`, boxes `[*B, R, 4]` in the geometry type, and
each box has an int32 image index, which is -1 for padding.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import Shape

MAX_BINS = 4096
MAX_LEVELS = 32
MAX_MAP_SIDE = 2**24


class Grid(NamedTuple):
    """The last four axes of features or of a pooled result, in either layout.

    `items` counts the images of features, and the boxes of a pooled result.
    """

    items: Any
    height: Any
    width: Any
    channels: Any

    @classmethod
    def of(cls, shape: Shape, channels_last: bool) -> "Grid":
        items, first, second, third = shape[-4:]
        return (
            cls(items, first, second, third) if channels_last else cls(items, second, third, first)
        )

    def shape(self, channels_last: bool) -> Shape:
        if channels_last:
            return tuple(self)
        return (self.items, self.channels, self.height, self.width)


def pooled_shape(
    features: jax.Array, image: jax.Array, output_size: tuple[int, int], channels_last: bool
) -> Shape:
    """The last four axes of the result. `image` has an entry for each box."""
    channels = Grid.of(features.shape, channels_last).channels
    return Grid(image.shape[-1], *output_size, channels).shape(channels_last)


def pooled_type(dtype: Any) -> Any:
    return check.geometry_type(dtype) if check.is_bytes(dtype) else dtype


def output_size(value: Any) -> tuple[int, int]:
    return check.pair("output_size", value, functools.partial(check.integer, high=MAX_BINS))


def checked_boxes(boxes: Any, feature_rank: int | None = None) -> jax.Array:
    array = check.real_array("boxes", boxes)
    if isinstance(boxes, list | tuple) and array.shape[-1] == 0:
        # An empty list does not say how long its rows are.
        return array.reshape(*array.shape, 5 if feature_rank == array.ndim + 3 else 4)
    if array.ndim < 2 or array.shape[-1] not in (4, 5):
        raise ValueError(
            "boxes must have shape [..., R, 4], or [..., R, 5] with the image index first, "
            f"but got {array.shape}."
        )
    return sharding.with_whole_rows(array)


def check_features(
    name: str, features: jax.Array, boxes: jax.Array, channels_last: bool, rotated: bool = False
) -> Grid:
    batch, indexed = boxes.shape[:-2], boxes.shape[-1] == 5 and not rotated
    rank = len(batch) + 3 + indexed
    if features.ndim != rank or features.shape[: len(batch)] != batch:
        axes = [*map(str, batch), *"N"[:indexed], *("HWC" if channels_last else "CHW")]
        remedy = ""
        if features.ndim == rank + 1 and not indexed:
            forms = "[N, R, 5]" if rotated else "[N, R, 4], or put the image index first as [R, 5]"
            remedy = f" For several images, give each its own boxes as {forms}."
        raise ValueError(
            f"{name} must have shape [{', '.join(axes)}] to go with boxes of shape {boxes.shape}, "
            f"but got {features.shape}.{remedy}"
        )
    grid = Grid.of(features.shape if indexed else (1, *features.shape[-3:]), channels_last)
    check.check_limit(f"The height of {name}", grid.height, MAX_MAP_SIDE)
    check.check_limit(f"The width of {name}", grid.width, MAX_MAP_SIDE)
    check.check_limit(f"N*H*W of {name}", grid.items * grid.height * grid.width, check.MAX_INDEX)
    return grid


def with_image_axis(features: jax.Array, boxes: jax.Array) -> jax.Array:
    return features if boxes.shape[-1] == 5 else jnp.expand_dims(features, -4)


def as_index(values: jax.Array) -> jax.Array:
    """Truncates floats to int32, or to -1. Kernels take any index out of range for padding."""
    return jnp.where((values > -1) & (values < 2.0**31), values, -1).astype(jnp.int32)


def nan_where(condition: jax.Array, dtype: Any) -> jax.Array:
    """NaN where `condition` holds, and else 0. A constant NaN would always trip `debug_nans`."""
    return 0 * jnp.where(condition, jnp.inf, 0).astype(dtype)


def spoilt_where(condition: jax.Array, rows: jax.Array) -> jax.Array:
    """Makes the rows NaN where `condition` holds.

    Kernels give NaN for a box that is not finite, so an index without meaning shows in the result.
    """
    return rows + nan_where(condition, rows.dtype)[..., None]


def corners_and_images(
    boxes: jax.Array, valid: jax.Array | None, feature_type: Any
) -> tuple[jax.Array, jax.Array]:
    corners = boxes[..., -4:].astype(check.geometry_type(feature_type))
    image = jnp.zeros_like(boxes[..., 0], jnp.int32)
    if boxes.shape[-1] == 5:
        index = lax.stop_gradient(boxes[..., 0])
        is_fraction = jnp.floor(index) < index
        corners = spoilt_where(is_fraction, corners)
        image = jnp.where(is_fraction, 0, as_index(index))
    return corners, image if valid is None else jnp.where(valid, image, -1)
