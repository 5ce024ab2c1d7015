"""The sum by class: a linear primitive."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool._core import arguments as check
from jax_roipool._core.custom_call import direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import define_linear, make_primitive
from jax_roipool._ops.score_pool import xla as plain

# Takes [*B, positions, channels], or channels first.
class_sums_p = make_primitive(
    Operator(
        name="roi_score_pool",
        kernels={"cpu": direct("jax_roipool_score_pool_v1", "channels_last")},
        results=lambda scores, *, classes, **_: [((classes,), check.geometry_type(scores.dtype))],
        plain=plain.class_sums,
        last_operand_rank=2,
        composite=True,  # XLA's own sums are fast on accelerators
    )
)


def _transpose(
    cotangents: Any, fixed: Any, avals: Any, *, classes: int, channels_last: bool, **_: Any
) -> list[jax.Array]:
    [cotangent], [scores] = cotangents, avals
    channels = scores.shape[-1 if channels_last else -2]
    per_channel = jnp.tile(cotangent.astype(scores.dtype), channels // classes + 1)[..., :channels]
    return [
        jnp.broadcast_to(jnp.expand_dims(per_channel, -2 if channels_last else -1), scores.shape)
    ]


define_linear(class_sums_p, 0, _transpose)
