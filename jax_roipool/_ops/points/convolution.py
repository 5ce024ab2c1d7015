"""Deformable convolution: our kernel samples the columns, and XLA multiplies them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.regions import MAX_MAP_SIDE, nan_where
from jax_roipool._core.staging import staged
from jax_roipool._ops.points.primitives import check_map, weighted_sums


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
        cells. Each of `G` equal runs of channels has its own. One that is not finite makes the
        results that it feeds NaN, and passes no gradient.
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
    axes = tuple(_Axis.of(*of_axis) for of_axis in zip(*settings, strict=True))
    _check_offsets(features, offsets, axes)
    axes = tuple(x._replace(results=n) for x, n in zip(axes, offsets.shape[-3:-1], strict=True))
    if mask is not None:
        mask = check.real_array("mask", mask, exact_integers=False)
        shape = (*offsets.shape[:-1], offsets.shape[-1] // 2)
        check.check_shape("mask", mask, shape, "one weight for each pair of offsets")
    implementation = check.implementation(implementation)
    return _convolve(features, offsets, kernel, mask, axes=axes, implementation=implementation)


class _Axis(NamedTuple):
    """Where the taps of each result lie along one axis, before their offsets."""

    results: Any
    taps: int
    stride: int
    dilation: int
    start: Any

    @classmethod
    def of(cls, length: Any, taps: int, stride: int, dilation: int, padding: Any) -> "_Axis":
        span = (taps - 1) * dilation + 1
        check.check_limit("The cells that the kernel spans at this dilation", span, MAX_MAP_SIDE)
        if padding == "SAME":
            results = -(-length // stride)
            total = jax.core.max_dim((results - 1) * stride + span - length, 0)
            return cls(results, taps, stride, dilation, -(total // 2))
        results = jax.core.max_dim((length + sum(padding) - span) // stride + 1, 0)
        return cls(results, taps, stride, dilation, -padding[0])

    def places(self, dtype: Any) -> jax.Array:
        """`[results, taps]`"""
        results, taps = (jnp.arange(count, dtype=jnp.int32) for count in (self.results, self.taps))
        start = jnp.array(self.start, jnp.int32)
        return (results[:, None] * self.stride + taps * self.dilation + start).astype(dtype)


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


def _check_offsets(features: jax.Array, offsets: jax.Array, axes: Sequence[_Axis]) -> None:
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
    pixels, taps = offsets.shape[:-1], kernel.shape[:2]
    offset_groups = mask.shape[-1] // math.prod(taps)
    offsets = offsets.reshape(*pixels, offset_groups, *taps, 2)
    # 0, or NaN if the offset is not finite. Such a tap is moved off the map, and its NaN is added
    # at the end: in the columns, it would reach the kernel's gradient.
    faults = jnp.add(*jnp.unstack(0 * lax.stop_gradient(offsets), axis=-1))
    points = jnp.where(
        faults[..., None] == 0, _places(axes, offsets.dtype) + offsets[..., ::-1], -2
    )
    kernel = sharding.with_axes(kernel.astype(features.dtype), ())
    groups = features.shape[-1] // kernel.shape[2]

    # The columns are `kh * kw` times the features, so the backward pass samples them again.
    @_keeping_only_its_inputs
    def sample_and_multiply(features: Any, points: Any, mask: Any, kernel: Any) -> jax.Array:
        return _product(_columns(features, points, mask, implementation), kernel, groups)

    result = sample_and_multiply(features, points, mask.reshape(faults.shape), kernel)
    spoiled = nan_where(jnp.isnan(faults).any((-2, -1)), result.dtype)
    result += _by_group(spoiled, groups)[..., None]
    return result.reshape(*pixels, kernel.shape[-1]).astype(features.dtype)


def _keeping_only_its_inputs(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """`jax.checkpoint`, and on the CPU a conditional around it that XLA cannot see through.

    There, XLA would otherwise repeat every layer's work before the backward pass has begun, and so
    hold all of it at once.
    """
    repeated = jax.checkpoint(function)

    def in_a_conditional(*arrays: jax.Array) -> Any:
        return lax.cond(lax.optimization_barrier(True), repeated, repeated, *arrays)

    return functools.partial(lax.platform_dependent, cpu=in_a_conditional, default=repeated)


def _places(axes: Sequence[_Axis], dtype: Any) -> jax.Array:
    """The `(x, y)` of each tap of each result: `[H', W', 1, kh, kw, 2]`."""
    y, x = (axis.places(dtype) for axis in axes)
    return jnp.stack(jnp.broadcast_arrays(x[:, None, None, :], y[:, None, None, :, None]), -1)


def _columns(features: jax.Array, points: Any, mask: Any, implementation: Any) -> jax.Array:
    """`[*B, H', W', kh * kw, C]`. Each tap is a query, and each group of offsets a head."""
    *size, heads, down, across = mask.shape[-5:]
    rank, channels = mask.ndim - 5, features.shape[-1]
    # JAX cannot tell that a symbolic `(h - 2) * (w - 2)` is not negative, but can of remainders.
    height, width = (length % check.MAX_INDEX for length in size)
    points, mask = (_relabelled(x, rank, height, width) for x in (points, mask))
    rows = (height * width * down * across, heads, 1, 1)
    sums = weighted_sums(
        features.reshape(*features.shape[:-1], heads, channels // heads),
        sharding.reshape(jnp.moveaxis(points, -4, -2), rank, *rows, 2),
        sharding.reshape(jnp.moveaxis(mask, -3, -1), rank, *rows),
        offset=0.0,
        implementation=implementation,
    )
    return _relabelled(
        sharding.reshape(sums, rank, height, width, down * across, channels), rank, *size
    )


def _relabelled(array: jax.Array, rank: int, *lengths: Any) -> jax.Array:
    """The same array, with other names for the symbolic lengths of its axes from `rank` on."""
    shape = (*array.shape[:rank], *lengths, *array.shape[rank + len(lengths) :])
    padding = [(0, new - old, 0) for new, old in zip(shape, array.shape, strict=True)]
    return array if shape == array.shape else lax.pad(array, jnp.zeros((), array.dtype), padding)


def _product(columns: jax.Array, kernel: jax.Array, groups: int) -> jax.Array:
    """`[*B, H', W', groups, O / groups]`, in the type of the sums."""
    *pixels, taps, _ = columns.shape
    inputs, outputs = kernel.shape[2], kernel.shape[3] // groups
    real = check.geometry_type(columns.dtype)
    if groups == 1:
        flat = columns.reshape(*pixels, taps * inputs), kernel.reshape(taps * inputs, outputs)
        return jnp.dot(*flat, preferred_element_type=real)[..., None, :]
    return jnp.einsum(
        "...kgc,kcgo->...go",
        columns.reshape(*pixels, taps, groups, inputs),
        kernel.reshape(taps, inputs, groups, outputs),
        preferred_element_type=real,
    )


def _by_group(faults: jax.Array, groups: int) -> jax.Array:
    """Sums the groups of offsets over each of the kernel's groups that they share channels with."""
    *pixels, offset_groups = faults.shape
    if offset_groups == 1:
        return faults
    if jax.export.is_symbolic_dim(groups) or jax.export.is_symbolic_dim(offset_groups):
        raise ValueError(
            f"With several groups of offsets, their number and the kernel's groups must be static, "
            f"but are {offset_groups} and {groups}."
        )
    parts = math.lcm(offset_groups, groups)
    of_parts = jnp.broadcast_to(faults[..., None], (*faults.shape, parts // offset_groups))
    return sharding.reshape(of_parts, len(pixels), groups, parts // groups).sum(-1)
