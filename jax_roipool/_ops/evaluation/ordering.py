"""Sorting all of a data set's detections by class and score.

XLA sorts one array of integers several times as fast as keys with indices beside them. So this is a
radix sort: each pass packs a digit of the key above each detection's place, and sorts those words.
"""

from typing import Any

import jax
import jax.numpy as jnp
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
    return 32 - lax.clz(jnp.asarray(number).astype(jnp.uint32))


def _order(classes: jax.Array, scores: jax.Array) -> jax.Array:
    places = jnp.arange(scores.size, dtype=jnp.uint32)
    falling = ~sort_key(scores)
    falling ^= jnp.iinfo(falling.dtype).min  # so that they compare alike without a sign
    # The key, as words from the least significant on.
    words = [(falling >> x).astype(jnp.uint32) for x in range(0, 8 * falling.dtype.itemsize, 32)]
    key_bits = 32 * len(words) + _bit_length(classes.max(initial=0))
    words.append(classes.astype(jnp.uint32))
    place_bits = _bit_length(scores.size)

    def sort_by_digit(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        lowest_bit, order = state
        digit = jnp.zeros_like(places)
        for index, word in enumerate(words):
            # In XLA, a shift by 32 or more gives 0, and so does one whose count has wrapped around.
            digit |= (word >> (lowest_bit - 32 * index)) | (word << (32 * index - lowest_bit))
        packed = lax.sort(digit[order] << place_bits | places)
        return lowest_bit + 32 - place_bits, order[packed & ((1 << place_bits) - 1)]

    first = jnp.uint32(0), places.astype(jnp.int32)
    return lax.while_loop(lambda state: state[0] < key_bits, sort_by_digit, first)[1]


_order_p = make_primitive(
    Operator(
        name="order_detections",
        results=lambda classes, _: [(classes.shape[-1:], jnp.int32)],
        plain=lambda *x: [sharding.over_batch(_order, x[0].ndim - 1)(*x)],
        last_operand_rank=1,
    )
)
