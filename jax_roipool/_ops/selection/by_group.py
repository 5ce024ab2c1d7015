"""Gives the CUDA kernel one group after another, so that it can skip other groups' kept boxes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool._ops.selection.indices import append, marked, sorted_by_group

# A card runs over a hundred of the kernel's blocks at once, which hides the tests against about
# this many kept boxes. With fewer kept boxes, sorting would only add work and lose the early stop.
_FEW_KEPT = 2**16


def suppress_by_group(
    suppress: Callable[[jax.Array, Any], jax.Array],
    group_of: Callable[[jax.Array], jax.Array],
    order: jax.Array,
    count: Any,
    size: Any,
) -> jax.Array:
    """`suppress(order, size)`, for an order of indices below `count` that has its -1 at the end.

    If `size` is very large, this function sorts the order by group, keeps every box that survives,
    and then picks the first `size` survivors out of the original order.
    """
    *batch, candidates = order.shape
    if any(isinstance(bound, int) and bound <= _FEW_KEPT for bound in (size, candidates)):
        return suppress(order, size)
    kept = suppress(sorted_by_group(order, group_of(order), order)[1], candidates)
    is_kept = marked(kept, count)
    # A -1 that is chosen comes last, and so changes nothing.
    chosen = jnp.take_along_axis(is_kept, order, -1)
    return append(jnp.full((*batch, size), -1, jnp.int32), 0, order, chosen)
