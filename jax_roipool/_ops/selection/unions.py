"""The least box around the boxes that each kept box owns."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import sharding
from jax_roipool._core.operator import Operator
from jax_roipool._core.order import sort_key
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.rows import take_rows


def unions(boxes: jax.Array, owners: jax.Array, size: Any) -> jax.Array:
    """Each edge is taken from the box that reaches furthest, and that box gets its gradient."""
    edges = boxes.mT
    reach = sort_key(lax.stop_gradient(edges)) * np.array([[-1], [-1], [1], [1]], np.int32)
    [furthest] = _first_highest_p(_Owned(reach, owners), _Settings(size))
    return take_rows(edges, furthest).mT


class _Owned(NamedTuple):
    values: jax.Array  # [*B, 4, R] integers
    owners: jax.Array  # [*B, R], below `size`; or -1


class _Settings(NamedTuple):
    size: Any


def _first_highest(operands: _Owned, settings: _Settings) -> list[jax.Array]:
    """For each edge and owner, the first box of highest value; `R` for an owner of nothing."""
    (values, owners), size = operands, settings.size
    count = owners.shape[-1]

    def of_one_edge(values: jax.Array, owners: jax.Array) -> jax.Array:
        highest = jax.ops.segment_max(values, owners, size)
        places = jnp.where(values == highest[owners], jnp.arange(count, dtype=jnp.int32), count)
        return jnp.minimum(jax.ops.segment_min(places, owners, size), count)

    if 0 in (size, count):
        return [jnp.full((*values.shape[:-1], size), count, jnp.int32)]
    return [sharding.over_batch(jax.vmap(of_one_edge, (0, None)), owners.ndim - 1)(values, owners)]


_first_highest_p = NamedPrimitive(
    Operator[_Owned, _Settings](
        name="first_highest",
        batch_rank=lambda operands: operands.owners.ndim - 1,
        results=lambda _, settings: [((4, settings.size), jnp.int32)],
        plain=_first_highest,
    )
)
