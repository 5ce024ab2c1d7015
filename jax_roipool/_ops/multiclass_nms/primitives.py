"""The CPU has a kernel for the whole operator. Elsewhere it is a ranking and a suppression.

Boxes are `[*B, R, 1 or K, 4]`, and `valid` is `[*B, R, 1 or K]`.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Call, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.order import passes
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.multiclass_nms import xla as plain
from jax_roipool._ops.nms.by_group import suppress_by_group
from jax_roipool._ops.nms.cuda_rank import rank_table
from jax_roipool._ops.nms.indices import lengths
from jax_roipool._ops.nms.primitives import CHAIN_WORKSPACE, indices_result, rank, with_size


def _suppress_on_cuda(
    call: Call,
    boxes: jax.Array,
    thresholds: jax.Array,
    order: jax.Array,
    *,
    classes: int,
    size: Any,
) -> list[jax.Array]:
    def run(order: jax.Array, size: Any) -> jax.Array:
        operands = boxes, order, lengths(order), thresholds
        return with_size(call, size)(
            "jax_roipool_suppress_classes_v1",
            *operands,
            workspaces=CHAIN_WORKSPACE,
            classes=classes,
        )[0]

    return [suppress_by_group(run, lambda i: i % classes, order, boxes.shape[-3] * classes, size)]


_suppress_p = make_primitive(
    Operator(
        name="multiclass_nms_suppress",
        kernels={"cuda": _suppress_on_cuda},
        results=indices_result,
        plain=plain.suppress,
        last_operand_rank=1,
    )
)


def _rank_and_suppress(
    boxes: jax.Array,
    scores: jax.Array,
    valid: jax.Array,
    thresholds: jax.Array,
    score_thresholds: jax.Array,
    *,
    candidates: int,
    size: Any,
    implementation: Implementation,
) -> Any:
    *batch, rows, classes = scores.shape
    takes_part = valid & ~jnp.isnan(scores) & passes(scores, score_thresholds[..., None, None])
    scores, takes_part = (x.reshape(*batch, rows * classes) for x in (scores, takes_part))
    order = rank(scores, takes_part, jax.core.min_dim(candidates, rows * classes), implementation)
    return _suppress_p.bind(
        boxes, thresholds, order, classes=classes, size=size, implementation=implementation
    )


def _on_cuda(call: Call, *operands: jax.Array, candidates: int, size: Any) -> Any:
    if call.keeps_old_calls:
        return _rank_and_suppress(
            *operands, candidates=candidates, size=size, implementation="native"
        )
    boxes, scores, valid, thresholds, score_thresholds = operands
    rows, classes = scores.shape[-2:]
    length = jax.core.min_dim(candidates, rows * classes)
    order = rank_table(call, scores, valid, score_thresholds, length, skips_nan=True)
    return _suppress_on_cuda(call, boxes, thresholds, order, classes=classes, size=size)


multiclass_nms_p = make_primitive(
    Operator(
        name="multiclass_nms",
        kernels={"cpu": direct("jax_roipool_multiclass_nms_v1", "candidates"), "cuda": _on_cuda},
        results=indices_result,
        plain=_rank_and_suppress,
        last_operand_rank=0,
        composite=True,
    )
)
