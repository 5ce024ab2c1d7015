"""Caffe2's RoIScorePool."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation, Layout, geometry_type
from jax_roipool._core.custom_call import direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.staging import staged


def roi_score_pool(
    scores: ArrayInput,
    num_classes: int,
    *,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> jax.Array:
    """Sums scores into one total for each row and class, as Caffe2's `RoIScorePool` does.

    Entry `(n, k)` sums, over all inputs and positions, the channels `c` with
    `c % num_classes == k`. Sums are taken in float32, or in float64 for float64 scores.

    Args:
      scores: an array `[N, C]`, `[N, L, C]` or `[N, H, W, C]`, or a sequence of such arrays with
        the same `N`. Their channel counts may differ, and need not be multiples of `num_classes`.
      num_classes: the number of classes.
      layout: `"NCHW"` if the channels are axis 1.
      implementation: `"native"`, `"xla"`, or `None` for native. Only the CPU has a kernel, and
        elsewhere every value means plain JAX.

    Returns:
      `[N, num_classes]` of the scores' type.

    Raises:
      ValueError: if the arrays differ in `N` or have another rank, or `num_classes` is not
        positive.
      TypeError: if the scores are not floats.

    Examples:
      >>> roi_score_pool([jnp.array([[1.0, 2.0, 4.0]]), jnp.ones((1, 5, 5, 2))], 2).tolist()
      [[30.0, 27.0]]
    """
    arrays = [check.float_array("scores", x) for x in check.one_or_several("scores", scores, 2)]
    if any(x.ndim not in (2, 3, 4) or x.shape[0] != arrays[0].shape[0] for x in arrays):
        raise ValueError(
            "scores must have 2 to 4 axes each and the same first axis, but got shapes "
            f"{[x.shape for x in arrays]}."
        )
    settings = _Settings(
        classes=check.integer("num_classes", num_classes),
        channels_last=check.is_channels_last(layout),
        implementation=check.implementation(implementation),
    )
    return _sum_by_class(arrays, settings=settings)


class _Scores(NamedTuple):
    scores: jax.Array  # [*B, positions, channels], or channels first


class _Settings(NamedTuple):
    classes: int
    channels_last: bool
    implementation: Implementation


@staged
def _sum_by_class(arrays: Sequence[jax.Array], *, settings: _Settings) -> jax.Array:
    channels_last = settings.channels_last
    dtype = jnp.result_type(*arrays)

    def of_one(array: jax.Array) -> Any:
        rows, *axes = array.shape
        channels = axes.pop(-1 if channels_last else 0)
        positions = math.prod(axes)
        shape = (positions, channels) if channels_last else (channels, positions)
        return _class_sums_p(_Scores(array.astype(dtype).reshape(rows, *shape)), settings)[0]

    total: jax.Array = functools.reduce(jnp.add, map(of_one, sharding.agree(arrays, 1)))
    return total.astype(dtype)


def _class_sums(operands: _Scores, settings: _Settings) -> list[jax.Array]:
    scores, classes = operands.scores, settings.classes
    totals = scores.sum(-2 if settings.channels_last else -1, geometry_type(scores.dtype))
    *batch, channels = totals.shape
    repeats = (channels + classes - 1) // classes
    totals = jnp.pad(totals, [*[(0, 0)] * len(batch), (0, repeats * classes - channels)])
    return [totals.reshape(*batch, repeats, classes).sum(-2)]


_class_sums_p = NamedPrimitive(
    Operator[_Scores, _Settings](
        name="roi_score_pool",
        batch_rank=lambda operands: operands.scores.ndim - 2,
        results=lambda x, settings: [((settings.classes,), geometry_type(x.scores.dtype))],
        plain=_class_sums,
        kernels={"cpu": direct("jax_roipool_score_pool_v1", "channels_last")},
        composite=True,  # XLA's own sums are fast on accelerators
    )
)


def _transpose(cotangents: list[jax.Array], operands: _Scores, settings: _Settings) -> jax.Array:
    """Each score gets the cotangent of its channel's class."""
    scores, channels_last = operands.scores, settings.channels_last
    channels = scores.shape[-1 if channels_last else -2]
    repeated = jnp.tile(cotangents[0].astype(scores.dtype), channels // settings.classes + 1)
    per_channel = jnp.expand_dims(repeated[..., :channels], -2 if channels_last else -1)
    return jnp.broadcast_to(per_channel, scores.shape)


_class_sums_p.define_linear("scores", _transpose)
