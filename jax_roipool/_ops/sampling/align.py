"""RoI Align, on one map and across a feature pyramid."""

from collections.abc import Sequence
from typing import Any

import jax

from jax_roipool._core import arguments as check
from jax_roipool._core import regions
from jax_roipool._core.arguments import ArrayInput, Implementation, Layout
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.staging import staged
from jax_roipool._ops.sampling import calls, pyramid
from jax_roipool._ops.sampling.operands import Regions, Sampled, Settings
from jax_roipool._ops.sampling.primitives import make_sampler
from jax_roipool._ops.sampling.xla import Geometry, upright_samples

_MAX_SAMPLING_RATIO = 1024


def roi_align(
    features: ArrayInput,
    boxes: ArrayInput,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    sampling_ratio: int = 0,
    aligned: bool = True,
    valid: ArrayInput | None = None,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """Divides each box into a grid of bins and averages bilinear samples in each bin.

    Equals torchvision's `roi_align` within rounding; torchvision's default is `aligned=False`. The
    result is linear in the features, with derivatives of every mode and order. The boxes have first
    derivatives, which cost nothing unless they are asked for.

    Args:
      features: `[*B, H, W, C]` with boxes per image, or `[*B, N, H, W, C]` with indexed boxes.
        float32, float64, bfloat16 or float16; or uint8 or bool, which give float32.
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)` in image pixels, or `[*B, R, 5]` with the image
        index first. A whole index out of range marks padding, and a finite index that is not whole
        gives NaN.
      output_size: the number of bins, an int or `(ph, pw)`.
      spatial_scale: feature cells per image pixel, such as `1 / 16`.
      sampling_ratio: samples for each bin and axis. If it is not positive, about one for each cell.
      aligned: whether cell `i` is centred on `i + 0.5`, and not on `i`.
      valid: `[*B, R]` booleans; false marks padding.
      layout: `"NCHW"` if features end in `C, H, W`; the result then ends in `C, ph, pw`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type. Padding gives 0, and a box with a NaN or infinite
      corner or extent gives NaN.

    Raises:
      ValueError: if the shapes do not fit together, or a setting or a size is out of range.
      TypeError: if the features have another type, or a setting is traced.

    Examples:
      >>> features = jnp.arange(16.0).reshape(4, 4, 1)
      >>> roi_align(features, [[0, 0, 4, 4]], 2)[0, :, :, 0].tolist()
      [[2.5, 4.5], [10.5, 12.5]]
    """
    return multilevel_roi_align(
        [features],
        boxes,
        output_size,
        [check.positive("spatial_scale", spatial_scale)],
        sampling_ratio=sampling_ratio,
        aligned=aligned,
        valid=valid,
        layout=layout,
        implementation=implementation,
    )


def multilevel_roi_align(
    features: Sequence[ArrayInput],
    boxes: ArrayInput,
    output_size: int | Sequence[int],
    spatial_scales: Sequence[float],
    *,
    levels: ArrayInput | None = None,
    sampling_ratio: int = 0,
    aligned: bool = True,
    valid: ArrayInput | None = None,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """`roi_align` across a feature pyramid: each box is sampled from one level.

    This is torchvision's `MultiScaleRoIAlign` (with `aligned=False`) and detectron2's `ROIPooler`.
    No level is padded, concatenated or copied.

    Args:
      features: a list or tuple of up to 32 maps, in any order, which differ only in `H` and `W`.
        Each is `[*B, H, W, C]`, or `[*B, N, H, W, C]` with indexed boxes: floats, uint8 or bool.
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)` in image pixels, or `[*B, R, 5]` with the image
        index first.
      output_size: the number of bins, an int or `(ph, pw)`.
      spatial_scales: each map's cells per image pixel.
      levels: `[*B, R]`, each box's index into `features`; a negative index marks padding, and an
        index past the last map gives NaN. By default, `assign_levels(boxes, spatial_scales)`.
      sampling_ratio: samples for each bin and axis. If it is not positive, about one for each cell.
      aligned: whether cell `i` is centred on `i + 0.5`, and not on `i`.
      valid: `[*B, R]` booleans; false marks padding.
      layout: `"NCHW"` if features end in `C, H, W`; the result then ends in `C, ph, pw`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, R, ph, pw, C]` of the features' type, or float32 for uint8 and bool.

    Raises:
      ValueError: if the shapes do not fit together, a setting or a size is out of range, or,
        without `levels`, a map has a larger scale than another but fewer rows and columns.
      TypeError: if the features have another type or differ in type, or a setting is traced.

    Examples:
      >>> maps = [jnp.full((64, 64, 1), 1.0), jnp.full((32, 32, 1), 2.0)]
      >>> boxes = [[0, 0, 64, 64], [0, 0, 128, 128]]
      >>> multilevel_roi_align(maps, boxes, 1, [1 / 4, 1 / 8]).ravel().tolist()
      [1.0, 2.0]
    """
    settings = checked_settings(
        output_size,
        check.several("spatial_scales", spatial_scales, check.positive),
        sampling_ratio,
        layout,
        implementation,
    )._replace(aligned=check.flag("aligned", aligned))
    maps = pyramid.checked_maps(features, len(settings.scales), "spatial_scales")
    boxes = regions.checked_boxes(boxes, maps[0].ndim)
    grids = [regions.check_features("features", x, boxes, settings.channels_last) for x in maps]
    levels = pyramid.checked_levels(
        levels, grids, settings.scales, boxes, settings.channels_last, "spatial_scales"
    )
    valid = check.valid_mask(valid, boxes.shape[:-1])
    return sample_upright(maps, boxes, levels, valid, settings=settings, sampler=_align_p)


def checked_settings(
    output_size: Any,
    scales: tuple[float, ...],
    sampling_ratio: Any,
    layout: Any,
    implementation: Any,
) -> Settings:
    ratio = check.integer("sampling_ratio", sampling_ratio, -check.MAX_INDEX, _MAX_SAMPLING_RATIO)
    return Settings(
        output_size=regions.output_size(output_size),
        scales=scales,
        sampling_ratio=max(ratio, 0),
        aligned=True,
        channels_last=check.is_channels_last(layout),
        implementation=check.implementation(implementation),
    )


@staged
def sample_upright(
    maps: Sequence[jax.Array],
    boxes: jax.Array,
    levels: jax.Array | None,
    valid: jax.Array | None,
    *,
    settings: Settings,
    sampler: NamedPrimitive[Sampled, Settings],
) -> jax.Array:
    corners, image = regions.corners_and_images(boxes, valid, maps[0].dtype)
    corners, level = pyramid.placed_on_levels(corners, levels, boxes, settings.scales)
    indexed = tuple(regions.with_image_axis(x, boxes) for x in maps)
    return sampler(Sampled(indexed, Regions(corners, image, level)), settings)[0]


_align_p = make_sampler(
    "roi_align",
    Geometry(upright_samples),
    forward=calls.reading_kernels("jax_roipool_align_v1"),
    adjoint=calls.adjoint_kernels("jax_roipool_align_adjoint_v1", "jax_roipool_align_adjoint_v3"),
    slopes=(
        calls.reading_kernels("jax_roipool_align_slope_v1"),
        calls.upright_slope_adjoint_kernels(
            "jax_roipool_align_slope_adjoint_v1", "jax_roipool_align_slope_adjoint_v2"
        ),
    ),
)
