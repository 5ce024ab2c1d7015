"""The two halves of NMS: putting scores in order, and suppressing boxes in a given order."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core import sharding
from jax_roipool._core.arguments import Implementation, Shape
from jax_roipool._core.custom_call import Call, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.nms import xla as plain


def _indices(*operands: Any, size: Any, **_: Any) -> list[tuple[Shape, Any]]:
    return [((size,), jnp.int32)]


def _suppress_on_cuda(
    call: Call, *operands: jax.Array, threshold: float, inclusive: bool, **_: Any
) -> list[jax.Array]:
    with np.errstate(over="ignore"):
        thresholds = jnp.full(call.batch, operands[0].dtype.type(threshold))
    return call(
        "jax_roipool_suppress_v2",
        *operands,
        thresholds,
        workspaces=[((4,), jnp.int32)],
        inclusive=inclusive,
    )


_rank_p = make_primitive(
    Operator(
        name="nms_rank",
        kernels={"cpu": direct("jax_roipool_rank_v1")},
        results=_indices,
        plain=plain.rank,
        last_operand_rank=1,
        composite=True,  # XLA's own sort is fast on accelerators
    )
)

_suppress_p = make_primitive(
    Operator(
        name="nms_suppress",
        kernels={
            "cpu": direct("jax_roipool_suppress_v1", "threshold", "inclusive"),
            "cuda": _suppress_on_cuda,
        },
        results=_indices,
        plain=plain.suppress,
        last_operand_rank=1,
    )
)


# A primitive only for its batching rule: JAX cannot type this gather under vmap on Explicit meshes.
_take_rows_p = make_primitive(
    Operator(
        name="take_rows",
        kernels={},
        results=lambda array, indices, **_: [
            ((indices.shape[-1], *array.shape[indices.ndim :]), array.dtype)
        ],
        plain=plain.take_rows,
        last_operand_rank=1,
        composite=True,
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


def suppress(
    boxes: jax.Array,
    groups: jax.Array | None,
    order: jax.Array,
    *,
    size: Any,
    threshold: float,
    inclusive: bool,
    implementation: Implementation,
) -> jax.Array:
    """The indices of the first `size` boxes in `order` that no earlier kept box beats, then -1."""
    groups = jnp.zeros_like(boxes[..., 0], jnp.int32) if groups is None else groups
    kept: jax.Array = _suppress_p.bind(
        *sharding.agree([boxes, groups, order], order.ndim - 1),
        size=size,
        threshold=threshold,
        inclusive=inclusive,
        implementation=implementation,
    )[0]
    return kept


def take_rows(array: jax.Array, indices: jax.Array, fill: Any) -> jax.Array:
    """Rows of `[*B, R, ...]` at `[*B, K]` indices; `fill` where the index is -1."""
    operands = sharding.agree([array, indices], indices.ndim - 1)
    rows: jax.Array = _take_rows_p.bind(*operands, fill=fill, implementation=None)[0]
    return rows
