"""Where a convolution's taps lie before their offsets."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_roipool._core import arguments as check
from jax_roipool._core.regions import MAX_MAP_SIDE


class Axis(NamedTuple):
    """Where the taps of each result lie along one axis, before their offsets."""

    results: Any
    taps: int
    stride: int
    dilation: int
    start: Any

    @classmethod
    def of(cls, length: Any, taps: int, stride: int, dilation: int, padding: Any) -> "Axis":
        span = (taps - 1) * dilation + 1
        check.check_limit("The cells that the kernel spans at this dilation", span, MAX_MAP_SIDE)
        if padding == "SAME":
            results = -(-length // stride)
            total = jax.core.max_dim((results - 1) * stride + span - length, 0)
            return cls(results, taps, stride, dilation, -(total // 2))
        results = jax.core.max_dim((length + sum(padding) - span) // stride + 1, 0)
        return cls(results, taps, stride, dilation, -padding[0])

    def places(self, dtype: Any) -> jax.Array:
        """`[results, taps]`"""
        results, taps = (jnp.arange(count, dtype=jnp.int32) for count in (self.results, self.taps))
        start = jnp.array(self.start, jnp.int32)
        return (results[:, None] * self.stride + taps * self.dilation + start).astype(dtype)
