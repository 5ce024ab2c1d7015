"""The slopes of soft-NMS's scores.

A winner is a box that soft-NMS took. With the order held fixed, a winner's score is its given score
times a factor for each earlier winner. So the rule works that product out again from the winners
alone, and differentiates it.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jax_roipool._core.staging import standard_promotion
from jax_roipool._ops.selection.soft_decay import Winners, log_decay


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_slopes(sigma: float, taken: jax.Array, winners: Winners) -> jax.Array:
    """Returns `taken`, the winners' lowered scores, with slopes in the given boxes and scores."""
    return taken


@functools.partial(with_slopes.defjvp, symbolic_zeros=True)
@standard_promotion()
def _jvp(sigma: float, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (taken, winners), (_, moved) = primals, tangents

    def decay_of(boxes: jax.Array) -> jax.Array:
        return jnp.exp(log_decay(winners._replace(boxes=boxes), sigma))

    if isinstance(moved.boxes, SymbolicZero):
        decay, tangent = decay_of(winners.boxes), jnp.zeros_like(taken)
    else:
        decay, decay_moved = jax.jvp(decay_of, [winners.boxes], [moved.boxes])
        tangent = jnp.where(jnp.isfinite(winners.scores), winners.scores, 0) * decay_moved
    if not isinstance(moved.scores, SymbolicZero):
        tangent += decay * moved.scores
    return with_slopes(sigma, taken, winners), tangent
