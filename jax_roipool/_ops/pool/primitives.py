"""Max pooling, and its derivatives: a gather, and the adjoint of that, whose calls say "scatter".

After their array, those two take the argmax, and the boxes and images that it came from. On CUDA
the boxes tell each tile of the gradient which bins to look at.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jax_roipool._core.arguments import Shape
from jax_roipool._core.cuda_calls import tiled_gradient, transposing
from jax_roipool._core.custom_call import Call, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import define_linear, make_primitive, zero_tangent
from jax_roipool._core.regions import pooled_shape
from jax_roipool._ops.pool import xla as plain

_FIXED_OPERANDS = 3


def _pool_results(
    features: Any, boxes: Any, image: Any, *, with_argmax: bool, **params: Any
) -> list[tuple[Shape, Any]]:
    shape = pooled_shape(features, image, **params)
    return [(shape, features.dtype), (shape, jnp.int32)][: 1 + with_argmax]


def _adjoint_on_cuda(
    call: Call, *operands: jax.Array, scale: float, inclusive: bool, **_: Any
) -> list[jax.Array]:
    return tiled_gradient(
        call, "scatter", 3, operands, operands[-1], scale=scale, inclusive=inclusive
    )


pool_p = make_primitive(
    Operator(
        name="roi_pool",
        kernels={
            "cpu": direct("jax_roipool_pool_v1", "scale", "inclusive", "channels_last"),
            "cuda": transposing(direct("jax_roipool_pool_v2", "scale", "inclusive")),
        },
        results=_pool_results,
        plain=plain.pool,
        last_operand_rank=1,
        box_operands=2,
    )
)

_gather = direct("jax_roipool_gather_v1", "channels_last", operands=2)
_gather_p = make_primitive(
    Operator(
        name="roi_pool_gather",
        kernels={"cpu": _gather, "cuda": _gather},
        results=lambda features, argmax, *_, **__: [(argmax.shape[-4:], features.dtype)],
        plain=plain.gather,
        last_operand_rank=1,
        box_operands=_FIXED_OPERANDS,
    )
)

adjoint_p = make_primitive(
    Operator(
        name="roi_pool_adjoint",
        kernels={
            "cpu": direct("jax_roipool_scatter_v1", "channels_last", operands=2),
            "cuda": transposing(_adjoint_on_cuda),
        },
        results=lambda pooled, *_, map_shape, **__: [(map_shape, pooled.dtype)],
        plain=plain.adjoint,
        last_operand_rank=1,
    )
)


def _pool_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Any], *, with_argmax: bool, **params: Any
) -> tuple[list[jax.Array], list[Any]]:
    pooled, argmax = pool_p.bind(*primals, with_argmax=True, **params)
    if isinstance(tangents[0], ad.Zero):
        tangent = zero_tangent(pooled)
    else:
        [tangent] = _gather_p.bind(tangents[0], argmax, *primals[1:], **params)
    count = 1 + with_argmax
    return [pooled, argmax][:count], [tangent, zero_tangent(argmax)][:count]


def _transpose_gather(cotangents: Any, fixed: Any, avals: Any, **params: Any) -> Any:
    return adjoint_p.bind(*cotangents, *fixed, map_shape=avals[0].shape[-4:], **params)


def _transpose_adjoint(
    cotangents: Any, fixed: Any, avals: Any, *, map_shape: Shape, **params: Any
) -> Any:
    return _gather_p.bind(*cotangents, *fixed, **params)


ad.primitive_jvps[pool_p] = _pool_jvp
define_linear(_gather_p, _FIXED_OPERANDS, _transpose_gather)
define_linear(adjoint_p, _FIXED_OPERANDS, _transpose_adjoint)
