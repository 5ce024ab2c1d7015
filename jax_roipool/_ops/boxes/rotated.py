"""The corners and the IoU of rotated boxes."""

import functools
from typing import Any, Literal, NoReturn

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
from jax_roipool._ops.boxes.geometry import are_finite, differentiable_where
from jax_roipool._ops.boxes.probiou import paired_probiou
from jax_roipool._ops.boxes.quadrilaterals import corners_of


def rotated_box_corners(boxes: ArrayInput) -> jax.Array:
    """The corners that are top left, top right, bottom right and bottom left at 0 degrees.

    Args:
      boxes: `[..., 5]` as `(cx, cy, w, h, degrees)`, anticlockwise as seen with y down.

    Returns:
      `[..., 4, 2]` as `(x, y)`.

    Raises:
      ValueError: if the rows do not have five numbers.

    Examples:
      >>> rotated_box_corners([5, 5, 4, 2, 90]).tolist()
      [[4.0, 7.0], [4.0, 3.0], [6.0, 3.0], [6.0, 7.0]]
    """
    return _corners(check.box_array("boxes", boxes, "", numbers=5))


@staged
def _corners(boxes: jax.Array) -> jax.Array:
    return differentiable_where(are_finite(boxes), corners_of, boxes)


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


def paired_rotated_box_iou(
    a: ArrayInput, b: ArrayInput, *, kind: Literal["iou", "probiou"] = "iou"
) -> jax.Array:
    """`rotated_box_iou` of each box with its partner. One minus it is a loss.

    Args:
      a: `[..., 5]` as `(cx, cy, w, h, degrees)`.
      b: `[..., 5]`, broadcast against `a`.
      kind: `"iou"`, or `"probiou"` (Llerena et al. 2021), which also pulls boxes that do not
        overlap. It takes each box as a Gaussian with variances `w^2 / 12` and `h^2 / 12` along its
        axes, and is `1 - sqrt(1 - exp(-D))` for their Bhattacharyya distance `D`.

    Returns:
      `[...]`.

    Raises:
      ValueError: if the shapes do not fit together, or `kind` is unknown.

    Examples:
      >>> paired_rotated_box_iou([0, 0, 4, 2, 0], [[0, 0, 2, 2, 90], [0, 0, 2, 4, 90]]).tolist()
      [0.5, 1.0]
    """
    a = check.box_array("a", a, "", numbers=5, sibling="paired_box_iou")
    b = check.box_array("b", b, "", numbers=5, sibling="paired_box_iou")
    check.check_broadcast("a and b", a.shape[:-1], b.shape[:-1])
    return _paired(a, b, kind=check.choice("kind", kind, ("iou", "probiou")))


@staged
def _paired(a: jax.Array, b: jax.Array, *, kind: str) -> jax.Array:
    formula = plain.paired_iou if kind == "iou" else paired_probiou
    return formula(*sharding.broadcast_together(a, b))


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
