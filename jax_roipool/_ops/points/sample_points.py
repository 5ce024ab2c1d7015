"""Bilinear reads of a map at single points."""

from typing import Any, Literal

import jax
import jax.numpy as jnp

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation, Layout
from jax_roipool._core.cells import from_layout
from jax_roipool._core.regions import Grid
from jax_roipool._core.staging import staged
from jax_roipool._ops.points.primitives import check_map, weighted_sums


def sample_points(
    features: ArrayInput,
    points: ArrayInput,
    spatial_scale: float = 1.0,
    *,
    padding: Literal["zeros", "border"] = "zeros",
    valid: ArrayInput | None = None,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """Reads a map bilinearly at points, as PointRend, Mask2Former and optical flow do.

    It is PyTorch's `grid_sample(align_corners=False)`, in pixels: cell `i` is centred on `i + 0.5`,
    as in `roi_align`. Gradients flow to the features and to the points.

    Args:
      features: `[*B, H, W, C]` or `[*B, C, H, W]`: floats; or uint8 or bool, which give float32.
      points: `[*B, P, 2]` as `(x, y)`. A point that is not finite gives NaN, and no gradient.
      spatial_scale: multiplies the points, to give cells of the map.
      padding: `"zeros"` for 0 off the map, or `"border"` to clip the points to it.
      valid: `[*B, P]` booleans; false marks padding, which gives 0 and no gradient.
      layout: `"NHWC"` or `"NCHW"`, of the features and the result. NCHW costs a transposed copy.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, P, C]`, or `[*B, C, P]` in NCHW, of the features' type.

    Raises:
      TypeError: if the features have another type, or a setting is traced.
      ValueError: if the shapes do not go together, or the map has over 2^30 cells or 2^28
        channels.

    Examples:
      >>> features = jnp.array([[1.0, 2.0], [3.0, 4.0]])[..., None]
      >>> sample_points(features, [[0.5, 1.5], [1, 1], [0, 0]]).tolist()
      [[3.0], [2.5], [0.25]]
    """
    features = check.float_array("features", features, or_bytes=True)
    points = check.box_array("points", points, "P", numbers=2)
    channels_last, batch = check.is_channels_last(layout), points.shape[:-2]
    if features.ndim != len(batch) + 3 or features.shape[:-3] != batch:
        axes = ", ".join([*map(str, batch), *layout[1:]])
        raise ValueError(
            f"features must have shape [{axes}] to go with points of shape {points.shape}, but got "
            f"{features.shape}. Give each image its own flat list of points."
        )
    grid = Grid.of((1, *features.shape[-3:]), channels_last)
    check_map("features", *grid[1:])
    return _sample(
        features,
        points,
        check.valid_mask(valid, points.shape[:-1]),
        channels_last=channels_last,
        scale=check.positive("spatial_scale", spatial_scale),
        clips=check.choice("padding", padding, ("zeros", "border")) == "border",
        implementation=check.implementation(implementation),
    )


@staged
def _sample(
    maps: jax.Array,
    points: jax.Array,
    valid: jax.Array | None,
    *,
    channels_last: bool,
    scale: float,
    clips: bool,
    implementation: Any,
) -> jax.Array:
    given = [maps, points] if valid is None else [maps, points, valid[..., None]]
    maps, points, *is_real = sharding.agree(given, points.ndim - 2)

    def unless_padding(rows: jax.Array) -> jax.Array:
        return jnp.where(is_real[0], rows, 0) if is_real else rows

    values = from_layout(maps, channels_last)[..., None, :]
    points = unless_padding(points)[..., None, None, None, :]
    sums = weighted_sums(
        values, points, None, scale=scale, clips=clips, implementation=implementation
    )
    sums = unless_padding(sums[..., 0, :])
    return sums if channels_last else sums.mT
