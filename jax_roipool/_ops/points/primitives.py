"""Weighted sums of bilinear reads at points: the primitive, its tangent, and their adjoints.

Values are `[*B, H, W, M, D]` for `M` heads, points `[*B, Q, M, L, P, 2]`, weights
`[*B, Q, M, L, P]`, and the sums `[*B, Q, M, D]`. With `map_sizes`, the values' cells are cut into
`L` levels, and points go from 0 to 1 across each. Without, the map is the one level, and points
are multiplied by `scale`. Then `offset` is subtracted, which gives a place in cells.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad

from jax_roipool._core import sharding
from jax_roipool._core.arguments import Implementation, check_limit, geometry_type, is_bytes
from jax_roipool._core.custom_call import Call, Kernel, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import define_linear, has_tangent, make_primitive
from jax_roipool._core.regions import MAX_MAP_SIDE, pooled_type
from jax_roipool._ops.points import xla as plain

MAX_CELLS = 2**30
MAX_CHANNELS = 2**28
_ATTRIBUTES = ("map_sizes", "scale", "offset", "clips")


def check_map(name: str, height: Any, width: Any, channels: Any) -> None:
    check_limit(f"The channels of {name}", channels, MAX_CHANNELS)
    check_limit(f"The height of {name}", height, MAX_MAP_SIDE)
    check_limit(f"The width of {name}", width, MAX_MAP_SIDE)
    check_limit(f"H*W of {name}", height * width, MAX_CELLS)


def weighted_sums(
    values: jax.Array,
    points: jax.Array,
    weights: jax.Array,
    *,
    map_sizes: Sequence[tuple[int, int]] = (),
    scale: float = 1.0,
    offset: float = 0.5,
    clips: bool = False,
    implementation: Implementation,
) -> jax.Array:
    real = geometry_type(values.dtype)
    operands = [values, points.astype(real), weights.astype(real)]
    sums: list[jax.Array] = _sums_p.bind(
        *sharding.agree(operands, values.ndim - 4),
        map_shape=values.shape[-4:-2],
        map_sizes=tuple(side for size in map_sizes for side in size),
        scale=scale,
        offset=offset,
        clips=clips,
        implementation=implementation,
    )
    return sums[0]


def _like_sums(values: Any, *operands: Any, **_: Any) -> Any:
    return [((operands[-1].shape[-4], *values.shape[-2:]), pooled_type(values.dtype))]


def _like_points_and_weights(*operands: Any, **_: Any) -> Any:
    points, weights = operands[-2:]
    return [(points.shape[-5:], points.dtype), (weights.shape[-4:], weights.dtype)]


def _like_values(cotangent: Any, *_: Any, map_shape: Any, **__: Any) -> Any:
    return [((*map_shape, *cotangent.shape[-2:]), cotangent.dtype)]


def _adjoint_on_cuda(call: Call, *operands: jax.Array, **params: Any) -> list[jax.Array]:
    """It adds up in 64-bit integers, scaled by an exponent for each head of each cell."""
    [(shape, dtype)] = call.results
    words = (*shape, geometry_type(dtype).itemsize // 2), np.int32
    return call(
        "jax_roipool_points_fixed_adjoint_v1",
        *operands,
        workspaces=[words, (shape[:-1], np.int32)],
        **{name: params[name] for name in _ATTRIBUTES},
    )


def _primitive(
    name: str, results: Any, function: Any, query_operands: int, on_cuda: Kernel | None = None
) -> Primitive:
    of_floats = direct(f"jax_roipool_{name}_v1", *_ATTRIBUTES)

    def kernel(call: Call, *operands: jax.Array, **params: Any) -> Any:
        """Bytes have few channels, which XLA's gather reads well enough, and with no copy."""
        if is_bytes(operands[0].dtype):
            return function(*operands, **params)
        return of_floats(call, *operands, **params)

    return make_primitive(
        Operator(
            name=f"sample_{name}",
            kernels={"cpu": kernel, "cuda": on_cuda or kernel},
            results=results,
            plain=function,
            last_operand_rank=4,
            box_operands=query_operands,
        )
    )


# The operands of each end with the points and the weights. Before those come:
# the values;
_sums_p = _primitive("points", _like_sums, plain.sums, 2)
# the sums' cotangent;
_adjoint_p = _primitive("points_adjoint", _like_values, plain.adjoint, 0, _adjoint_on_cuda)
# the values, and the tangents of the points and weights;
_tangent_p = _primitive("points_tangent", _like_sums, plain.tangent, 4)
# the values, and the sums' cotangent.
_slope_adjoint_p = _primitive(
    "points_slope_adjoint", _like_points_and_weights, plain.slope_adjoint, 3
)


def _transposed_by(other: Primitive) -> Callable[..., Any]:
    return lambda cotangents, fixed, _, **params: other.bind(*cotangents, *fixed, **params)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        "sample_points, deformable_attention and deformable_conv have no second derivative that "
        "involves the points, offsets, weights or mask. Pass those through jax.lax.stop_gradient."
    )


def _slope_of_sums(primals: Any, tangents: Any, **params: Any) -> Any:
    if not has_tangent(*tangents[-2:]):
        return None
    values, *fixed = primals
    return _tangent_p.bind(values, *map(ad.instantiate_zeros, tangents[-2:]), *fixed, **params)[0]


def _slope_of_adjoint(_: Any, tangents: Any, **__: Any) -> None:
    if has_tangent(*tangents[-2:]):
        _refuse()


def _transpose_tangent(cotangents: Any, values: Any, *operands: Any, **params: Any) -> list[Any]:
    if isinstance(cotangents[0], ad.Zero):
        return [None] * 5
    gradients = _slope_adjoint_p.bind(values, *cotangents, *operands[2:], **params)
    wanted = zip(gradients, map(ad.is_undefined_primal, operands[:2]), strict=True)
    return [None, *(gradient if needed else None for gradient, needed in wanted), None, None]


def _transpose_slope_adjoint(cotangents: Any, values: Any, *operands: Any, **params: Any) -> Any:
    tangents = map(ad.instantiate_zeros, cotangents)
    return [None, *_tangent_p.bind(values, *tangents, *operands[1:], **params), None, None]


# With the points and weights held still, the sums and their adjoint are linear, to any order.
define_linear(_sums_p, 2, _transposed_by(_adjoint_p), _slope_of_sums)
define_linear(_adjoint_p, 2, _transposed_by(_sums_p), _slope_of_adjoint)
ad.primitive_jvps[_tangent_p] = ad.primitive_jvps[_slope_adjoint_p] = _refuse
ad.primitive_transposes[_tangent_p] = _transpose_tangent
ad.primitive_transposes[_slope_adjoint_p] = _transpose_slope_adjoint
