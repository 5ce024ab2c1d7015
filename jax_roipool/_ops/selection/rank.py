"""Putting scores in order, the first half of every NMS.

A higher score comes first, NaN before all, and of equal scores the lower index.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import native
from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Call, direct, workspace
from jax_roipool._core.operator import Operator
from jax_roipool._core.order import sort_key
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._ops.selection.indices import Sized, indices_result, places_of, resized


def rank(
    scores: jax.Array, takes_part: jax.Array | None, size: Any, implementation: Implementation
) -> jax.Array:
    """The indices of the best `size` scores that take part, then -1."""
    takes_part = jnp.ones_like(scores, bool) if takes_part is None else takes_part
    return _rank_p(_Scores(scores, takes_part), Sized(size, implementation))[0]


class _Scores(NamedTuple):
    scores: jax.Array  # [*B, R]
    takes_part: jax.Array


def _sort(operands: _Scores, settings: Sized) -> list[jax.Array]:
    scores, takes_part = operands
    keys = -sort_key(scores)
    absent = np.iinfo(keys.dtype).max
    keys, order = lax.sort((jnp.where(takes_part, keys, absent), places_of(scores)), is_stable=True)
    return [resized(jnp.where(keys == absent, -1, order), settings.size)]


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


def _rank_on_cuda(call: Call, operands: _Scores, settings: Sized) -> list[jax.Array]:
    no_threshold = jnp.full(call.batch, jnp.nan, operands.scores.dtype)
    scores, takes_part = (x[..., None] for x in operands)
    return [rank_table(call, scores, takes_part, no_threshold, settings.size, skips_nan=False)]


_rank_p = NamedPrimitive(
    Operator[_Scores, Sized](
        name="nms_rank",
        batch_rank=lambda operands: operands.scores.ndim - 1,
        results=lambda _, settings: [indices_result(settings.size)],
        plain=_sort,
        kernels={"cpu": direct("jax_roipool_rank_v1"), "cuda": _rank_on_cuda},
    )
)
