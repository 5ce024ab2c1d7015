"""Suppressing boxes in a given order, the second half of every NMS.

A suppression primitive's operands are the boxes, their groups if there are any, a threshold for
each batch entry, and the order. Its custom calls take the same in another form, which
`SuppressCall` makes.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive

from jax_roipool._core import sharding
from jax_roipool._core.arguments import Implementation, is_traced
from jax_roipool._core.custom_call import Call
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.selection import xla as plain
from jax_roipool._ops.selection.by_group import suppress_by_group
from jax_roipool._ops.selection.indices import at, indices_result, lengths

# Where the CUDA kernel's blocks draw their tickets and publish their progress.
CHAIN_WORKSPACE = [((4,), jnp.int32)]


@dataclasses.dataclass(frozen=True)
class SuppressCall:
    """The custom calls of one rule of overlap."""

    # Takes boxes, groups, order and thresholds, on either backend.
    target: str
    # On CUDA only: takes the order's length first, and so can stop where the candidates end.
    target_with_ends: str
    # The primitive's parameters that are attributes of both.
    attributes: tuple[str, ...] = ()

    def on_cpu(self, call: Call, *operands: jax.Array, **params: Any) -> list[jax.Array]:
        return self._call(call, self.target, _call_operands(*operands), params)

    def on_cuda(
        self, call: Call, *operands: jax.Array, size: Any, **params: Any
    ) -> list[jax.Array]:
        """With groups, `suppress_by_group` may ask for another order and size than the caller's."""
        boxes, *groups, _, order = operands

        def run(order: jax.Array, size: Any) -> jax.Array:
            target, arrays = self.target, _call_operands(*operands[:-1], order)
            if not call.keeps_old_calls:
                target, arrays = self.target_with_ends, [lengths(order), *arrays]
            return self._call(with_size(call, size), target, arrays, params)[0]

        if not groups:
            return [run(order, size)]
        return [suppress_by_group(run, lambda i: at(groups[0], i), order, boxes.shape[-2], size)]

    def _call(
        self, call: Call, target: str, arrays: Sequence[jax.Array], params: dict[str, Any]
    ) -> list[jax.Array]:
        attributes = {name: params[name] for name in self.attributes}
        return call(target, *arrays, workspaces=CHAIN_WORKSPACE, **attributes)


def _call_operands(*operands: jax.Array) -> list[jax.Array]:
    """A call always takes groups, so without any all boxes are in group 0."""
    boxes, *groups, thresholds, order = operands
    return [boxes, *(groups or [jnp.zeros(boxes.shape[:-1], jnp.int32)]), order, thresholds]


def with_size(call: Call, size: Any) -> Call:
    return call._replace(results=indices_result(size=size))


_UPRIGHT = SuppressCall("jax_roipool_suppress_v2", "jax_roipool_suppress_v3", ("inclusive",))


def _suppress_on_cpu(
    call: Call, *operands: jax.Array, constant: float | None, inclusive: bool, **_: Any
) -> Sequence[jax.Array]:
    if constant is None:
        return _UPRIGHT.on_cpu(call, *operands, inclusive=inclusive)
    *arrays, _thresholds = _call_operands(*operands)
    return call("jax_roipool_suppress_v1", *arrays, threshold=constant, inclusive=inclusive)


suppress_p = make_primitive(
    Operator(
        name="nms_suppress",
        kernels={"cpu": _suppress_on_cpu, "cuda": _UPRIGHT.on_cuda},
        results=indices_result,
        plain=plain.suppress,
        last_operand_rank=1,
    )
)


def constant_threshold(threshold: Any) -> float | None:
    """The threshold as a Python number if the CPU's call should hold it as an attribute; else None.

    The version 1 call has the threshold as an attribute, and version 2 as an operand. A program
    written for 0.1 allows only version 1 in its export, so inside any traced function a threshold
    that is not traced itself stays an attribute. An eager call is never exported. It takes the
    operand, and so does not compile again for each value.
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
    constant: float | None,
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
        constant=constant,
        inclusive=inclusive,
        implementation=implementation,
    )[0]
    return kept
