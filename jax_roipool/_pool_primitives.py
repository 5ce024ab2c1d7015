"""Max pooling, and the gather and scatter that are its derivatives and each other's transpose."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jax_roipool._arguments import Shape
from jax_roipool._operator import Operator
from jax_roipool._primitive import define_linear, make_primitive, zero_tangent
from jax_roipool._regions import pooled_shape
from jax_roipool._xla import pool as plain


def _pool_results(
    features: Any, boxes: Any, image: Any, *, with_argmax: bool, **params: Any
) -> list[tuple[Shape, Any]]:
    shape = pooled_shape(features, image, **params)
    return [(shape, features.dtype), (shape, jnp.int32)][: 1 + with_argmax]


pool_p = make_primitive(
    Operator(
        name="roi_pool",
        target="jax_roipool_pool_v1",
        attributes=("scale", "inclusive", "channels_last"),
        results=_pool_results,
        plain=plain.pool,
        last_operand_rank=1,
        box_operands=2,
    )
)

gather_p = make_primitive(
    Operator(
        name="roi_pool_gather",
        target="jax_roipool_gather_v1",
        attributes=("channels_last",),
        results=lambda features, argmax, **_: [(argmax.shape[-4:], features.dtype)],
        plain=plain.gather,
        last_operand_rank=4,
        box_operands=1,
    )
)

scatter_p = make_primitive(
    Operator(
        name="roi_pool_scatter",
        target="jax_roipool_scatter_v1",
        attributes=("channels_last",),
        results=lambda pooled, argmax, *, map_shape, **_: [(map_shape, pooled.dtype)],
        plain=plain.scatter,
        last_operand_rank=4,
        accumulates=True,
    )
)


def _pool_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Any], *, with_argmax: bool, **params: Any
) -> tuple[list[jax.Array], list[Any]]:
    pooled, argmax = pool_p.bind(*primals, with_argmax=True, **params)
    if isinstance(tangents[0], ad.Zero):
        tangent = zero_tangent(pooled)
    else:
        [tangent] = gather_p.bind(
            tangents[0],
            argmax,
            channels_last=params["channels_last"],
            implementation=params["implementation"],
        )
    count = 1 + with_argmax
    return [pooled, argmax][:count], [tangent, zero_tangent(argmax)][:count]


def _transpose_gather(cotangents: Any, argmax: Any, avals: Any, **params: Any) -> Any:
    return scatter_p.bind(*cotangents, *argmax, map_shape=avals[0].shape[-4:], **params)


def _transpose_scatter(
    cotangents: Any, argmax: Any, avals: Any, *, map_shape: Shape, **params: Any
) -> Any:
    return gather_p.bind(*cotangents, *argmax, **params)


ad.primitive_jvps[pool_p] = _pool_jvp
define_linear(gather_p, 1, _transpose_gather)
define_linear(scatter_p, 1, _transpose_scatter)
