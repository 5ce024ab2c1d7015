"""RoI Align's derivative in the boxes: a primitive linear in their tangent, and its transpose.

Their operands are the maps, the linear operand, and the boxes with their images and levels.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad

from jax_roipool._core.arguments import with_plain_booleans
from jax_roipool._core.cuda_calls import transposing
from jax_roipool._core.custom_call import Call
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._core.regions import Grid
from jax_roipool._ops.sampling import xla as plain
from jax_roipool._ops.sampling.primitives import (
    ATTRIBUTES,
    BOX_OPERANDS,
    adjoint_p,
    align_p,
    pooled_results,
    reading_kernels,
)

_LINEAR = -1 - BOX_OPERANDS
# The rows and columns of bins, and the channels, that a CUDA block takes at a time.
_PIECE = 16, 16, 128
_FULL_CARD_BLOCKS = 1024


def _tangent(*operands: jax.Array, **params: Any) -> list[jax.Array]:
    *maps, tangent, boxes, image, level = operands
    samples = functools.partial(plain.upright_samples, with_slopes=True)

    def align(boxes: jax.Array) -> list[jax.Array]:
        return plain.sample(samples, False, *maps, boxes, image, level, **params)

    tangents: list[jax.Array] = jax.jvp(align, [boxes], [tangent])[1]
    return tangents


def _adjoint(*operands: jax.Array, **params: Any) -> list[jax.Array]:
    # The loops' lengths depend on the boxes, so JAX cannot transpose them: move each corner.
    *maps, cotangent, boxes, image, level = operands
    maps = [with_plain_booleans(features).astype(boxes.dtype) for features in maps]

    def by_corner(unit: jax.Array) -> jax.Array:
        [slope] = _tangent(
            *maps, jnp.broadcast_to(unit, boxes.shape), boxes, image, level, **params
        )
        return jnp.where(slope != 0, slope * cotangent, 0).sum((-3, -2, -1))

    return [jnp.moveaxis(jax.lax.map(by_corner, jnp.eye(4, dtype=boxes.dtype)), 0, -1)]


def _corner_results(*operands: Any, **_: Any) -> Any:
    boxes = operands[-BOX_OPERANDS]
    return [(boxes.shape[-2:], boxes.dtype)]


def _adjoint_on_cuda(call: Call, *operands: jax.Array, **params: Any) -> list[jax.Array]:
    """If the boxes are too few to fill a card, several blocks share each."""
    cotangent = Grid(*operands[_LINEAR].shape[-4:])
    boxes, parts = math.prod(call.batch) * cotangent.items, 1
    if isinstance(boxes, int) and isinstance(cotangent.channels, int) and not call.keeps_old_calls:
        pieces = math.prod(math.ceil(n / m) for n, m in zip(cotangent[1:], _PIECE, strict=True))
        parts = min(pieces, _FULL_CARD_BLOCKS // max(boxes, 1))
    shares = [((cotangent.items, parts, 4), call.results[0][1])] if parts > 1 else []
    return call(
        f"jax_roipool_align_slope_adjoint_v{2 if shares else 1}",
        *operands,
        workspaces=shares,
        **{name: params[name] for name in ATTRIBUTES},
        channels_last=True,
    )


_slope_p, _slope_adjoint_p = (
    make_primitive(
        Operator(
            name=f"roi_{name}",
            kernels=reading_kernels(f"{name}_v1") | own_kernels,
            results=results,
            plain=function,
            last_operand_rank=1,
            box_operands=1 + BOX_OPERANDS,
        )
    )
    for name, results, function, own_kernels in [
        ("align_slope", pooled_results, _tangent, {}),
        ("align_slope_adjoint", _corner_results, _adjoint, {"cuda": transposing(_adjoint_on_cuda)}),
    ]
)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        "roi_align has no second derivative that involves the boxes. Pass them through "
        "jax.lax.stop_gradient, or leave box_gradients=False."
    )


def _transpose(other: Primitive, cotangents: Sequence[Any], *operands: Any, **params: Any) -> Any:
    results: list[Any] = [None] * len(operands)
    if not isinstance(cotangents[0], ad.Zero):
        maps, per_box = operands[:_LINEAR], operands[-BOX_OPERANDS:]
        [results[_LINEAR]] = other.bind(*maps, *cotangents, *per_box, **params)
    return results


def _moves_boxes(tangents: Sequence[Any], params: dict[str, Any]) -> bool:
    return params["box_gradients"] and not isinstance(tangents[-BOX_OPERANDS], ad.Zero)


def _align_jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    """The features' part of the tangent, plus the boxes' part."""
    results, [tangent] = _align_jvp_in_features(primals, tangents, **params)
    if not _moves_boxes(tangents, params):
        return results, [tangent]
    maps, per_box = primals[:-BOX_OPERANDS], primals[-BOX_OPERANDS:]
    [slope] = _slope_p.bind(*maps, tangents[-BOX_OPERANDS], *per_box, **params)
    return results, [slope if isinstance(tangent, ad.Zero) else tangent + slope]


def _adjoint_jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    """How the features' gradient moves with the boxes would be a second derivative."""
    if _moves_boxes(tangents, params):
        _refuse()
    return _adjoint_jvp_in_cotangent(primals, tangents, **params)


# The rules that `make_sampler` gave the two, which take the boxes for constants.
_align_jvp_in_features = ad.primitive_jvps[align_p]
_adjoint_jvp_in_cotangent = ad.primitive_jvps[adjoint_p]


def define_derivatives_in_boxes() -> None:
    """JAX gets a gradient by transposing the tangent's rule, so two steps give both modes."""
    # Upright align's tangent gains a term, `_slope_p`, which is linear in the boxes' tangent.
    ad.primitive_jvps[align_p] = _align_jvp
    ad.primitive_jvps[adjoint_p] = _adjoint_jvp
    # That term and its adjoint are each other's transpose, and have no derivative of their own.
    ad.primitive_transposes[_slope_p] = functools.partial(_transpose, _slope_adjoint_p)
    ad.primitive_transposes[_slope_adjoint_p] = functools.partial(_transpose, _slope_p)
    ad.primitive_jvps[_slope_p] = ad.primitive_jvps[_slope_adjoint_p] = _refuse
