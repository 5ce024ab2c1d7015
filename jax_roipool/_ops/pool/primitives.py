"""Max pooling, and its derivatives: a gather, and the adjoint of that, whose calls say "scatter".

After their array, those two take the argmax, and the boxes and images that it came from. On CUDA
the boxes tell each tile of the gradient which bins to look at.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import ad

from jax_roipool._core.arguments import Shape
from jax_roipool._core.custom_call import Call, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import define_linear, make_primitive, zero_tangent
from jax_roipool._core.regions import pooled_shape
from jax_roipool._ops.pool import xla as plain
from jax_roipool._ops.pool.argmax import NARROW, WIDE, cells_in_an_image, to_narrow, to_wide
from jax_roipool._ops.pool.cuda_calls import tiled_gradient, transposing

_FIXED_OPERANDS = 3


def _pool_results(
    features: Any, boxes: Any, image: Any, *, argmax_type: Any, **params: Any
) -> list[tuple[Shape, Any]]:
    shape = pooled_shape(features, image, **params)
    return [(shape, dtype) for dtype in (features.dtype, argmax_type) if dtype is not None]


def _pool_plainly(*operands: jax.Array, argmax_type: Any, **params: Any) -> list[jax.Array]:
    pooled, *argmax = plain.pool(*operands, with_argmax=argmax_type is not None, **params)
    if argmax_type != NARROW:
        return [pooled, *argmax]
    cells = cells_in_an_image(operands[0].shape, params["channels_last"])
    return [pooled, to_narrow(argmax[0], operands[-1], cells)]


_pool = direct("jax_roipool_pool_v1", "scale", "inclusive", "channels_last")
pool_p = make_primitive(
    Operator(
        name="roi_pool",
        kernels={"cpu": _pool, "cuda": transposing(functools.partial(_pool, channels_last=True))},
        results=_pool_results,
        plain=_pool_plainly,
        last_operand_rank=1,
        box_operands=2,
    )
)


def _widening(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a kernel or a plain version whose last operands are an array, argmax, boxes and image."""

    def with_wide_argmax(*operands: Any, **params: Any) -> Any:
        *call, array, argmax, boxes, image = operands
        cells = cells_in_an_image(params.get("map_shape", array.shape), params["channels_last"])
        return function(*call, array, to_wide(argmax, image, cells), boxes, image, **params)

    return with_wide_argmax


_gather = _widening(direct("jax_roipool_gather_v1", "channels_last", operands=2))
_gather_p = make_primitive(
    Operator(
        name="roi_pool_gather",
        kernels={"cpu": _gather, "cuda": _gather},
        results=lambda features, argmax, *_, **__: [(argmax.shape[-4:], features.dtype)],
        plain=_widening(plain.gather),
        last_operand_rank=1,
        box_operands=_FIXED_OPERANDS,
    )
)


def _adjoint_on_cpu(call: Call, *operands: jax.Array, channels_last: bool, **_: Any) -> Any:
    cotangent, argmax, _boxes, image = operands
    images = [image] * (argmax.dtype == NARROW)
    return call("jax_roipool_scatter_v1", cotangent, argmax, *images, channels_last=channels_last)


def _adjoint_on_cuda(
    call: Call, *operands: jax.Array, scale: float, inclusive: bool, **_: Any
) -> Any:
    target = "jax_roipool_scatter_v3"
    return tiled_gradient(call, target, operands, operands[-1], scale=scale, inclusive=inclusive)


adjoint_p = make_primitive(
    Operator(
        name="roi_pool_adjoint",
        kernels={"cpu": _adjoint_on_cpu, "cuda": transposing(_adjoint_on_cuda)},
        results=lambda pooled, *_, map_shape, **__: [(map_shape, pooled.dtype)],
        plain=_widening(plain.adjoint),
        last_operand_rank=1,
    )
)


def _pool_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Any], *, argmax_type: Any, **params: Any
) -> tuple[list[jax.Array], list[Any]]:
    needed = WIDE if argmax_type is None else argmax_type
    pooled, argmax = pool_p.bind(*primals, argmax_type=needed, **params)
    if isinstance(tangents[0], ad.Zero):
        tangent = zero_tangent(pooled)
    else:
        [tangent] = _gather_p.bind(tangents[0], argmax, *primals[1:], **params)
    count = 1 + (argmax_type is not None)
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
