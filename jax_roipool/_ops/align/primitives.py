"""RoI Align over a pyramid and its adjoint: two linear primitives, each the other's transpose.

Their operands end in the boxes, each box's image, and each box's level.
"""

from collections.abc import Sequence
from typing import Any

from jax_roipool._core.arguments import Shape, is_bytes
from jax_roipool._core.cuda_calls import tiled_gradient, transposing
from jax_roipool._core.custom_call import Call, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import define_linear, make_primitive
from jax_roipool._core.regions import pooled_shape, pooled_type
from jax_roipool._ops.align import xla as plain

_ATTRIBUTES = ("scales", "sampling_ratio", "aligned")
_BOX_OPERANDS = 3


def _pooled(*operands: Any, **params: Any) -> list[tuple[Shape, Any]]:
    return [(pooled_shape(operands[0], operands[-1], **params), pooled_type(operands[0].dtype))]


def _gradients(
    pooled: Any, *_: Any, map_shapes: Sequence[Shape], **__: Any
) -> list[tuple[Shape, Any]]:
    return [(shape, pooled.dtype) for shape in map_shapes]


def _version_1(call: Call, *operands: Any, **params: Any) -> Any:
    name = "align_bytes" if is_bytes(operands[0].dtype) else "align"
    return direct(f"jax_roipool_{name}_v1", *_ATTRIBUTES, "channels_last")(
        call, *operands, **params
    )


def _on_cuda(call: Call, *operands: Any, **params: Any) -> Any:
    if is_bytes(operands[0].dtype):
        return _version_1(call, *operands, **params, channels_last=True)
    return direct("jax_roipool_align_v2", *_ATTRIBUTES)(call, *operands, **params)


def _adjoint_on_cuda(call: Call, *operands: Any, **params: Any) -> Any:
    attributes = {name: params[name] for name in _ATTRIBUTES}
    return tiled_gradient(
        call, "jax_roipool_align_adjoint_v2", operands, operands[-2], **attributes
    )


align_p = make_primitive(
    Operator(
        name="roi_align",
        kernels={"cpu": _version_1, "cuda": transposing(_on_cuda)},
        results=_pooled,
        plain=plain.align,
        last_operand_rank=1,
        box_operands=_BOX_OPERANDS,
    )
)

_adjoint_p = make_primitive(
    Operator(
        name="roi_align_adjoint",
        kernels={
            "cpu": direct("jax_roipool_align_adjoint_v1", *_ATTRIBUTES, "channels_last"),
            "cuda": transposing(_adjoint_on_cuda),
        },
        results=_gradients,
        plain=plain.adjoint,
        last_operand_rank=1,
    )
)


def _transpose_align(cotangents: Any, per_box: Any, avals: Any, **params: Any) -> Any:
    map_shapes = tuple(aval.shape[-4:] for aval in avals)
    return _adjoint_p.bind(*cotangents, *per_box, map_shapes=map_shapes, **params)


def _transpose_adjoint(
    cotangents: Any, per_box: Any, avals: Any, *, map_shapes: Any, **params: Any
) -> Any:
    return align_p.bind(*cotangents, *per_box, **params)


define_linear(align_p, _BOX_OPERANDS, _transpose_align)
define_linear(_adjoint_p, _BOX_OPERANDS, _transpose_adjoint)
