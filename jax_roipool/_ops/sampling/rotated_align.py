"""RoI Align of rotated boxes."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_roipool._core import arguments as check
from jax_roipool._core import cells, regions
from jax_roipool._core.arguments import ArrayInput, Implementation, Layout
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.rotated_geometry import turn
from jax_roipool._ops.sampling import calls, pyramid
from jax_roipool._ops.sampling.align import checked_settings
from jax_roipool._ops.sampling.operands import Regions, Sampled, Settings
from jax_roipool._ops.sampling.primitives import make_sampler
from jax_roipool._ops.sampling.xla import Axis, Geometry, Loop, Reading, Tap, bilinear, scaled


def rotated_roi_align(
    features: ArrayInput,
    boxes: ArrayInput,
    output_size: int | Sequence[int],
    spatial_scale: float | Sequence[float] = 1.0,
    *,
    levels: ArrayInput | None = None,
    sampling_ratio: int = 0,
    valid: ArrayInput | None = None,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """Upright crops of rotated boxes: `roi_align`'s aligned samples, turned about each centre.

    Equals detectron2's `ROIAlignRotated`. It has `roi_align`'s derivatives; the derivative in the
    angle is per degree. With adaptive sampling, a box with a side of over 2^20 cells gives 0.

    Args:
      features: `[*B, H, W, C]`, or a sequence of such maps for a pyramid. uint8 and bool give
        float32.
      boxes: `[*B, R, 5]` as `(cx, cy, w, h, degrees)`, anticlockwise as seen with y down.
      output_size: the number of bins, an int or `(ph, pw)`.
      spatial_scale: cells per image pixel; for a pyramid, a sequence.
      levels: `[*B, R]` indices into a pyramid, as in `multilevel_roi_align`. By default, each box's
        area sets its level.
      sampling_ratio: samples for each bin and axis. If it is not positive, about one for each cell.
      valid: `[*B, R]` booleans; false marks padding.
      layout: `"NCHW"` if features end in `C, H, W`; the result then ends in `C, ph, pw`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type.

    Raises:
      ValueError: if the shapes do not fit together, a setting or a size is out of range, or,
        without `levels`, a map has a larger scale than another but fewer rows and columns.
      TypeError: if the features have another type or differ in type, or a setting is traced.

    Examples:
      >>> features = jnp.arange(4.0).reshape(2, 2, 1)
      >>> rotated_roi_align(features, [[1, 1, 2, 2, 90]], 2)[0, :, :, 0].tolist()
      [[2.0, 0.0], [3.0, 1.0]]
    """
    scales = check.several("spatial_scale", spatial_scale, check.positive)
    settings = checked_settings(output_size, scales, sampling_ratio, layout, implementation)
    boxes = check.box_array("boxes", boxes, numbers=5)
    if len(scales) == 1 or not isinstance(features, list | tuple):
        features = check.one_or_several("features", features, boxes.ndim + 1)
    maps = pyramid.checked_maps(features, len(scales), "spatial_scale")
    grids = [
        regions.check_features("features", x, boxes, settings.channels_last, True) for x in maps
    ]
    levels = pyramid.checked_levels(
        levels, grids, scales, boxes, settings.channels_last, "spatial_scale"
    )
    return _align(maps, boxes, levels, check.valid_mask(valid, boxes.shape[:-1]), settings=settings)


@staged
def _align(
    maps: Sequence[jax.Array],
    boxes: jax.Array,
    levels: jax.Array | None,
    valid: jax.Array | None,
    *,
    settings: Settings,
) -> jax.Array:
    boxes = boxes.astype(check.geometry_type(maps[0].dtype))
    upright = jnp.concatenate([jnp.zeros_like(boxes[..., :2]), boxes[..., 2:4]], axis=-1)
    _, image = regions.corners_and_images(upright, valid, maps[0].dtype)
    boxes, level = pyramid.placed_on_levels(boxes, levels, upright, settings.scales)
    indexed = tuple(jnp.expand_dims(x, -4) for x in maps)
    return _rotated_align_p(Sampled(indexed, Regions(boxes, image, level)), settings)[0]


# Past this many cells to a side, float32 can no longer tell adaptive samples apart.
_LONGEST_SIDE = 2**20


def _turned_samples(reading: Reading, settings: Settings) -> Loop:
    grid, scale, boxes, in_use, with_slopes = reading
    output_size, sampling_ratio = settings.output_size, settings.sampling_ratio
    numbers = scaled(boxes[..., :4], scale)
    finite = jnp.isfinite(numbers).all(-1) & jnp.isfinite(boxes[..., 4])
    x, y, width, height = (
        numbers[..., 0] - 0.5,
        numbers[..., 1] - 0.5,
        numbers[..., 2],
        numbers[..., 3],
    )
    live = in_use & finite & ((sampling_ratio > 0) | (jnp.maximum(width, height) <= _LONGEST_SIDE))
    cos, sin = turn(boxes[..., 4])

    def axis(extent: jax.Array, bins: int, by_x: jax.Array, by_y: jax.Array) -> Axis:
        """The samples on the box's own axis that points along `(by_x, by_y)`."""
        middle = (grid.width / 2 - x) * by_x + (grid.height / 2 - y) * by_y
        reach = (grid.width / 2 + 2) * abs(by_x) + (grid.height / 2 + 2) * abs(by_y)
        low, high = (middle - reach)[..., None], (middle + reach)[..., None]
        return Axis.of(-extent / 2, extent, live, bins, sampling_ratio, low, high)

    v, u = axis(height, output_size[0], sin, cos), axis(width, output_size[1], cos, -sin)
    x, y, cos, sin = map(cells.along_boxes, (x, y, cos, sin))

    def taps(i: jax.Array, j: jax.Array) -> tuple[list[Tap], list[Tap]]:
        (down, y_share), (across, x_share) = v.at(i, cells.along_y), u.at(j, cells.along_x)
        return (
            bilinear(down * cos - across * sin + y, y_share, grid.height, with_slopes),
            bilinear(down * sin + across * cos + x, x_share, grid.width, with_slopes),
        )

    rows, columns = (sampling_ratio or axis.samples.max(initial=0) for axis in (v, u))
    return Loop(finite, rows, columns, taps)


_rotated_align_p = make_sampler(
    "rotated_roi_align",
    Geometry(_turned_samples),
    forward=calls.reading_kernels("jax_roipool_rotated_align_v1"),
    adjoint=calls.adjoint_kernels(
        "jax_roipool_rotated_align_adjoint_v1", "jax_roipool_rotated_align_adjoint_v2"
    ),
    slopes=(
        calls.reading_kernels("jax_roipool_rotated_align_slope_v1"),
        calls.slope_adjoint_kernels("jax_roipool_rotated_align_slope_adjoint_v1"),
    ),
)
