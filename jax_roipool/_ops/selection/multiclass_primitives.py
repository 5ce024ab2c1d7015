"""The CPU has a kernel for the whole operator. Elsewhere it is a ranking and a suppression.

A candidate is one class of one row, and has the index `r * K + k`.
"""

from typing import Any, NamedTuple

import jax

from jax_roipool._core.arguments import MAX_INDEX, Implementation
from jax_roipool._core.custom_call import Call
from jax_roipool._core.operator import Operator
from jax_roipool._core.order import passes
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._ops.selection.by_group import suppress_by_group
from jax_roipool._ops.selection.indices import indices_result, lengths, marked
from jax_roipool._ops.selection.rank import rank, rank_table
from jax_roipool._ops.selection.suppress import CHAIN_WORKSPACE
from jax_roipool._ops.selection.xla import keep, overlaps, rotated_overlaps


class Table(NamedTuple):
    boxes: jax.Array  # [*B, R, 1 or K, 4], or 5 if rotated
    scores: jax.Array  # [*B, R, K]
    valid: jax.Array  # [*B, R, 1 or K]
    iou_thresholds: jax.Array  # [*B]
    score_thresholds: jax.Array  # [*B]


class Settings(NamedTuple):
    candidates: Any  # how many of the best candidates take part
    size: Any
    implementation: Implementation


class _Ranked(NamedTuple):
    boxes: jax.Array
    iou_thresholds: jax.Array
    order: jax.Array  # [*B, N] candidates, and then -1


class _RankedSettings(NamedTuple):
    classes: Any
    size: Any
    implementation: Implementation


# The custom calls for upright boxes (4 numbers) and for rotated boxes (5 numbers).
_CPU_CALLS = {4: "jax_roipool_multiclass_nms_v1", 5: "jax_roipool_rotated_multiclass_nms_v1"}
_CUDA_CALLS = {4: "jax_roipool_suppress_classes_v1", 5: "jax_roipool_rotated_suppress_classes_v1"}


def _suppress_plainly(operands: _Ranked, settings: _RankedSettings) -> list[jax.Array]:
    """A candidate's box is looked up only when the candidate is visited."""
    (boxes, thresholds, order), classes = operands, settings.classes
    *batch, rows, per_row, numbers = boxes.shape
    sharing = classes if per_row == 1 else 1
    flat = boxes.reshape(*batch, rows * per_row, numbers)
    rule = rotated_overlaps if numbers == 5 else overlaps
    return [keep(rule, flat, sharing, lambda i: i % classes, thresholds, order, settings.size)]


def _suppress_on_cuda(call: Call, operands: _Ranked, settings: _RankedSettings) -> list[jax.Array]:
    (boxes, thresholds, order), classes = operands, settings.classes

    def run(order: jax.Array, size: Any) -> jax.Array:
        arrays = boxes, order, lengths(order), thresholds
        return call.giving(indices_result(size))(
            _CUDA_CALLS[boxes.shape[-1]], *arrays, workspaces=CHAIN_WORKSPACE, classes=classes
        )[0]

    count = boxes.shape[-3] * classes
    return [suppress_by_group(run, lambda i: i % classes, order, count, settings.size)]


_suppress_p = NamedPrimitive(
    Operator[_Ranked, _RankedSettings](
        name="multiclass_nms_suppress",
        batch_rank=lambda operands: operands.iou_thresholds.ndim,
        results=lambda _, settings: [indices_result(settings.size)],
        plain=_suppress_plainly,
        kernels={"cuda": _suppress_on_cuda},
    )
)


def _best_candidates(table: Table, settings: Settings) -> jax.Array:
    *batch, rows, classes = table.scores.shape
    takes_part = table.valid & passes(table.scores, table.score_thresholds[..., None, None])
    scores, takes_part = (x.reshape(*batch, rows * classes) for x in (table.scores, takes_part))
    length = jax.core.min_dim(settings.candidates, rows * classes)
    return rank(scores, takes_part, length, settings.implementation)


def _in_order(
    table: Table, settings: Settings, order: jax.Array
) -> tuple[_Ranked, _RankedSettings]:
    return (
        _Ranked(table.boxes, table.iou_thresholds, order),
        _RankedSettings(table.scores.shape[-1], settings.size, settings.implementation),
    )


def _rank_and_suppress(table: Table, settings: Settings) -> list[jax.Array]:
    return _suppress_p(*_in_order(table, settings, _best_candidates(table, settings)))


def _on_cpu(call: Call, table: Table, settings: Settings) -> list[jax.Array]:
    candidates, shape = settings.candidates, table.scores.shape
    if not isinstance(candidates, int):
        # The call's attribute cannot be symbolic, so `valid` marks the candidates instead.
        is_among_the_best = marked(_best_candidates(table, settings), shape[-2] * shape[-1])
        table, candidates = table._replace(valid=is_among_the_best.reshape(shape)), MAX_INDEX
    return call(_CPU_CALLS[table.boxes.shape[-1]], *table, candidates=candidates)


def _on_cuda(call: Call, table: Table, settings: Settings) -> list[jax.Array]:
    rows, classes = table.scores.shape[-2:]
    length = jax.core.min_dim(settings.candidates, rows * classes)
    order = rank_table(
        call, table.scores, table.valid, table.score_thresholds, length, skips_nan=True
    )
    return _suppress_on_cuda(call, *_in_order(table, settings, order))


# Returns the kept candidates, best first, and then -1.
multiclass_nms_p = NamedPrimitive(
    Operator[Table, Settings](
        name="multiclass_nms",
        batch_rank=lambda table: table.iou_thresholds.ndim,
        results=lambda _, settings: [indices_result(settings.size)],
        plain=_rank_and_suppress,
        kernels={"cpu": _on_cpu, "cuda": _on_cuda},
        composite=True,
    )
)
