"""Suppressing boxes in a given order, the second half of every NMS."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_roipool._core import native
from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Call, picked
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._ops.selection import xla as plain
from jax_roipool._ops.selection.by_group import suppress_by_group
from jax_roipool._ops.selection.indices import at, indices_result, lengths

# Where the CUDA kernel's blocks draw their tickets and publish their progress.
CHAIN_WORKSPACE = [((native.sizes.CHAIN_WORDS,), jnp.int32)]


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
    primitive = _rotated_p if boxes.shape[-1] == 5 else _upright_p
    operands = _Candidates(boxes, groups, order, thresholds)
    return primitive(operands, _Settings(size, inclusive, implementation))[0]


class _Candidates(NamedTuple):
    boxes: jax.Array  # [*B, R, 4], or 5 if rotated
    groups: jax.Array | None  # [*B, R]
    order: jax.Array  # [*B, N] indices of boxes, and then -1
    thresholds: jax.Array  # [*B]

    def with_groups(self) -> "_Candidates":
        """A custom call always takes groups. Without any, all boxes are in group 0."""
        if self.groups is not None:
            return self
        return self._replace(groups=jnp.zeros(self.boxes.shape[:-1], jnp.int32))


class _Settings(NamedTuple):
    size: Any
    inclusive: bool  # for upright boxes: whether a side is `x2 - x1 + 1` long
    implementation: Implementation


def _make_primitive(
    name: str, rule: plain.Rule, cpu_target: str, cuda_target: str, of_rule: tuple[str, ...] = ()
) -> NamedPrimitive[_Candidates, _Settings]:
    """The primitive for one rule of overlap. `of_rule` names the settings of the rule and calls."""

    def plainly(operands: _Candidates, settings: _Settings) -> list[jax.Array]:
        boxes, groups, order, thresholds = operands
        group_of = None if groups is None else functools.partial(at, groups)
        own_rule = functools.partial(rule, **picked(settings, *of_rule))
        return [plain.keep(own_rule, boxes, 1, group_of, thresholds, order, settings.size)]

    def on_cpu(call: Call, operands: _Candidates, settings: _Settings) -> list[jax.Array]:
        attributes = picked(settings, *of_rule)
        return call(cpu_target, *operands.with_groups(), workspaces=CHAIN_WORKSPACE, **attributes)

    def on_cuda(call: Call, operands: _Candidates, settings: _Settings) -> list[jax.Array]:
        """With groups, `suppress_by_group` may ask for another order and size than the caller's."""
        boxes, groups, order, _ = operands

        def run(order: jax.Array, size: Any) -> jax.Array:
            # XLA would gather a sharded batch if the first operand had no axis after the batch's.
            arrays = lengths(order)[..., None], *operands.with_groups()._replace(order=order)
            return call.giving(indices_result(size))(
                cuda_target, *arrays, workspaces=CHAIN_WORKSPACE, **picked(settings, *of_rule)
            )[0]

        if groups is None:
            return [run(order, settings.size)]
        group_of = functools.partial(at, groups)
        return [suppress_by_group(run, group_of, order, boxes.shape[-2], settings.size)]

    return NamedPrimitive(
        Operator[_Candidates, _Settings](
            name=name,
            batch_rank=lambda operands: operands.thresholds.ndim,
            results=lambda _, settings: [indices_result(settings.size)],
            plain=plainly,
            kernels={"cpu": on_cpu, "cuda": on_cuda},
        )
    )


_upright_p = _make_primitive(
    "nms_suppress",
    plain.overlaps,
    "jax_roipool_suppress_v2",
    "jax_roipool_suppress_v3",
    of_rule=("inclusive",),
)
_rotated_p = _make_primitive(
    "rotated_nms_suppress",
    plain.rotated_overlaps,
    "jax_roipool_rotated_suppress_v1",
    "jax_roipool_rotated_suppress_v2",
)
