"""The correctly rounded quotient, so that an overlap that lies on a threshold stays on it.

XLA's own division can be a unit off in two ways. It multiplies by the reciprocal of a divisor that
is a constant or a broadcast. And on a GPU, its float32 division is an approximate instruction.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import sharding
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive, has_tangent
from jax_roipool._core.staging import standard_promotion


class _Fraction(NamedTuple):
    top: jax.Array
    bottom: jax.Array


def ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """`top / bottom`, correctly rounded on a CPU and on a GPU."""
    return _ratio_p(_Fraction(*sharding.broadcast_together(top, bottom)), None)[0]


def _as_written(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """Makes the divisor depend on `top`, so that XLA sees neither a constant nor a broadcast."""
    return top / jnp.where(jnp.isnan(top), top, bottom)


def _through_float64(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """Multiplies by the reciprocal in float64, and then rounds to float32.

    The product's error is far smaller than any float32 quotient's distance from a tie.

    XLA would narrow a plain float64 division back to its float32 instruction.
    """
    return (top.astype(np.float64) * (1 / bottom.astype(np.float64))).astype(np.float32)


def _divide(fraction: _Fraction, _: None) -> list[jax.Array]:
    if fraction.top.dtype != np.float32:
        return [_as_written(*fraction)]
    with jax.enable_x64():
        return [lax.platform_dependent(*fraction, cuda=_through_float64, default=_as_written)]


@standard_promotion()
def _ratio_jvp(fraction: _Fraction, tangents: _Fraction, _: None) -> tuple[Any, Any]:
    """JAX's own derivative squares the divisor, which underflows for tiny boxes."""
    [quotient] = _ratio_p(fraction, None)
    if not has_tangent(tangents.bottom):
        return [quotient], [tangents.top / fraction.bottom]
    change = -quotient * tangents.bottom
    if has_tangent(tangents.top):
        change = tangents.top + change
    return [quotient], [change / fraction.bottom]


_ratio_p = NamedPrimitive(
    Operator[_Fraction, None](
        name="ratio",
        batch_rank=lambda fraction: fraction.top.ndim,
        results=lambda fraction, _: [((), fraction.top.dtype)],
        plain=_divide,
    )
)
_ratio_p.define_jvp(_ratio_jvp)
