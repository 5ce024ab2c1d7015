"""The CPU has a kernel for the whole operator. Elsewhere it is a ranking and a suppression.

Boxes are `[*B, R, 1 or K, 4]`, or 5 if rotated, and `valid` is `[*B, R, 1 or K]`. Then come each
image's thresholds, for the IoU and for the scores.
"""

from typing import Any

import jax

from jax_roipool._core.arguments import MAX_INDEX, Implementation
from jax_roipool._core.custom_call import Call
from jax_roipool._core.operator import Operator
from jax_roipool._core.order import passes
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.selection.by_group import suppress_by_group
from jax_roipool._ops.selection.indices import indices_result, lengths, marked
from jax_roipool._ops.selection.rank import rank, rank_table
from jax_roipool._ops.selection.suppress import CHAIN_WORKSPACE
from jax_roipool._ops.selection.xla import keep, overlaps, rotated_overlaps


def _target(name: str, boxes: jax.Array) -> str:
    return f"jax_roipool_{'rotated_' * (boxes.shape[-1] == 5)}{name}_v1"


def _suppress_plainly(
    boxes: jax.Array, thresholds: jax.Array, order: jax.Array, *, classes: Any, size: Any
) -> list[jax.Array]:
    """Of indices `r * K + k`, whose boxes are looked up only when they are visited."""
    *batch, rows, per_row, numbers = boxes.shape
    sharing = classes if per_row == 1 else 1
    flat = boxes.reshape(*batch, rows * per_row, numbers)
    rule = rotated_overlaps if numbers == 5 else overlaps
    return [keep(rule, flat, sharing, lambda i: i % classes, thresholds, order, size)]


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
        return call.giving(*indices_result(size=size))(
            _target("suppress_classes", boxes),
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
        plain=_suppress_plainly,
        last_operand_rank=1,
    )
)


def _best_candidates(
    scores: jax.Array,
    valid: jax.Array,
    score_thresholds: jax.Array,
    candidates: Any,
    implementation: Implementation,
) -> jax.Array:
    *batch, rows, classes = scores.shape
    takes_part = valid & passes(scores, score_thresholds[..., None, None])
    scores, takes_part = (x.reshape(*batch, rows * classes) for x in (scores, takes_part))
    return rank(scores, takes_part, jax.core.min_dim(candidates, rows * classes), implementation)


def _rank_and_suppress(
    *given: jax.Array, candidates: Any, size: Any, implementation: Implementation
) -> Any:
    boxes, scores, valid, thresholds, score_thresholds = given
    order = _best_candidates(scores, valid, score_thresholds, candidates, implementation)
    return _suppress_p.bind(
        boxes, thresholds, order, classes=scores.shape[-1], size=size, implementation=implementation
    )


def _on_cpu(call: Call, *given: jax.Array, candidates: Any, **_: Any) -> Any:
    boxes, scores, valid, thresholds, score_thresholds = given
    if not isinstance(candidates, int):
        # The call's attribute cannot be symbolic, so `valid` marks the candidates instead.
        order = _best_candidates(scores, valid, score_thresholds, candidates, "native")
        count = scores.shape[-2] * scores.shape[-1]
        valid, candidates = marked(order, count).reshape(scores.shape), MAX_INDEX
    operands = boxes, scores, valid, thresholds, score_thresholds
    return call(_target("multiclass_nms", boxes), *operands, candidates=candidates)


def _on_cuda(call: Call, *given: jax.Array, candidates: Any, size: Any) -> Any:
    boxes, scores, valid, thresholds, score_thresholds = given
    rows, classes = scores.shape[-2:]
    length = jax.core.min_dim(candidates, rows * classes)
    order = rank_table(call, scores, valid, score_thresholds, length, skips_nan=True)
    return _suppress_on_cuda(call, boxes, thresholds, order, classes=classes, size=size)


multiclass_nms_p = make_primitive(
    Operator(
        name="multiclass_nms",
        kernels={"cpu": _on_cpu, "cuda": _on_cuda},
        results=indices_result,
        plain=_rank_and_suppress,
        last_operand_rank=0,
        composite=True,
    )
)
