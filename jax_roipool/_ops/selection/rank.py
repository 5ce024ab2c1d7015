"""Putting scores in order, the first half of every NMS.

A higher score comes first, NaN before all, and of equal scores the lower index.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import native, sharding
from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Call, direct, workspace
from jax_roipool._core.operator import Operator
from jax_roipool._core.order import sort_key
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.selection.indices import indices_result, places_of, resized


def rank(
    scores: jax.Array, takes_part: jax.Array | None, size: Any, implementation: Implementation
) -> jax.Array:
    """The indices of the best `size` scores that take part, then -1."""
    takes_part = jnp.ones_like(scores, bool) if takes_part is None else takes_part
    operands = sharding.agree([scores, takes_part], scores.ndim - 1)
    order: jax.Array = _rank_p.bind(*operands, size=size, implementation=implementation)[0]
    return order


def _sort(scores: jax.Array, takes_part: jax.Array, *, size: Any, **_: Any) -> list[jax.Array]:
    keys = -sort_key(scores)
    absent = np.iinfo(keys.dtype).max
    keys, order = lax.sort((jnp.where(takes_part, keys, absent), places_of(scores)), is_stable=True)
    return [resized(jnp.where(keys == absent, -1, order), size)]


def rank_table(
    call: Call,
    scores: jax.Array,
    takes_part: jax.Array,
    thresholds: jax.Array,
    size: Any,
    *,
    skips_nan: bool,
) -> jax.Array:
    """On CUDA: the best `size` of `[*B, R, K]` scores above their threshold, as `r * K + k`.

    `takes_part` is `[*B, R, 1 or K]`, and a NaN threshold lets all scores pass.
    """
    count = scores.shape[-2] * scores.shape[-1]
    length = jax.core.min_dim(count, jax.core.max_dim(size, 1) + native.sizes.RANK_SLACK)
    passes = 0 if length == count else native.sizes.RANK_PASSES[scores.dtype == np.float64]
    header_bytes, pass_bytes = native.sizes.RANK_BYTES
    indices = ((length,), jnp.int32)
    [order] = call.giving(indices)(
        "jax_roipool_rank_v2",
        scores,
        takes_part,
        thresholds,
        workspaces=[indices, workspace(header_bytes + passes * pass_bytes)],
        skips_nan=skips_nan,
    )
    return resized(order, size)


def _rank_on_cuda(call: Call, *operands: jax.Array, size: Any) -> list[jax.Array]:
    no_threshold = jnp.full(call.batch, jnp.nan, operands[0].dtype)
    scores, takes_part = (x[..., None] for x in operands)
    return [rank_table(call, scores, takes_part, no_threshold, size, skips_nan=False)]


_rank_p = make_primitive(
    Operator(
        name="nms_rank",
        kernels={"cpu": direct("jax_roipool_rank_v1"), "cuda": _rank_on_cuda},
        results=indices_result,
        plain=_sort,
        last_operand_rank=1,
    )
)
