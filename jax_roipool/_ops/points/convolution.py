"""Deformable convolution: its checks, and the choice between columns.py and fused.py."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.regions import MAX_MAP_SIDE
from jax_roipool._core.staging import staged
from jax_roipool._ops.points.columns import by_columns
from jax_roipool._ops.points.fused import by_panels, suits_panels
from jax_roipool._ops.points.primitives import check_map
from jax_roipool._ops.points.taps import Axis


def deformable_conv(
    features: ArrayInput,
    offsets: ArrayInput,
    kernel: ArrayInput,
    *,
    mask: ArrayInput | None = None,
    strides: int | Sequence[int] = 1,
    padding: str | int | Sequence[int | Sequence[int]] = "SAME",
    dilation: int | Sequence[int] = 1,
    implementation: Implementation = None,
) -> jax.Array:
    """A convolution whose taps each move by an offset (DCNv2): torchvision's `deform_conv2d`.

    With zero offsets it equals `jax.lax.conv_general_dilated`. Gradients flow to every array.

    Its products have JAX's default precision, as JAX's convolutions do: for float32, that is TF32
    on NVIDIA's cards from Ampere on. For float32's own accuracy, call it inside
    `with jax.default_matmul_precision("highest")`.

    Args:
      features: `[*B, H, W, C]` floats.
      offsets: `[*B, H', W', G * kh * kw * 2]` at the result's `H', W'`, each pair `(dy, dx)` in
        cells. Each of `G` equal runs of channels has its own offsets. An offset that is not finite
        makes the results that it feeds NaN, and passes no gradient.
      kernel: `[kh, kw, C / groups, O]` as in Flax. It is cast to the features' type.
      mask: `[*B, H', W', G * kh * kw]`, a weight for each tap.
      strides: an int, or one for each axis.
      padding: `"SAME"`, `"VALID"`, an int, or an int or a `(low, high)` for each axis.
      dilation: the spacing of the taps: an int, or one for each axis.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, H', W', O]` of the features' type. Add any bias to it.

    Raises:
      TypeError: if the features are not floats, or a setting is traced.
      ValueError: if the shapes do not go together, the map has over 2^30 cells or 2^28
        channels, or the kernel's span or the padding is over 2^24 cells.

    Examples:
      >>> features = jnp.array([[[1.0], [2.0], [4.0]]])
      >>> half_a_cell_right = jnp.tile(jnp.array([0, 0.5]), (1, 3, 1))
      >>> deformable_conv(features, half_a_cell_right, jnp.ones((1, 1, 1, 1))).ravel().tolist()
      [1.5, 3.0, 2.0]
    """
    features, kernel = check.float_array("features", features), check.score_array("kernel", kernel)
    offsets = check.real_array("offsets", offsets, exact_integers=False)
    _check_kernel(features, kernel)
    check_map("features", *features.shape[-3:])
    settings = (
        features.shape[-3:-1],
        kernel.shape[:2],
        check.pair("strides", strides, check.integer),
        check.pair("dilation", dilation, check.integer),
        _checked_padding(padding),
    )
    axes = tuple(Axis.of(*of_axis) for of_axis in zip(*settings, strict=True))
    _check_offsets(features, offsets, axes)
    axes = tuple(x._replace(results=n) for x, n in zip(axes, offsets.shape[-3:-1], strict=True))
    if mask is not None:
        mask = check.real_array("mask", mask, exact_integers=False)
        shape = (*offsets.shape[:-1], offsets.shape[-1] // 2)
        check.check_shape("mask", mask, shape, "one weight for each pair of offsets")
    implementation = check.implementation(implementation)
    return _convolve(features, offsets, kernel, mask, axes=axes, implementation=implementation)


def _checked_padding(padding: Any) -> tuple[Any, Any]:
    if isinstance(padding, str):
        is_same = check.choice("padding", padding.upper(), ("SAME", "VALID")) == "SAME"
        return ("SAME", "SAME") if is_same else ((0, 0), (0, 0))
    cells = functools.partial(check.integer, low=-MAX_MAP_SIDE, high=MAX_MAP_SIDE)
    return check.pair("padding", padding, functools.partial(check.pair, check=cells))


def _check_kernel(features: jax.Array, kernel: jax.Array) -> None:
    if features.ndim < 3:
        raise ValueError(f"features must have shape [..., H, W, C], but got {features.shape}.")
    channels = features.shape[-1]
    fits = kernel.ndim == 4 and 0 not in (channels, *kernel.shape[:3])
    if not fits or channels % kernel.shape[2] or kernel.shape[3] % (channels // kernel.shape[2]):
        raise ValueError(
            f"kernel must have shape [kh, kw, C / groups, O], with groups that divide both O and "
            f"the features' C = {channels}, but got {kernel.shape}. Channels come last: PyTorch's "
            "weight needs .transpose(2, 3, 1, 0)."
        )


def _may_be(given: Any, expected: Any) -> bool:
    """Symbolic sizes can be written in many ways, so only a sure difference counts."""
    difference = given - expected
    return jax.export.is_symbolic_dim(difference) or bool(difference == 0)


def _check_offsets(features: jax.Array, offsets: jax.Array, axes: Sequence[Axis]) -> None:
    leading = (*features.shape[:-3], *(axis.results for axis in axes))
    numbers = 2 * math.prod(axis.taps for axis in axes)
    fits = offsets.ndim == features.ndim and offsets.shape[:-3] == features.shape[:-3]
    fits = fits and offsets.shape[-1] != 0 and all(map(_may_be, offsets.shape[-3:-1], leading[-2:]))
    if (
        not fits
        or offsets.shape[-1] % numbers
        or features.shape[-1] % (offsets.shape[-1] // numbers)
    ):
        raise ValueError(
            f"offsets must have shape [{', '.join(map(str, leading))}, G * {numbers}], which is "
            f"the result's height and width and a G that divides C = {features.shape[-1]}, but got "
            f"{offsets.shape}."
        )


@staged
def _convolve(
    features: jax.Array,
    offsets: jax.Array,
    kernel: jax.Array,
    mask: Any,
    *,
    axes: Any,
    implementation: Any,
) -> jax.Array:
    given = [features, offsets.astype(check.geometry_type(features.dtype))]
    features, offsets, *masks = sharding.agree(
        given if mask is None else [*given, mask], features.ndim - 3
    )
    mask = masks[0] if masks else jnp.ones_like(offsets[..., ::2])
    kernel = sharding.with_axes(kernel.astype(features.dtype), ())
    arrays = features, offsets, mask.astype(offsets.dtype), kernel
    in_two_steps = functools.partial(by_columns, axes, implementation)
    if implementation == "xla" or not suits_panels(axes, features, kernel):
        return in_two_steps(*arrays)
    in_one_step = functools.partial(by_panels, axes, implementation)
    result: jax.Array = lax.platform_dependent(*arrays, cpu=in_one_step, default=in_two_steps)
    return result
