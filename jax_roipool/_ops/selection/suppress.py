"""Suppressing boxes in a given order, the second half of every NMS.

A suppression primitive's operands are the boxes, their groups if there are any, a threshold for
each batch entry, and the order.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive

from jax_roipool._core import native, sharding
from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Call
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.selection import xla as plain
from jax_roipool._ops.selection.by_group import suppress_by_group
from jax_roipool._ops.selection.indices import at, indices_result, lengths

# Where the CUDA kernel's blocks draw their tickets and publish their progress.
CHAIN_WORKSPACE = [((native.sizes.CHAIN_WORDS,), jnp.int32)]


def _make_primitive(name: str, rule: plain.Rule, cpu_call: str, cuda_call: str) -> Primitive:
    """A primitive for one rule of overlap. Its parameters, but for `size`, go to rule and calls."""
    return make_primitive(
        Operator(
            name=name,
            kernels={
                "cpu": functools.partial(_on_cpu, cpu_call),
                "cuda": functools.partial(_on_cuda, cuda_call),
            },
            results=indices_result,
            plain=functools.partial(plain.keep_in_groups, rule),
            last_operand_rank=1,
        )
    )


def _call_operands(*operands: jax.Array) -> list[jax.Array]:
    """A call always takes groups, so without any all boxes are in group 0."""
    boxes, *groups, thresholds, order = operands
    return [boxes, *(groups or [jnp.zeros(boxes.shape[:-1], jnp.int32)]), order, thresholds]


def _on_cpu(target: str, call: Call, *operands: jax.Array, size: Any, **attributes: Any) -> Any:
    return call(target, *_call_operands(*operands), workspaces=CHAIN_WORKSPACE, **attributes)


def _on_cuda(target: str, call: Call, *operands: jax.Array, size: Any, **attributes: Any) -> Any:
    """With groups, `suppress_by_group` may ask for another order and size than the caller's."""
    boxes, *groups, _, order = operands

    def run(order: jax.Array, size: Any) -> jax.Array:
        # XLA would gather a sharded batch if the first operand had no axis after the batch's.
        arrays = lengths(order)[..., None], *_call_operands(*operands[:-1], order)
        sized = call.giving(*indices_result(size=size))
        return sized(target, *arrays, workspaces=CHAIN_WORKSPACE, **attributes)[0]

    if not groups:
        return [run(order, size)]
    return [suppress_by_group(run, lambda i: at(groups[0], i), order, boxes.shape[-2], size)]


_upright_p = _make_primitive(
    "nms_suppress", plain.overlaps, "jax_roipool_suppress_v2", "jax_roipool_suppress_v3"
)
_rotated_p = _make_primitive(
    "rotated_nms_suppress",
    plain.rotated_overlaps,
    "jax_roipool_rotated_suppress_v1",
    "jax_roipool_rotated_suppress_v2",
)


def suppress(
    boxes: jax.Array,
    groups: jax.Array | None,
    order: jax.Array,
    threshold: Any,
    *,
    size: Any,
    inclusive: bool = False,
    implementation: Implementation,
) -> jax.Array:
    """The indices of the first `size` boxes in `order` that no earlier kept box beats, then -1."""
    thresholds = jnp.broadcast_to(jnp.asarray(threshold, boxes.dtype), order.shape[:-1])
    operands = [boxes, *([] if groups is None else [groups]), thresholds, order]
    primitive, rule = (
        (_rotated_p, {}) if boxes.shape[-1] == 5 else (_upright_p, {"inclusive": inclusive})
    )
    kept: jax.Array = primitive.bind(
        *sharding.agree(operands, order.ndim - 1),
        size=size,
        implementation=implementation,
        **rule,
    )[0]
    return kept
