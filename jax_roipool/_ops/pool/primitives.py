"""Max pooling, and its derivatives: a gather at the argmax, and that gather's adjoint.

The adjoint's custom calls say "scatter", as saved functions hold those names.
"""

from collections.abc import Sequence
from typing import Any

import jax

from jax_roipool._core.custom_call import Call, Result, direct, picked
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive, has_tangent, zero_tangent
from jax_roipool._core.regions import pooled_shape
from jax_roipool._ops.pool import xla as plain
from jax_roipool._ops.pool.argmax import NARROW, WIDE, cells_in_an_image, to_narrow, to_wide
from jax_roipool._ops.pool.cuda_calls import order_and_workspaces, transposing
from jax_roipool._ops.pool.operands import AtArgmax, Pooling, Settings


def _batch_rank(operands: Pooling | AtArgmax) -> int:
    return operands.image.ndim - 1


def _cells(settings: Settings) -> Any:
    return cells_in_an_image(settings.map_shape, settings.channels_last)


def _pool_results(operands: Pooling, settings: Settings) -> list[Result]:
    features, _, image = operands
    shape = pooled_shape(features, image, settings.output_size, settings.channels_last)
    return [(shape, dtype) for dtype in (features.dtype, settings.argmax_type) if dtype is not None]


def _pool_plainly(operands: Pooling, settings: Settings) -> list[jax.Array]:
    pooled, *argmax = plain.pool(operands, settings)
    if settings.argmax_type != NARROW:
        return [pooled, *argmax]
    return [pooled, to_narrow(argmax[0], operands.image, _cells(settings))]


_pool = direct("jax_roipool_pool_v1", "scale", "inclusive", "channels_last")
pool_p = NamedPrimitive(
    Operator[Pooling, Settings](
        name="roi_pool",
        batch_rank=_batch_rank,
        results=_pool_results,
        plain=_pool_plainly,
        kernels={"cpu": _pool, "cuda": transposing(_pool)},
        per_box=("boxes", "image"),
    )
)


def _wide_argmax(operands: AtArgmax, settings: Settings) -> jax.Array:
    return to_wide(operands.argmax, operands.image, _cells(settings))


def _gather(call: Call, operands: AtArgmax, settings: Settings) -> list[jax.Array]:
    arrays = operands.array, _wide_argmax(operands, settings)
    return call("jax_roipool_gather_v1", *arrays, channels_last=settings.channels_last)


def _gather_plainly(operands: AtArgmax, settings: Settings) -> list[jax.Array]:
    return [plain.gather(operands.array, _wide_argmax(operands, settings), settings.channels_last)]


_gather_p = NamedPrimitive(
    Operator[AtArgmax, Settings](
        name="roi_pool_gather",
        batch_rank=_batch_rank,
        results=lambda operands, _: [(operands.argmax.shape[-4:], operands.array.dtype)],
        plain=_gather_plainly,
        kernels={"cpu": _gather, "cuda": _gather},
        per_box=("argmax", "boxes", "image"),
    )
)


def _adjoint_on_cpu(call: Call, operands: AtArgmax, settings: Settings) -> list[jax.Array]:
    """A narrow argmax counts within its box's image, so the call then also takes `image`."""
    arrays = [
        operands.array,
        operands.argmax,
        *[operands.image] * (operands.argmax.dtype == NARROW),
    ]
    return call("jax_roipool_scatter_v1", *arrays, channels_last=settings.channels_last)


def _adjoint_on_cuda(call: Call, operands: AtArgmax, settings: Settings) -> list[jax.Array]:
    order, workspaces = order_and_workspaces(call, operands.array, operands.image)
    attributes = picked(settings, "scale", "inclusive")
    return call("jax_roipool_scatter_v3", *operands, order, workspaces=workspaces, **attributes)


def _adjoint_plainly(operands: AtArgmax, settings: Settings) -> list[jax.Array]:
    return [plain.adjoint(operands.array, _wide_argmax(operands, settings), settings)]


adjoint_p = NamedPrimitive(
    Operator[AtArgmax, Settings](
        name="roi_pool_adjoint",
        batch_rank=_batch_rank,
        results=lambda operands, settings: [(settings.map_shape, operands.array.dtype)],
        plain=_adjoint_plainly,
        kernels={"cpu": _adjoint_on_cpu, "cuda": transposing(_adjoint_on_cuda)},
    )
)


def _pool_jvp(
    operands: Pooling, tangents: Pooling, settings: Settings
) -> tuple[Sequence[Any], Sequence[Any]]:
    returns_argmax = settings.argmax_type is not None
    pooled, argmax = pool_p(
        operands, settings if returns_argmax else settings._replace(argmax_type=WIDE)
    )
    tangent = zero_tangent(pooled)
    if has_tangent(tangents.features):
        at_argmax = AtArgmax(tangents.features, argmax, operands.boxes, operands.image)
        [tangent] = _gather_p(at_argmax, settings)
    count = 1 + returns_argmax
    return [pooled, argmax][:count], [tangent, zero_tangent(argmax)][:count]


pool_p.define_jvp(_pool_jvp)
_gather_p.define_linear("array", adjoint_p.as_transpose("array"))
adjoint_p.define_linear("array", _gather_p.as_transpose("array"))
