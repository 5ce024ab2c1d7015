"""Gives the CUDA kernel one group after another, so that it can skip other groups' kept boxes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core.sharding import over_batch

# A card runs over a hundred of the kernel's blocks at once, which hides the tests against about
# this many kept boxes. Below it, sorting would only add work and lose the early stop.
_FEW_KEPT = 2**16


def suppress_by_group(
    suppress: Callable[[jax.Array, Any], jax.Array],
    group_of: Callable[[jax.Array], jax.Array],
    order: jax.Array,
    count: Any,
    size: Any,
) -> jax.Array:
    """`suppress(order, size)`, for an order of indices below `count` that has its -1 at the end."""
    candidates = order.shape[-1]
    if any(isinstance(bound, int) and bound <= _FEW_KEPT for bound in (size, candidates)):
        return suppress(order, size)
    groups = jnp.where(order < 0, np.iinfo(np.int32).max, group_of(order))
    kept = suppress(lax.sort((groups, order), is_stable=True)[1], candidates)

    def best_first(order: jax.Array, kept: jax.Array) -> jax.Array:
        is_kept = jnp.zeros(count, bool).at[jnp.where(kept < 0, count, kept)].set(True, mode="drop")
        chosen = is_kept[order]  # a -1 that is chosen comes last, and so changes nothing
        slots = jnp.where(chosen, chosen.cumsum(dtype=jnp.int32) - 1, size)
        return jnp.full(size, -1, jnp.int32).at[slots].set(order, mode="drop")

    result: jax.Array = over_batch(best_first, order.ndim - 1)(order, kept)
    return result
