"""RoI max pooling."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jax_roipool._core import arguments as check
from jax_roipool._core import regions, sharding
from jax_roipool._core.arguments import ArrayInput, Implementation, Layout
from jax_roipool._core.staging import staged
from jax_roipool._ops.pool.argmax import WIDE, cells_in_an_image, least_type
from jax_roipool._ops.pool.operands import AtArgmax, Pooling, Settings
from jax_roipool._ops.pool.primitives import adjoint_p, pool_p


def roi_pool(
    features: ArrayInput,
    boxes: ArrayInput,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    valid: ArrayInput | None = None,
    inclusive: bool = True,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """Divides each box into a grid of bins and takes the maximum of each bin.

    Equals MXNet's `ROIPooling`, torchvision's `roi_pool` and ONNX's `MaxRoiPool` bit for bit.
    The gradient goes to the first maximal cell of each bin. Corners are rounded to whole cells, so
    their gradient is 0. This function is a `jax.custom_vjp`: for `jax.jvp`, use
    `roi_pool_with_argmax`.

    Args:
      features: `[*B, H, W, C]` with boxes per image, or `[*B, N, H, W, C]` with indexed boxes.
        float32, float64, bfloat16 or float16.
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)` in image pixels, or `[*B, R, 5]` with the image
        index first. A whole index out of range marks padding, and a finite index that is not whole
        gives NaN.
      output_size: the number of bins, an int or `(ph, pw)`.
      spatial_scale: feature cells per image pixel, such as `1 / 16`.
      valid: `[*B, R]` booleans; false marks padding.
      inclusive: whether the cell at `(x2, y2)` belongs to the box.
      layout: `"NCHW"` if features end in `C, H, W`; the result then ends in `C, ph, pw`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type. Padding and empty bins give 0, and a box with a
      NaN or infinite corner gives NaN.

    Raises:
      ValueError: if the shapes do not fit together, or a setting or a size is out of range.
      TypeError: if the features are not floats, or a setting is traced.

    Examples:
      >>> features = jnp.arange(48.0).reshape(8, 6, 1)
      >>> roi_pool(features, [[0, 0, 4, 4]], 2)[0, :, :, 0].tolist()
      [[14.0, 16.0], [26.0, 28.0]]
    """
    settings, features, boxes, valid = _checked(
        features, boxes, output_size, spatial_scale, valid, inclusive, layout, implementation
    )
    return _values(features, boxes, valid, settings=settings)


def roi_pool_with_argmax(
    features: ArrayInput,
    boxes: ArrayInput,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    valid: ArrayInput | None = None,
    inclusive: bool = True,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> tuple[jax.Array, jax.Array]:
    """`roi_pool`, with the cell that each maximum came from. Supports forward and reverse mode.

    Args:
      features: `[*B, H, W, C]` with boxes per image, or `[*B, N, H, W, C]` with indexed boxes.
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)` in image pixels, or `[*B, R, 5]` with the image
        index first.
      output_size: the number of bins, an int or `(ph, pw)`.
      spatial_scale: feature cells per image pixel, such as `1 / 16`.
      valid: `[*B, R]` booleans; false marks padding.
      inclusive: whether the cell at `(x2, y2)` belongs to the box.
      layout: `"NCHW"` if features end in `C, H, W`; the result then ends in `C, ph, pw`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      The result of `roi_pool`, `[*B, R, ph, pw, C]`, and an int32 array of the same shape: the
      cell's position `y*W + x`, or `(n*H + y)*W + x` with indexed boxes, or -1 if there is none.
      Positions are counted this way in either layout.

    Raises:
      ValueError: if the shapes do not fit together, or a setting or a size is out of range.
      TypeError: if the features are not floats, or a setting is traced.

    Examples:
      >>> features = -jnp.arange(48.0).reshape(8, 6, 1)
      >>> pooled, argmax = roi_pool_with_argmax(features, [[0, 0, 4, 4]], 2)
      >>> argmax[0, :, :, 0].tolist()
      [[0, 2], [12, 14]]
    """
    settings, features, boxes, valid = _checked(
        features, boxes, output_size, spatial_scale, valid, inclusive, layout, implementation
    )
    pooled, argmax = _values_and_argmax(features, boxes, valid, settings=settings)
    return pooled, argmax


def _checked(
    features: Any,
    boxes: Any,
    output_size: Any,
    spatial_scale: Any,
    valid: Any,
    inclusive: Any,
    layout: Any,
    implementation: Any,
) -> tuple[Settings, jax.Array, jax.Array, jax.Array | None]:
    settings = Settings(
        regions.output_size(output_size),
        check.positive("spatial_scale", spatial_scale),
        check.flag("inclusive", inclusive),
        check.is_channels_last(layout),
        check.implementation(implementation),
    )
    features = check.float_array("features", features)
    boxes = regions.checked_boxes(boxes, features.ndim)
    regions.check_features("features", features, boxes, settings.channels_last)
    return settings, features, boxes, check.valid_mask(valid, boxes.shape[:-1])


def _operands(features: jax.Array, boxes: jax.Array, valid: jax.Array | None) -> Pooling:
    corners, image = regions.corners_and_images(lax.stop_gradient(boxes), valid, features.dtype)
    operands = Pooling(regions.with_image_axis(features, boxes), corners, image)
    return sharding.agree(operands, boxes.ndim - 2)


@staged
def _values(
    features: jax.Array, boxes: jax.Array, valid: jax.Array | None, *, settings: Settings
) -> jax.Array:
    operands = _operands(features, boxes, valid)
    return _pool(settings._replace(map_shape=operands.features.shape[-4:]), operands)


@staged
def _values_and_argmax(
    features: jax.Array, boxes: jax.Array, valid: jax.Array | None, *, settings: Settings
) -> list[jax.Array]:
    operands = _operands(features, boxes, valid)
    map_shape = operands.features.shape[-4:]
    return pool_p(operands, settings._replace(map_shape=map_shape, argmax_type=WIDE))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _pool(settings: Settings, operands: Pooling) -> jax.Array:
    return pool_p(operands, settings)[0]


def _forward(settings: Settings, operands: Pooling) -> tuple[jax.Array, Any]:
    """The backward pass gets the argmax and the boxes, but not the features."""
    least = least_type(cells_in_an_image(settings.map_shape, settings.channels_last))
    pooled, argmax = pool_p(operands, settings._replace(argmax_type=least))
    return pooled, (checkpoint_name(argmax, "roi_pool_argmax"), operands.boxes, operands.image)


def _backward(settings: Settings, saved: Any, cotangent: jax.Array) -> tuple[Any]:
    [gradient] = adjoint_p(AtArgmax(cotangent, *saved), settings)
    no_gradient: Any = None
    return (Pooling(gradient, no_gradient, no_gradient),)


_pool.defvjp(_forward, _backward)
