"""Weighted sums of bilinear reads at points: the primitive, its tangent, and their adjoints."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core.arguments import Implementation, check_limit, geometry_type, is_bytes
from jax_roipool._core.custom_call import Call, Kernel, Result, direct, picked
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive, as_arrays, has_tangent
from jax_roipool._core.regions import MAX_MAP_SIDE, pooled_type
from jax_roipool._ops.points import xla as plain
from jax_roipool._ops.points.operands import Moved, Pulled, Reads, Settings, Spread, Summed

MAX_CELLS = 2**30
MAX_CHANNELS = 2**28
_SUMS_CALL = "jax_roipool_points_v1"
_ATTRIBUTES = ("map_sizes", "scale", "offset", "clips")
_NO_SECOND_DERIVATIVE = (
    "sample_points, deformable_attention and deformable_conv have no second derivative that "
    "involves the points, offsets, weights or mask. Pass those through jax.lax.stop_gradient."
)


def check_map(name: str, height: Any, width: Any, channels: Any) -> None:
    check_limit(f"The channels of {name}", channels, MAX_CHANNELS)
    check_limit(f"The height of {name}", height, MAX_MAP_SIDE)
    check_limit(f"The width of {name}", width, MAX_MAP_SIDE)
    check_limit(f"H*W of {name}", height * width, MAX_CELLS)


def weighted_sums(
    values: jax.Array,
    points: jax.Array,
    weights: jax.Array | None,
    *,
    map_sizes: Sequence[tuple[int, int]] = (),
    scale: float = 1.0,
    offset: float = 0.5,
    clips: bool = False,
    implementation: Implementation,
) -> jax.Array:
    real = geometry_type(values.dtype)
    settings = Settings(
        map_shape=values.shape[-4:-2],
        map_sizes=tuple(side for size in map_sizes for side in size),
        scale=scale,
        offset=offset,
        clips=clips,
        is_weighted=weights is not None,
        implementation=implementation,
    )
    weights = jnp.ones_like(points[..., 0]) if weights is None else weights
    return _sums_p(Summed(values, Reads(points.astype(real), weights.astype(real))), settings)[0]


def _batch_rank(operands: Summed | Spread | Moved | Pulled) -> int:
    return operands.reads.weights.ndim - 4


def _like_sums(operands: Summed | Moved, _: Settings) -> list[Result]:
    queries, values = operands.reads.weights.shape[-4], operands.values
    return [((queries, *values.shape[-2:]), pooled_type(values.dtype))]


def _like_reads(operands: Pulled, _: Settings) -> list[Result]:
    points, weights = operands.reads
    return [(points.shape[-5:], points.dtype), (weights.shape[-4:], weights.dtype)]


def _like_values(operands: Spread, settings: Settings) -> list[Result]:
    return [((*settings.map_shape, *operands.cotangent.shape[-2:]), operands.cotangent.dtype)]


def _reading_kernels(target: str, for_bytes: Callable[..., list[jax.Array]]) -> dict[str, Kernel]:
    """Maps of bytes have few channels, which XLA's gather reads well enough, and with no copy."""

    def kernel(call: Call, operands: Summed | Moved | Pulled, settings: Settings) -> Any:
        if is_bytes(operands.values.dtype):
            return for_bytes(operands, settings)
        return direct(target, *_ATTRIBUTES)(call, operands, settings)

    return {"cpu": kernel, "cuda": kernel}


def _without_a_lone_head(kernel: Kernel) -> Kernel:
    """For a result of one head and one channel, has the call leave out the axis of the heads.

    Otherwise XLA would copy the whole result when the caller drops that axis.
    """

    def wrapped(call: Call, operands: Summed | Spread, settings: Settings) -> Any:
        [(shape, dtype)] = call.results
        if shape[-2:] != (1, 1):
            return kernel(call, operands, settings)
        [result] = kernel(call.giving((shape[:-1], dtype)), operands, settings)
        return [result.reshape(*call.batch, *shape)]

    return wrapped


_sum_kernels = _reading_kernels(_SUMS_CALL, plain.sums)


