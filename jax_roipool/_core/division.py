"""The correctly rounded quotient, so that an overlap that lies on a threshold stays on it.

XLA's own division can be a unit off in two ways. It multiplies by the reciprocal of a divisor that
is a constant or a broadcast. And on a GPU, its float32 division is an approximate instruction.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad

from jax_roipool._core import sharding
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import has_tangent, make_primitive
from jax_roipool._core.staging import standard_promotion


def ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """`top / bottom`, correctly rounded on a CPU and on a GPU."""
    operands = sharding.broadcast_together(top, bottom)
    quotient: jax.Array = _ratio_p.bind(*sharding.agree(operands, operands[0].ndim))[0]
    return quotient


def _as_written(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """A divisor that depends on `top` is neither a constant nor a broadcast."""
    return top / jnp.where(jnp.isnan(top), top, bottom)


def _through_float64(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """The product's error is far smaller than any float32 quotient's distance from a tie.

    XLA would narrow a plain float64 division back to its float32 instruction.
    """
    return (top.astype(np.float64) * (1 / bottom.astype(np.float64))).astype(np.float32)


def _divide(top: jax.Array, bottom: jax.Array) -> list[jax.Array]:
    if top.dtype != np.float32:
        return [_as_written(top, bottom)]
    with jax.enable_x64():
        return [lax.platform_dependent(top, bottom, cuda=_through_float64, default=_as_written)]


@standard_promotion()
def _ratio_jvp(primals: Any, tangents: Any) -> tuple[list[jax.Array], list[jax.Array]]:
    """JAX's own derivative squares the divisor, which underflows for tiny boxes."""
    [quotient], (top_change, bottom_change) = _ratio_p.bind(*primals), tangents
    if not has_tangent(bottom_change):
        return [quotient], [top_change / primals[1]]
    change = -quotient * bottom_change
    return [quotient], [(top_change + change if has_tangent(top_change) else change) / primals[1]]


_ratio_p = make_primitive(
    Operator(
        name="ratio",
        results=lambda top, _: [((), top.dtype)],
        plain=_divide,
        last_operand_rank=0,
    )
)
ad.primitive_jvps[_ratio_p] = _ratio_jvp
