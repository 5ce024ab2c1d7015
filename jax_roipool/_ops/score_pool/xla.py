"""Score pooling as two sums."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool._core.arguments import geometry_type


def class_sums(
    scores: jax.Array, *, classes: int, channels_last: bool, **_: Any
) -> list[jax.Array]:
    totals = scores.sum(-2 if channels_last else -1, geometry_type(scores.dtype))
    *batch, channels = totals.shape
    repeats = (channels + classes - 1) // classes
    totals = jnp.pad(totals, [*[(0, 0)] * len(batch), (0, repeats * classes - channels)])
    return [totals.reshape(*batch, repeats, classes).sum(-2)]
