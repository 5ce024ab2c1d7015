"""The slopes of soft-NMS's scores.

With the order held fixed, a winner's score is its given score times a factor for each earlier
winner. So the rule works that product out again from the winners alone, and differentiates it.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jax_roipool._core.staging import standard_promotion
from jax_roipool._ops.boxes.geometry import area, intersection
from jax_roipool._ops.boxes.overlap import paired_box_iou
from jax_roipool._ops.selection.exact_iou import iou_exceeds
from jax_roipool._ops.selection.indices import places_of


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_slopes(sigma: float, taken: jax.Array, *winners: jax.Array) -> jax.Array:
    """`taken`, given the winners' boxes, scores and groups, and the IoU's threshold."""
    return taken


@functools.partial(with_slopes.defjvp, symbolic_zeros=True)
@standard_promotion()
def _jvp(sigma: float, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    taken, boxes, scores, groups, threshold = primals
    _, boxes_moved, scores_moved, *_ = tangents
    log_decay = functools.partial(_log_decay, sigma, groups, threshold)
    terms = []
    if not isinstance(scores_moved, SymbolicZero):
        terms.append(jnp.exp(log_decay(boxes)) * scores_moved)
    if not isinstance(boxes_moved, SymbolicZero):
        decay_moved = jax.jvp(lambda x: jnp.exp(log_decay(x)), [boxes], [boxes_moved])[1]
        terms.append(jnp.where(jnp.isfinite(scores), scores, 0) * decay_moved)
    return with_slopes(sigma, *primals), sum(terms, jnp.zeros_like(taken))


def _log_decay(sigma: float, groups: jax.Array, threshold: jax.Array, boxes: jax.Array) -> Any:
    """The logarithm of each winner's factors. A sum's gradient keeps nothing for each pair."""
    places = places_of(groups)

    @jax.checkpoint
    def of_winner(place: jax.Array) -> jax.Array:
        winner = lax.dynamic_slice_in_dim(boxes, place, 1, -2)
        fixed, others = lax.stop_gradient((winner, boxes))
        decays = iou_exceeds(intersection(fixed, others), area(fixed), area(others), threshold)
        decays &= (places > place) & (groups == lax.dynamic_slice_in_dim(groups, place, 1, -1))
        iou = jnp.where(decays, paired_box_iou(winner, boxes), 0)
        if sigma:
            return -iou * iou / sigma
        return jnp.where(iou < 1, jnp.log1p(-jnp.where(iou < 1, iou, 0)), -jnp.inf)

    steps = jnp.arange(groups.shape[-1], dtype=jnp.int32)
    zeros = jnp.zeros_like(boxes[..., 0])
    return lax.scan(lambda total, place: (total + of_winner(place), None), zeros, steps)[0]
