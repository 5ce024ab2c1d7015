"""Drawing a balanced sample of matched boxes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import Call
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._core.rows import take_rows
from jax_roipool._core.staging import staged
from jax_roipool._ops.selection.indices import lengths, resized
from jax_roipool._ops.selection.nms import Selection
from jax_roipool._ops.selection.rank import rank_row_on_cpu, rank_row_on_cuda


def sample_boxes(
    key: jax.Array,
    positive: ArrayInput,
    negative: ArrayInput,
    *,
    size: int,
    positive_fraction: float,
    implementation: Implementation = None,
) -> Selection:
    """Draws boxes to train on, uniformly and without replacement.

    Args:
      key: one JAX random key. Each image gets a draw of its own from it. Under `vmap`, map the
        key too.
      positive: `[*B, R]` booleans, such as `match_boxes` gives.
      negative: likewise. A box that is both counts as positive.
      size: the length of the result.
      positive_fraction: at most `int(size * positive_fraction)` of it are positive.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists. All draw the same.

    Returns:
      A `Selection` of positives, then negatives, then -1 if those run out.

    Raises:
      ValueError: if the masks differ in shape, `key` is several keys, `size` is not positive, or
        `positive_fraction` is outside `[0, 1]`.

    Examples:
      >>> from jax import random
      >>> positive = jnp.arange(100) < 10
      >>> drawn = sample_boxes(random.key(0), positive, ~positive, size=4, positive_fraction=0.25)
      >>> drawn.take(positive).tolist()
      [True, False, False, False]
    """
    positive = check.any_array("positive", positive)
    if positive.ndim == 0:
        raise ValueError("positive must have shape [..., R], but got ().")
    check.check_limit("The number of boxes", positive.shape[-1], check.MAX_INDEX)
    check.refuse_masked("key", key)
    size = check.length("size", size)
    fraction = check.number("positive_fraction", positive_fraction)
    if not 0 <= fraction <= 1:
        raise ValueError(f"positive_fraction must be between 0 and 1, but got {fraction}.")
    return _sample(
        check.in_native_order(key),
        check.valid_mask(positive, positive.shape, "positive"),
        check.valid_mask(check.any_array("negative", negative), positive.shape, "negative"),
        size=size,
        fraction=fraction,
        implementation=check.implementation(implementation),
    )


@staged
def _sample(
    key: Any,
    positive: Any,
    negative: Any,
    *,
    size: Any,
    fraction: float,
    implementation: Implementation,
) -> Selection:
    # Thirty random bits as a positive, normal float, since those are ranked fastest.
    bits = (jax.random.bits(key, positive.shape, jnp.uint32) >> 2) + (1 << 23)
    operands = [lax.bitcast_convert_type(bits, jnp.float32), positive, negative & ~positive]
    [drawn] = _draw_p.bind(
        *sharding.agree(operands, positive.ndim - 1),
        size=size,
        fraction=fraction,
        implementation=implementation,
    )
    return Selection(drawn, drawn >= 0)


def _sorted_best(priority: jax.Array, chosen: jax.Array, count: Any) -> jax.Array:
    """The `count` chosen boxes of highest priority, then -1."""
    room = jax.core.max_dim(count, 1)
    padded = jnp.pad(jnp.where(chosen, priority, 0), [(0, 0)] * (chosen.ndim - 1) + [(0, room)])
    # At full recall this is exact, and unlike `top_k` it can be split along the leading axes.
    values, indices = lax.approx_max_k(padded, room, recall_target=1.0)
    return resized(jnp.where(values > 0, indices, -1), count)


def _draw(
    priority: jax.Array,
    positive: jax.Array,
    negative: jax.Array,
    *,
    size: Any,
    fraction: float,
    best: Callable[[jax.Array, jax.Array, Any], jax.Array] = _sorted_best,
    **_: Any,
) -> list[jax.Array]:
    places = jnp.broadcast_to(jnp.arange(size, dtype=jnp.int32), (*positive.shape[:-1], size))
    if isinstance(size, int):
        positives = best(priority, positive, int(size * fraction))
    else:
        with jax.enable_x64():  # to round as Python does: int(100 * 0.29) is 28
            most = (jnp.asarray(size).astype(jnp.float64) * fraction).astype(jnp.int32)
        positives = jnp.where(places < most, best(priority, positive, size), -1)
    negatives, count = best(priority, negative, size), lengths(positives)[..., None]
    return [jnp.maximum(take_rows(positives, places, -1), take_rows(negatives, places - count, -1))]


def _draw_natively(rank: Any, call: Call, *operands: jax.Array, **params: Any) -> list[jax.Array]:
    best = _sorted_best if call.keeps_old_calls else functools.partial(rank, call)
    return _draw(*operands, best=best, **params)


_draw_p = make_primitive(
    Operator(
        name="sample_boxes",
        kernels={
            "cpu": functools.partial(_draw_natively, rank_row_on_cpu),
            "cuda": functools.partial(_draw_natively, rank_row_on_cuda),
        },
        results=lambda *_, size, **__: [((size,), jnp.int32)],
        plain=_draw,
        last_operand_rank=1,
    )
)
