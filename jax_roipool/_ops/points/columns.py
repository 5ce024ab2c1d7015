"""Deformable convolution in two steps: our kernel samples the columns, and XLA multiplies them.

A result's column holds the channels that each of its taps reads.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import Implementation
from jax_roipool._core.regions import nan_where
from jax_roipool._ops.points.primitives import weighted_sums
from jax_roipool._ops.points.taps import Axis


def by_columns(
    axes: Sequence[Axis],
    implementation: Implementation,
    features: jax.Array,
    offsets: jax.Array,
    mask: jax.Array,
    kernel: jax.Array,
) -> jax.Array:
    pixels, taps = offsets.shape[:-1], kernel.shape[:2]
    offset_groups = mask.shape[-1] // math.prod(taps)
    offsets = offsets.reshape(*pixels, offset_groups, *taps, 2)
    # 0, or NaN if the offset is not finite. Such a tap is moved off the map, and its NaN is added
    # at the end: in the columns, the NaN would reach the kernel's gradient.
    faults = jnp.add(*jnp.unstack(0 * lax.stop_gradient(offsets), axis=-1))
    points = jnp.where(
        faults[..., None] == 0, _places(axes, offsets.dtype) + offsets[..., ::-1], -2
    )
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


def _places(axes: Sequence[Axis], dtype: Any) -> jax.Array:
    """The `(x, y)` of each tap of each result: `[H', W', 1, kh, kw, 2]`."""
    y, x = (axis.places(dtype) for axis in axes)
    return jnp.stack(jnp.broadcast_arrays(x[:, None, None, :], y[:, None, None, :, None]), -1)


def _columns(features: jax.Array, points: Any, mask: Any, implementation: Any) -> jax.Array:
    """`[*B, H', W', kh * kw, C]`. Each tap is a query, and each group of offsets a head."""
    *size, heads, down, across = mask.shape[-5:]
    rank, channels = mask.ndim - 5, features.shape[-1]
    # JAX cannot tell that a symbolic `(h - 2) * (w - 2)` is not negative, but it can tell that of a
    # product of remainders.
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
    """For each kernel group, sums the faults of the offset groups that share its channels."""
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
