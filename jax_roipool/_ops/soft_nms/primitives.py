"""Soft-NMS as one primitive. A NaN score takes no part, and a `sigma` of 0 is the linear rule."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool._core.custom_call import Call
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.soft_nms import xla as plain


def _kernel(call: Call, *operands: jax.Array, sigma: float, **_: Any) -> list[jax.Array]:
    scores = operands[1]
    workspace = scores.shape[-1:], scores.dtype
    return call("jax_roipool_soft_nms_v1", *operands, workspaces=[workspace], sigma=sigma)


soft_nms_p = make_primitive(
    Operator(
        name="soft_nms",
        kernels={"cpu": _kernel, "cuda": _kernel},
        results=lambda boxes, *_, size, **__: [((size,), jnp.int32), ((size,), boxes.dtype)],
        plain=plain.rescore,
        last_operand_rank=1,
    )
)
