"""The call that ranks scores on CUDA, and its workspaces."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool._core.custom_call import Call, workspace
from jax_roipool._ops.nms.indices import resized

# The kernel cuts off the scores that are not wanted to within this many, and sorts the rest.
_SLACK = 2048
# It finds the cut in passes, each with a table of counts: by the scores' size in bytes, at most
_MOST_PASSES = {4: 5, 8: 8}
_PASS_BYTES = 4 * 2048 + 64


def rank_table(
    call: Call,
    scores: jax.Array,
    takes_part: jax.Array,
    thresholds: jax.Array,
    size: Any,
    *,
    skips_nan: bool,
) -> jax.Array:
    """The best `size` of `[*B, R, K]` scores that are above their threshold, as `r * K + k`.

    `takes_part` is `[*B, R, 1 or K]`, and a NaN threshold lets all scores pass.
    """
    count = scores.shape[-2] * scores.shape[-1]
    length = jax.core.min_dim(count, jax.core.max_dim(size, 1) + _SLACK)
    passes = 0 if length == count else _MOST_PASSES[scores.dtype.itemsize]
    indices = ((length,), jnp.int32)
    [order] = call._replace(results=[indices])(
        "jax_roipool_rank_v2",
        scores,
        takes_part,
        thresholds,
        workspaces=[indices, workspace(8 + passes * _PASS_BYTES)],
        skips_nan=skips_nan,
    )
    return resized(order, size)


def rank_row(call: Call, scores: jax.Array, takes_part: jax.Array, size: Any) -> jax.Array:
    """The same for `[*B, R]` scores with no threshold, of which NaN ranks first."""
    no_threshold = jnp.full(call.batch, jnp.nan, scores.dtype)
    columns = scores[..., None], takes_part[..., None]
    return rank_table(call, *columns, no_threshold, size, skips_nan=False)
