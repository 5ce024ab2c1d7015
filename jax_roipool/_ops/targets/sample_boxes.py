"""Drawing a balanced sample of matched boxes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.rows import take_rows
from jax_roipool._core.staging import staged
from jax_roipool._ops.selection.indices import lengths
from jax_roipool._ops.selection.nms import Selection
from jax_roipool._ops.selection.rank import rank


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
      negative: `[*B, R]` booleans. A box that is marked in both masks counts as positive.
      size: the length of the result.
      positive_fraction: at most `int(size * positive_fraction)` of the drawn boxes are positive.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists. Every value draws
        the same boxes.

    Returns:
      A `Selection` of positives, then negatives, then -1 if the negatives run out.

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


def _priorities(key: jax.Array, shape: check.Shape) -> jax.Array:
    """A random float for each box: its index, scrambled with a few random words for each image.

    `jax.random` for every box would take most of the time. The multipliers are MurmurHash3's.
    """
    bits = lax.broadcasted_iota(jnp.uint32, shape, len(shape) - 1)
    for word in jnp.split(jax.random.bits(key, (*shape[:-1], 3), jnp.uint32), 3, -1):
        bits = bits + word
        bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
        bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    # The floats are positive and normal, since such floats are ranked fastest.
    return lax.bitcast_convert_type((bits >> 2) + (1 << 23), jnp.float32)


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
    priority = _priorities(key, positive.shape)
    places = jnp.broadcast_to(jnp.arange(size, dtype=jnp.int32), (*positive.shape[:-1], size))
    if isinstance(size, int):
        positives = rank(priority, positive, int(size * fraction), implementation)
    else:
        with jax.enable_x64():  # to round as Python does: int(100 * 0.29) is 28
            most = (jnp.asarray(size).astype(jnp.float64) * fraction).astype(jnp.int32)
        positives = jnp.where(places < most, rank(priority, positive, size, implementation), -1)
    negatives = rank(priority, negative & ~positive, size, implementation)
    later = take_rows(negatives, places - lengths(positives)[..., None], -1)
    drawn = jnp.maximum(take_rows(positives, places, -1), later)
    return Selection(drawn, drawn >= 0)
