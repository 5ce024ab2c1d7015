"""A sampler's derivative in the boxes: a primitive linear in their tangent, and its transpose.

Their operands are the maps, the linear operand, and the boxes with their images and levels.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad

from jax_roipool._core import native
from jax_roipool._core.arguments import with_plain_booleans
from jax_roipool._core.custom_call import Call, Kernel
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import has_tangent, make_primitive
from jax_roipool._core.regions import Grid
from jax_roipool._ops.pool.cuda_calls import transposing
from jax_roipool._ops.sampling import xla as plain
from jax_roipool._ops.sampling.calls import (
    ATTRIBUTES,
    BOX_OPERANDS,
    pooled_results,
    reading_kernels,
)

_LINEAR = -1 - BOX_OPERANDS
_FULL_CARD_BLOCKS = 1024


def make_slope(
    name: str,
    samples: plain.Samples,
    is_position_sensitive: bool,
    kernels: Mapping[str, Kernel],
    adjoint_kernels: Mapping[str, Kernel],
) -> Callable[..., jax.Array | None]:
    """The `slope` for `define_linear`. JAX gets the boxes' gradient by transposing it."""
    tangent = functools.partial(_tangent, samples, is_position_sensitive)
    shared: dict[str, Any] = {
        "last_operand_rank": 1,
        "box_operands": 1 + BOX_OPERANDS,
        "composite": not kernels,
    }
    slope_p = make_primitive(
        Operator(
            name=f"roi_{name}_slope",
            kernels=kernels,
            results=functools.partial(pooled_results, is_position_sensitive),
            plain=tangent,
            **shared,
        )
    )
    adjoint_p = make_primitive(
        Operator(
            name=f"roi_{name}_slope_adjoint",
            kernels=adjoint_kernels,
            results=_corner_results,
            plain=functools.partial(_adjoint, tangent),
            **shared,
        )
    )
    # The two are each other's transpose, and have no derivative of their own.
    ad.primitive_transposes[slope_p] = functools.partial(_transpose, adjoint_p)
    ad.primitive_transposes[adjoint_p] = functools.partial(_transpose, slope_p)
    ad.primitive_jvps[slope_p] = ad.primitive_jvps[adjoint_p] = _refuse

    def slope(primals: Any, tangents: Any, **params: Any) -> Any:
        if not _moves_boxes(tangents, params):
            return None
        maps, per_box = primals[:-BOX_OPERANDS], primals[-BOX_OPERANDS:]
        return slope_p.bind(*maps, tangents[-BOX_OPERANDS], *per_box, **params)[0]

    return slope


def refuse_moving_boxes(_: Any, tangents: Any, **params: Any) -> None:
    """How the features' gradient moves with the boxes would be a second derivative."""
    if _moves_boxes(tangents, params):
        _refuse()


def _moves_boxes(tangents: Sequence[Any], params: dict[str, Any]) -> bool:
    return params["box_gradients"] and has_tangent(tangents[-BOX_OPERANDS])


def _tangent(
    samples: plain.Samples, is_position_sensitive: bool, *operands: jax.Array, **params: Any
) -> list[jax.Array]:
    *maps, tangent, boxes, image, level = operands
    samples = functools.partial(samples, with_slopes=True)

    def align(boxes: jax.Array) -> list[jax.Array]:
        return plain.sample(samples, is_position_sensitive, *maps, boxes, image, level, **params)

    tangents: list[jax.Array] = jax.jvp(align, [boxes], [tangent])[1]
    return tangents


def _adjoint(tangent: Callable[..., Any], *operands: jax.Array, **params: Any) -> list[jax.Array]:
    # The loops' lengths depend on the boxes, so JAX cannot transpose them: move each number.
    *maps, cotangent, boxes, image, level = operands
    maps = [with_plain_booleans(features).astype(boxes.dtype) for features in maps]

    def by_number(unit: jax.Array) -> jax.Array:
        [slope] = tangent(*maps, jnp.broadcast_to(unit, boxes.shape), boxes, image, level, **params)
        return jnp.where(slope != 0, slope * cotangent, 0).sum((-3, -2, -1))

    return [
        jnp.moveaxis(jax.lax.map(by_number, jnp.eye(boxes.shape[-1], dtype=boxes.dtype)), 0, -1)
    ]


def _corner_results(*operands: Any, **_: Any) -> Any:
    boxes = operands[-BOX_OPERANDS]
    return [(boxes.shape[-2:], boxes.dtype)]


def _adjoint_on_cuda(call: Call, *operands: jax.Array, **params: Any) -> list[jax.Array]:
    """If the boxes are too few to fill a card, several blocks share each."""
    cotangent = Grid(*operands[_LINEAR].shape[-4:])
    boxes, parts = math.prod(call.batch) * cotangent.items, 1
    if isinstance(boxes, int) and isinstance(cotangent.channels, int):
        pieces = math.prod(
            math.ceil(n / m) for n, m in zip(cotangent[1:], native.sizes.PATCH, strict=True)
        )
        parts = max(min(pieces, _FULL_CARD_BLOCKS // max(boxes, 1)), 1)
    return call(
        "jax_roipool_align_slope_adjoint_v2",
        *operands,
        workspaces=[((cotangent.items, parts, 4), call.results[0][1])],
        **{name: params[name] for name in ATTRIBUTES},
        channels_last=True,
    )


ALIGN_SLOPE_KERNELS = (
    reading_kernels("align_slope_v1"),
    reading_kernels("align_slope_adjoint_v1") | {"cuda": transposing(_adjoint_on_cuda)},
)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        "roi_align and its kin have no second derivative that involves the boxes. Pass them "
        "through jax.lax.stop_gradient."
    )


def _transpose(other: Primitive, cotangents: Sequence[Any], *operands: Any, **params: Any) -> Any:
    results: list[Any] = [None] * len(operands)
    if not isinstance(cotangents[0], ad.Zero):
        maps, per_box = operands[:_LINEAR], operands[-BOX_OPERANDS:]
        [results[_LINEAR]] = other.bind(*maps, *cotangents, *per_box, **params)
    return results
