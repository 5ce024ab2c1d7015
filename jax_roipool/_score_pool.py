"""Caffe2's RoIScorePool."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool import _arguments as check
from jax_roipool import _sharding
from jax_roipool._arguments import ArrayInput, Layout
from jax_roipool._custom_call import direct
from jax_roipool._operator import Operator
from jax_roipool._primitive import define_linear, make_primitive
from jax_roipool._xla import score_pool as plain

# Takes [*B, positions, channels], or channels first.
_class_sums_p = make_primitive(
    Operator(
        name="roi_score_pool",
        kernels={"cpu": direct("jax_roipool_score_pool_v1", "channels_last")},
        results=lambda scores, *, classes, **_: [((classes,), check.geometry_type(scores.dtype))],
        plain=plain.class_sums,
        last_operand_rank=2,
        composite=True,  # XLA's own sums are fast on accelerators
    )
)


def _transpose(
    cotangents: Any, fixed: Any, avals: Any, *, classes: int, channels_last: bool, **_: Any
) -> list[jax.Array]:
    [cotangent], [scores] = cotangents, avals
    channels = scores.shape[-1 if channels_last else -2]
    per_channel = jnp.tile(cotangent.astype(scores.dtype), channels // classes + 1)[..., :channels]
    return [
        jnp.broadcast_to(jnp.expand_dims(per_channel, -2 if channels_last else -1), scores.shape)
    ]


define_linear(_class_sums_p, 0, _transpose)


def roi_score_pool(scores: ArrayInput, num_classes: int, *, layout: Layout = "NHWC") -> jax.Array:
    """Sums scores into one for each row and class, as Caffe2's `RoIScorePool` does.

    Entry `(n, k)` sums, over all inputs and positions, the channels `c` with
    `c % num_classes == k`. Sums are taken in float32, or in float64 for float64 scores.

    Args:
      scores: an array `[N, C]`, `[N, L, C]` or `[N, H, W, C]`, or a sequence of such arrays with
        the same `N`. Their channel counts may differ, and need not be multiples of `num_classes`.
      num_classes: the number of classes.
      layout: `"NCHW"` if the channels are axis 1.

    Returns:
      `[N, num_classes]` of the scores' type.

    Example:
      >>> roi_score_pool([jnp.array([[1.0, 2.0, 4.0]]), jnp.ones((1, 5, 5, 2))], 2).tolist()
      [[30.0, 27.0]]
    """
    arrays = [check.float_array("scores", x) for x in check.one_or_several("scores", scores, 2)]
    if any(x.ndim not in (2, 3, 4) or x.shape[0] != arrays[0].shape[0] for x in arrays):
        raise ValueError(
            "scores must have 2 to 4 axes each and the same first axis, but got shapes "
            f"{[x.shape for x in arrays]}."
        )
    pooled: jax.Array = _sum_by_class(
        arrays, check.integer("num_classes", num_classes), check.is_channels_last(layout)
    )
    return pooled


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _sum_by_class(arrays: Sequence[jax.Array], classes: int, channels_last: bool) -> jax.Array:
    dtype = jnp.result_type(*arrays)

    def of_one(array: jax.Array) -> Any:
        rows, *axes = array.shape
        channels = axes.pop(-1 if channels_last else 0)
        positions = math.prod(axes)
        shape = (positions, channels) if channels_last else (channels, positions)
        return _class_sums_p.bind(
            array.astype(dtype).reshape(rows, *shape),
            classes=classes,
            channels_last=channels_last,
            implementation=None,
        )[0]

    total: jax.Array = functools.reduce(jnp.add, map(of_one, _sharding.agree(arrays, 1)))
    return total.astype(dtype)
