"""Bins that average whole cells, for the loop of RoI Align."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import cells
from jax_roipool._core.regions import Grid
from jax_roipool._ops.align.xla import Loop, Tap, scaled
from jax_roipool._ops.boxes.geometry import unfused


def _divided(extent: jax.Array, bins: int) -> jax.Array:
    """XLA's quotient may be a unit off, which moves bin edges. Its exact remainder corrects it."""
    guess = unfused(extent / bins)
    mantissa = np.finfo(extent.dtype).nmant
    # Bins have at most 13 bits, so both products are exact.
    high = lax.reduce_precision(guess, np.finfo(extent.dtype).nexp, mantissa - 12)
    remainder = (extent - high * bins) - (guess - high) * bins
    return jnp.where(jnp.isfinite(remainder), guess + remainder / bins, guess)


def whole_cells(
    grid: Grid, scale: float, boxes: jax.Array, in_use: jax.Array, *, output_size: Any, **_: Any
) -> Loop:
    start = scaled(lax.round(boxes[..., :2]), scale)
    extent = scaled(lax.round(boxes[..., 2:]) + 1, scale) - start
    finite = jnp.isfinite(extent).all(-1)

    def bins_along(axis: int, bins: int, length: Any) -> tuple[jax.Array, jax.Array]:
        step = _divided(jnp.maximum(extent[..., axis, None], 0.1), bins)
        edges = unfused(jnp.arange(bins + 1, dtype=step.dtype) * step) + start[..., axis, None]
        edges = jnp.where((in_use & finite)[..., None], jnp.clip(edges, 0, length), 0)
        first = jnp.floor(edges[..., :-1]).astype(jnp.int32)
        return first, jnp.ceil(edges[..., 1:]).astype(jnp.int32) - first

    top, height = map(cells.along_y, bins_along(1, output_size[0], grid.height))
    left, width = map(cells.along_x, bins_along(0, output_size[1], grid.width))

    def tap(first: jax.Array, count: jax.Array, step: jax.Array) -> list[Tap]:
        return [Tap(first + step, 1 / jnp.maximum(count, 1).astype(boxes.dtype), step < count)]

    return Loop(
        finite,
        height.max(initial=0),
        width.max(initial=0),
        lambda i, j: (tap(top, height, i), tap(left, width, j)),
    )
