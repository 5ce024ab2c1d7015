"""The two halves of NMS: putting scores in order, and suppressing boxes in a given order."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive

from jax_roipool._core import sharding
from jax_roipool._core.arguments import Implementation, Shape, is_traced
from jax_roipool._core.custom_call import Call, Kernel, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.nms import xla as plain
from jax_roipool._ops.nms.by_group import suppress_by_group
from jax_roipool._ops.nms.cuda_rank import rank_row
from jax_roipool._ops.nms.indices import at, lengths

CHAIN_WORKSPACE = [((4,), jnp.int32)]


def indices_result(*operands: Any, size: Any, **_: Any) -> list[tuple[Shape, Any]]:
    return [((size,), jnp.int32)]


def _with_groups(boxes: jax.Array, *groups: jax.Array) -> tuple[jax.Array, jax.Array]:
    return boxes, groups[0] if groups else jnp.zeros(boxes.shape[:-1], jnp.int32)


def chained(target: str, *attributes: str, with_ends: str | None = None) -> Kernel:
    """A call with the operands and the workspace of `suppress_v2`.

    `with_ends` names its next version, which is also told where each order's -1 begin.
    """

    def kernel(call: Call, *operands: jax.Array, **params: Any) -> list[jax.Array]:
        *per_box, thresholds, order = operands
        name, operands = target, (*_with_groups(*per_box), order, thresholds)
        if with_ends and not call.keeps_old_calls:
            name, operands = with_ends, (lengths(order), *operands)
        chosen = {attribute: params[attribute] for attribute in attributes}
        return call(name, *operands, workspaces=CHAIN_WORKSPACE, **chosen)

    return kernel


def with_size(call: Call, size: Any) -> Call:
    return call._replace(results=indices_result(size=size))


def sorting_groups(chain: Kernel) -> Kernel:
    """A `chained` call for CUDA."""

    def kernel(call: Call, *operands: jax.Array, size: Any, **params: Any) -> list[jax.Array]:
        boxes, *groups, _, order = operands

        def run(order: jax.Array, size: Any) -> jax.Array:
            return chain(with_size(call, size), *operands[:-1], order, **params)[0]

        if not groups:
            return [run(order, size)]
        return [suppress_by_group(run, lambda i: at(groups[0], i), order, boxes.shape[-2], size)]

    return kernel


_suppress_v2 = chained("jax_roipool_suppress_v2", "inclusive")
_suppress_v3 = chained("jax_roipool_suppress_v2", "inclusive", with_ends="jax_roipool_suppress_v3")


def _suppress_on_cpu(
    call: Call, *operands: jax.Array, fixed: float | None, inclusive: bool, **_: Any
) -> Sequence[jax.Array]:
    if fixed is None:
        return _suppress_v2(call, *operands, inclusive=inclusive)
    operands = *_with_groups(*operands[:-2]), operands[-1]
    return call("jax_roipool_suppress_v1", *operands, threshold=fixed, inclusive=inclusive)


def _rank_on_cuda(call: Call, *operands: jax.Array, size: Any) -> list[jax.Array]:
    scores, takes_part = operands
    if call.keeps_old_calls:
        return plain.rank(scores, takes_part, size=size)
    return [rank_row(call, scores, takes_part, size)]


_rank_p = make_primitive(
    Operator(
        name="nms_rank",
        kernels={"cpu": direct("jax_roipool_rank_v1"), "cuda": _rank_on_cuda},
        results=indices_result,
        plain=plain.rank,
        last_operand_rank=1,
    )
)

suppress_p = make_primitive(
    Operator(
        name="nms_suppress",
        kernels={"cpu": _suppress_on_cpu, "cuda": sorting_groups(_suppress_v3)},
        results=indices_result,
        plain=plain.suppress,
        last_operand_rank=1,
    )
)


def rank(
    scores: jax.Array, takes_part: jax.Array | None, size: Any, implementation: Implementation
) -> jax.Array:
    """The indices of the best `size` scores that take part, then -1."""
    takes_part = jnp.ones_like(scores, bool) if takes_part is None else takes_part
    operands = sharding.agree([scores, takes_part], scores.ndim - 1)
    order: jax.Array = _rank_p.bind(*operands, size=size, implementation=implementation)[0]
    return order


def fixed_value(threshold: Any) -> float | None:
    """The threshold, if it can be a constant of the caller's program.

    That program then has the version 1 call, which may be the only one that its export allows. An
    eager call has no such program, and a constant would make it compile for each value.
    """
    if is_traced(threshold):
        return None
    # While a program is being traced, even a transfer gives a tracer.
    with jax.transfer_guard_host_to_device("allow"):
        is_in_a_program = is_traced(jax.device_put(threshold))
    return float(threshold) if is_in_a_program else None


def suppress(
    boxes: jax.Array,
    groups: jax.Array | None,
    order: jax.Array,
    threshold: Any,
    *,
    size: Any,
    fixed: float | None,
    inclusive: bool = False,
    implementation: Implementation,
    primitive: Primitive = suppress_p,
) -> jax.Array:
    """The indices of the first `size` boxes in `order` that no earlier kept box beats, then -1."""
    thresholds = jnp.broadcast_to(jnp.asarray(threshold, boxes.dtype), order.shape[:-1])
    operands = [boxes, *([] if groups is None else [groups]), thresholds, order]
    kept: jax.Array = primitive.bind(
        *sharding.agree(operands, order.ndim - 1),
        size=size,
        fixed=fixed,
        inclusive=inclusive,
        implementation=implementation,
    )[0]
    return kept