def _sums_on_cpu(call: Call, operands: Summed, settings: Settings) -> Any:
    """Weights that are all 1 are left out, which spares XLA writing them."""
    if settings.is_weighted or is_bytes(operands.values.dtype):
        return _sum_kernels["cpu"](call, operands, settings)
    return call(
        _SUMS_CALL, operands.values, operands.reads.points, **picked(settings, *_ATTRIBUTES)
    )


def _adjoint_on_cuda(call: Call, operands: Spread, settings: Settings) -> list[jax.Array]:
    """The kernel adds up in 64-bit integers, scaled by an exponent for each head of each cell."""
    [(shape, dtype)] = call.results
    words = (*shape, geometry_type(dtype).itemsize // 2), np.int32
    return call(
        "jax_roipool_points_fixed_adjoint_v1",
        operands.cotangent,
        *operands.reads,
        workspaces=[words, (shape[:-1], np.int32)],
        **picked(settings, *_ATTRIBUTES),
    )


_sums_p = NamedPrimitive(
    Operator[Summed, Settings](
        name="sample_points",
        batch_rank=_batch_rank,
        results=_like_sums,
        plain=plain.sums,
        kernels=_sum_kernels | {"cpu": _without_a_lone_head(_sums_on_cpu)},
        per_box=("reads",),
    )
)
_adjoint_p = NamedPrimitive(
    Operator[Spread, Settings](
        name="sample_points_adjoint",
        batch_rank=_batch_rank,
        results=_like_values,
        plain=plain.adjoint,
        kernels={
            "cpu": _without_a_lone_head(direct("jax_roipool_points_adjoint_v1", *_ATTRIBUTES)),
            "cuda": _adjoint_on_cuda,
        },
    )
)
_tangent_p = NamedPrimitive(
    Operator[Moved, Settings](
        name="sample_points_tangent",
        batch_rank=_batch_rank,
        results=_like_sums,
        plain=plain.tangent,
        kernels=_reading_kernels("jax_roipool_points_tangent_v1", plain.tangent),
        per_box=("tangents", "reads"),
    )
)
_slope_adjoint_p = NamedPrimitive(
    Operator[Pulled, Settings](
        name="sample_points_slope_adjoint",
        batch_rank=_batch_rank,
        results=_like_reads,
        plain=plain.slope_adjoint,
        kernels=_reading_kernels("jax_roipool_points_slope_adjoint_v1", plain.slope_adjoint),
        per_box=("cotangent", "reads"),
    )
)


def _transpose_sums(cotangents: list[jax.Array], operands: Summed, settings: Settings) -> Any:
    return _adjoint_p(Spread(cotangents[0], operands.reads), settings)[0]


def _transpose_adjoint(cotangents: list[jax.Array], operands: Spread, settings: Settings) -> Any:
    return _sums_p(Summed(cotangents[0], operands.reads), settings)[0]


def _slope_of_sums(operands: Summed, tangents: Summed, settings: Settings) -> jax.Array | None:
    if not has_tangent(*tangents.reads):
        return None
    moved = Moved(operands.values, as_arrays(tangents.reads), operands.reads)
    return _tangent_p(moved, settings)[0]


def _refuse_moving_reads(_operands: Spread, tangents: Spread, _settings: Settings) -> None:
    if has_tangent(*tangents.reads):
        raise NotImplementedError(_NO_SECOND_DERIVATIVE)


def _transpose_tangent(cotangents: list[jax.Array], operands: Moved, settings: Settings) -> Any:
    pulled = Pulled(operands.values, cotangents[0], operands.reads)
    return Reads(*_slope_adjoint_p(pulled, settings))


def _transpose_slope_adjoint(
    cotangents: list[jax.Array], operands: Pulled, settings: Settings
) -> Any:
    moved = Moved(operands.values, Reads(*cotangents), operands.reads)
    return _tangent_p(moved, settings)[0]


# With the points and weights held still, the sums and their adjoint are linear, to any order.
_sums_p.define_linear("values", _transpose_sums, _slope_of_sums)
_adjoint_p.define_linear("cotangent", _transpose_adjoint, _refuse_moving_reads)
_tangent_p.define_transpose("tangents", _transpose_tangent)
_tangent_p.define_no_jvp(_NO_SECOND_DERIVATIVE)
_slope_adjoint_p.define_transpose("cotangent", _transpose_slope_adjoint)
_slope_adjoint_p.define_no_jvp(_NO_SECOND_DERIVATIVE)
