"""Sorting all of a data set's detections by class and score.

XLA sorts one array of integers several times as fast as keys with indices beside them. So this is a
radix sort: each pass packs a digit of the key above each detection's place, and sorts those words.
They have 64 bits, so a data set of COCO's size takes one pass.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import sharding
from jax_roipool._core.operator import Operator
from jax_roipool._core.order import sort_key
from jax_roipool._core.primitive import make_primitive


def by_class_and_score(classes: jax.Array, scores: jax.Array) -> jax.Array:
    """Indices by rising class, which is not negative, then falling score, then rising index."""
    order: jax.Array = _order_p.bind(*sharding.agree([classes, scores], 0))[0]
    return order


def _bit_length(number: Any) -> jax.Array:
    return 64 - lax.clz(jnp.asarray(number).astype(jnp.uint64))


def _order(classes: jax.Array, scores: jax.Array) -> jax.Array:
    places = jnp.arange(scores.size, dtype=jnp.uint64)
    falling = ~sort_key(scores)
    falling ^= np.iinfo(falling.dtype).min  # so that they compare alike without a sign
    # The key, as pieces of 32 bits from the least significant on.
    words = [(falling >> x).astype(jnp.uint32) for x in range(0, 8 * falling.dtype.itemsize, 32)]
    key_bits = 32 * len(words) + _bit_length(classes.max(initial=0))
    words = [word.astype(jnp.uint64) for word in (*words, classes)]
    place_bits = _bit_length(scores.size)

    def sort_by_digit(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        lowest_bit, order = state
        digit = jnp.zeros_like(places)
        for index, word in enumerate(words):
            # In XLA, a shift by 64 or more gives 0, and so does one whose count has wrapped around.
            digit |= (word >> (lowest_bit - 32 * index)) | (word << (32 * index - lowest_bit))
        packed = lax.sort(digit[order] << place_bits | places)
        return lowest_bit + 64 - place_bits, order[packed & ((1 << place_bits) - 1)]

    first = jnp.uint64(0), places.astype(jnp.int32)
    return lax.while_loop(lambda state: state[0] < key_bits, sort_by_digit, first)[1]


def _order_each(classes: jax.Array, scores: jax.Array) -> list[jax.Array]:
    with jax.enable_x64():
        return [sharding.over_batch(_order, classes.ndim - 1)(classes, scores)]


_order_p = make_primitive(
    Operator(
        name="order_detections",
        results=lambda classes, _: [(classes.shape[-1:], jnp.int32)],
        plain=_order_each,
        last_operand_rank=1,
    )
)
