"""A way to sample a pyramid and its adjoint: two linear primitives, each the other's transpose.

Their operands end in the boxes, each box's image, and each box's level.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jax.extend.core import Primitive

from jax_roipool._core.arguments import Shape
from jax_roipool._core.custom_call import Call, Kernel, Result
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import define_linear, make_primitive
from jax_roipool._ops.pool.cuda_calls import tiled_gradient, transposing
from jax_roipool._ops.sampling import xla as plain
from jax_roipool._ops.sampling.calls import (
    ATTRIBUTES,
    BOX_OPERANDS,
    pooled_results,
    reading_kernels,
)
from jax_roipool._ops.sampling.slopes import ALIGN_SLOPE_KERNELS, make_slope, refuse_moving_boxes


def _gradients(pooled: Any, *_: Any, map_shapes: Sequence[Shape], **__: Any) -> list[Result]:
    return [(shape, pooled.dtype) for shape in map_shapes]


def make_sampler(
    name: str,
    samples: plain.Samples,
    *,
    is_position_sensitive: bool = False,
    slope_kernels: Sequence[Mapping[str, Kernel]] = ({}, {}),
    cuda_adjoint: str = "adjoint_v2",
) -> Primitive:
    """`is_position_sensitive` says that each bin has channels of its own."""

    def adjoint_on_cuda(call: Call, *operands: Any, **params: Any) -> Any:
        attributes = {key: params[key] for key in ATTRIBUTES}
        return tiled_gradient(
            call, f"jax_roipool_{name}_{cuda_adjoint}", operands, operands[-2], **attributes
        )

    forward_p = make_primitive(
        Operator(
            name=f"roi_{name}",
            kernels=reading_kernels(f"{name}_v1"),
            results=functools.partial(pooled_results, is_position_sensitive),
            plain=functools.partial(plain.sample, samples, is_position_sensitive),
            last_operand_rank=1,
            box_operands=BOX_OPERANDS,
        )
    )
    adjoint_p = make_primitive(
        Operator(
            name=f"roi_{name}_adjoint",
            kernels={
                "cpu": reading_kernels(f"{name}_adjoint_v1")["cpu"],
                "cuda": transposing(adjoint_on_cuda),
            },
            results=_gradients,
            plain=functools.partial(plain.adjoint, samples, is_position_sensitive),
            last_operand_rank=1,
        )
    )

    def transpose_forward(cotangents: Any, per_box: Any, avals: Any, **params: Any) -> Any:
        map_shapes = tuple(aval.shape[-4:] for aval in avals)
        return adjoint_p.bind(*cotangents, *per_box, map_shapes=map_shapes, **params)

    def transpose_adjoint(
        cotangents: Any, per_box: Any, avals: Any, *, map_shapes: Any, **params: Any
    ) -> Any:
        return forward_p.bind(*cotangents, *per_box, **params)

    slope = make_slope(name, samples, is_position_sensitive, *slope_kernels)
    define_linear(forward_p, BOX_OPERANDS, transpose_forward, slope)
    define_linear(adjoint_p, BOX_OPERANDS, transpose_adjoint, refuse_moving_boxes)
    return forward_p


align_p = make_sampler(
    "align", plain.upright_samples, slope_kernels=ALIGN_SLOPE_KERNELS, cuda_adjoint="adjoint_v3"
)
