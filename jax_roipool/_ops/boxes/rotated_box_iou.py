"""The IoU of all pairs of rotated boxes. docs/walkthrough.md includes the marked parts."""

import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import has_tangent, make_primitive, zero_tangent
from jax_roipool._core.staging import staged, standard_promotion
from jax_roipool._ops.boxes import rotated_geometry as plain


# --8<-- [start:function]
def rotated_box_iou(
    a: ArrayInput, b: ArrayInput, *, implementation: Implementation = None
) -> jax.Array:
    """The intersection over union of every pair of rotated boxes.

    Boxes without area, or not finite, overlap nothing. It has the first derivatives of
    `paired_rotated_box_iou`, for which it holds ten tables of the result's size.

    Args:
      a: `[*B, N, 5]` as `(cx, cy, w, h, degrees)`, anticlockwise as seen with y down.
      b: `[*B, M, 5]`. The leading axes broadcast.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, N, M]`, in `[0, 1]`.

    Raises:
      ValueError: if the shapes do not fit together.

    Examples:
      >>> rotated_box_iou([[0, 0, 4, 2, 0]], [[0, 0, 2, 2, 90], [0, 2, 4, 2, 0]]).tolist()
      [[0.5, 0.0]]
    """
    a = check.box_array("a", a, "N", numbers=5, sibling="box_iou")
    b = check.box_array("b", b, "M", numbers=5, sibling="box_iou")
    check.check_broadcast("a and b", a.shape[:-2], b.shape[:-2])
    return _all_pairs(a, b, implementation=check.implementation(implementation))


@staged
def _all_pairs(a: jax.Array, b: jax.Array, *, implementation: Implementation) -> jax.Array:
    batch, real = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2]), jnp.result_type(a, b)
    operands = [jnp.broadcast_to(x.astype(real), (*batch, *x.shape[-2:])) for x in (a, b)]
    agreed = sharding.agree(operands, len(batch))
    iou: jax.Array = iou_p.bind(*agreed, implementation=implementation)[0]
    return iou
    # --8<-- [end:function]


# --8<-- [start:primitive]
def _tables(count: int, a: Any, b: Any, **_: Any) -> Any:
    return [((a.shape[-2], b.shape[-2]), a.dtype)] * count


iou_p = make_primitive(
    Operator(
        name="rotated_box_iou",
        kernels=dict.fromkeys(["cpu", "cuda"], direct("jax_roipool_rotated_iou_v1")),
        results=functools.partial(_tables, 1),
        plain=functools.partial(plain.all_pairs, lambda a, b: [plain.paired_iou(a, b)], 1),
        last_operand_rank=2,
    )
)
# --8<-- [end:primitive]
_slopes_p = make_primitive(
    Operator(
        name="rotated_box_iou_slopes",
        results=functools.partial(_tables, 10),
        plain=functools.partial(plain.all_pairs, plain.paired_iou_slopes, 10),
        last_operand_rank=2,
    )
)


@standard_promotion()
def _iou_jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    [iou], slopes = iou_p.bind(*primals, **params), _slopes_p.bind(*primals)
    terms = [
        jnp.where(slope != 0, slope * jnp.expand_dims(tangent[..., number], partners), 0)
        for tangent, own, partners in zip(tangents, (slopes[:5], slopes[5:]), (-1, -2), strict=True)
        if has_tangent(tangent)
        for number, slope in enumerate(own)
    ]
    return [iou], [functools.reduce(jnp.add, terms) if terms else zero_tangent(iou)]


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        "rotated_box_iou has no second derivative. Pass the boxes through jax.lax.stop_gradient."
    )


ad.primitive_jvps[iou_p] = _iou_jvp
ad.primitive_jvps[_slopes_p] = _refuse
