"""The whole stage as one primitive. Only the CPU has a kernel for all of it."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jax_roipool._core.arguments import Implementation, Shape
from jax_roipool._core.custom_call import Call, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.multi_proposal import xla as plain


class Settings(NamedTuple):
    anchors: tuple[float, ...]
    stride: int
    pre_nms_size: int
    threshold: float | None  # None if it is traced; it is the last operand either way
    min_size: float
    corner_deltas: bool
    channels_last: bool
    size: int
    implementation: Implementation


_ATTRIBUTES = [name for name in Settings._fields if name not in ("size", "implementation")]


def _results(probabilities: Any, *_: Any, size: int, **__: Any) -> list[tuple[Shape, Any]]:
    return [((size, 4), probabilities.dtype), ((size,), probabilities.dtype), ((size,), jnp.bool_)]


def _on_cpu(call: Call, *operands: Any, **params: Any) -> Any:
    if params["threshold"] is None:
        return plain.multi_proposal(*operands, implementation="native", **params)
    return direct("jax_roipool_multi_proposal_v1", *_ATTRIBUTES)(call, *operands[:-1], **params)


multi_proposal_p = make_primitive(
    Operator(
        name="multi_proposal",
        kernels={"cpu": _on_cpu},
        results=_results,
        plain=plain.multi_proposal,
        last_operand_rank=0,
        composite=True,
    )
)
