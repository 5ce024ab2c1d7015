"""Deformable convolution in one step on the CPU, by a kernel that never writes all the columns.

cpp/cpu/points/convolution.cc explains the kernel. Its derivatives are those of columns.py.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Call, Result
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.sharding import over_batch
from jax_roipool._core.staging import standard_promotion
from jax_roipool._ops.points.columns import by_columns
from jax_roipool._ops.points.taps import Axis

# The kernel's scratch holds a copy of the weights, and each thread a panel's channels and outputs.
_MOST_WEIGHTS = 2**23
_MOST_CHANNELS = 2**14


def suits_panels(axes: tuple[Axis, ...], features: jax.Array, kernel: jax.Array) -> bool:
    """Whether the kernel applies: to float32, one group of weights, and static, moderate sizes."""
    if not all(isinstance(size, int) for size in (*kernel.shape, *(x.start for x in axes))):
        return False
    *taps, inputs, outputs = kernel.shape
    return (
        features.dtype == np.float32
        and features.shape[-1] == inputs
        and max(inputs, outputs) <= _MOST_CHANNELS
        and math.prod(taps) * inputs * max(outputs, 16) <= _MOST_WEIGHTS
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def by_panels(
    axes: tuple[Axis, ...],
    implementation: Implementation,
    features: jax.Array,
    offsets: jax.Array,
    mask: jax.Array,
    kernel: jax.Array,
) -> jax.Array:
    shared = lax.expand_dims(kernel, range(features.ndim - 3))
    return _convolve_p(_Layer(features, offsets, mask, shared), _Settings(axes, implementation))[0]


@functools.partial(by_panels.defjvp, symbolic_zeros=True)
@standard_promotion()
def _jvp(
    axes: tuple[Axis, ...], implementation: Implementation, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    """Only the arrays that move are differentiated, as the others may have no such derivative."""
    moving = {i: x for i, x in enumerate(tangents) if not isinstance(x, SymbolicZero)}

    def of_moving(moved: dict[int, jax.Array]) -> jax.Array:
        return by_columns(axes, implementation, *(moved.get(i, x) for i, x in enumerate(primals)))

    _, tangent = jax.jvp(of_moving, [{i: primals[i] for i in moving}], [moving])
    return by_panels(axes, implementation, *primals), tangent


class _Layer(NamedTuple):
    features: jax.Array  # [*B, H, W, C]
    offsets: jax.Array  # [*B, H', W', G * kh * kw * 2]
    mask: jax.Array  # [*B, H', W', G * kh * kw]
    kernel: jax.Array  # [*B, kh, kw, C, O]


class _Settings(NamedTuple):
    axes: tuple[Axis, ...]
    implementation: Implementation


def _results(layer: _Layer, _: _Settings) -> list[Result]:
    return [((*layer.mask.shape[-3:-1], layer.kernel.shape[-1]), layer.features.dtype)]


def _plain(layer: _Layer, settings: _Settings) -> list[jax.Array]:
    batch = layer.mask.shape[:-3]
    layer = layer._replace(
        kernel=jnp.broadcast_to(layer.kernel, (*batch, *layer.kernel.shape[-4:]))
    )
    return [over_batch(functools.partial(by_columns, *settings), len(batch))(*layer)]


def _on_cpu(call: Call, layer: _Layer, settings: _Settings) -> list[jax.Array]:
    down, across = ((axis.start, axis.stride, axis.dilation) for axis in settings.axes)
    return call("jax_roipool_deformable_conv_v1", *layer, down=down, across=across)


_convolve_p = NamedPrimitive(
    Operator[_Layer, _Settings](
        name="deformable_conv",
        batch_rank=lambda layer: layer.mask.ndim - 3,
        results=_results,
        plain=_plain,
        kernels={"cpu": _on_cpu},
        composite=True,
        shareable=("kernel",),
    )
)
