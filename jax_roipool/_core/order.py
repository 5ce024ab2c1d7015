"""Numbers as integers that compare the way the kernels compare."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def as_bits(values: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(values, np.dtype(f"int{8 * values.dtype.itemsize}"))


def sort_key(values: jax.Array) -> jax.Array:
    """All NaNs are equal and highest, the two zeros are equal, and subnormal numbers count."""
    bits = as_bits(values)
    highest = np.iinfo(bits.dtype).max
    magnitude = bits & highest
    is_nan = magnitude > np.array(np.inf, values.dtype).view(bits.dtype)
    return jnp.where(is_nan, highest, jnp.where(bits < 0, -magnitude, magnitude))


def bits_of_key(keys: jax.Array) -> jax.Array:
    """The bits of a float that has this `sort_key`."""
    return jnp.where(keys < 0, -keys | np.iinfo(keys.dtype).min, keys)


def score_floor(threshold: jax.Array) -> jax.Array:
    """A traced threshold may be NaN, which counts as no threshold."""
    return jnp.where(jnp.isnan(threshold), -jnp.inf, threshold)


def passes(scores: jax.Array, floor: jax.Array) -> jax.Array:
    """`scores > floor`, compared as sort keys so that subnormal scores count as in the ranking."""
    return (sort_key(scores) > sort_key(floor)) & ~jnp.isnan(scores)


def saturated_int32(integers: Any) -> Any:
    """Clips to int32's range, as a value that wrapped around would be another class or count."""
    if not np.can_cast(integers.dtype, np.int32):
        own, wanted = np.iinfo(integers.dtype), np.iinfo(np.int32)
        integers = integers.clip(max(own.min, wanted.min), wanted.max)
    return integers.astype(np.int32, copy=False)


def count_below(ascending: jax.Array, values: jax.Array) -> jax.Array:
    """For each value, how many entries of a sorted, non-empty row are less, as int32.

    This is `jnp.searchsorted`, which refuses a row of symbolic length.
    """
    length = ascending.shape[0]
    steps = length.bit_length() if isinstance(length, int) else 31

    def try_a_bit(step: jax.Array, count: jax.Array) -> jax.Array:
        more = count + (1 << (steps - 1 - step))
        return jnp.where((more <= length) & (ascending[more - 1] < values), more, count)

    none = jnp.zeros_like(values, np.int32)
    count: jax.Array = lax.fori_loop(np.int32(0), np.int32(steps), try_a_bit, none)
    return count
