"""Matching boxes with the truth."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import Call, Result
from jax_roipool._core.operator import Choice, Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.overlap import overlap
from jax_roipool._ops.boxes.rotated_box_iou import Pairs, iou_p
from jax_roipool._ops.targets.matches import MAX_TRUTHS, Matches, fold_valid_truths, rows_at

# How many truths are taken at a time. Each step of the rotated IoU turns all of the boxes anew.
_UPRIGHT_STEP, _ROTATED_STEP = 4, 16


def match_boxes(
    boxes: ArrayInput,
    truth: ArrayInput,
    high: ArrayLike,
    low: ArrayLike,
    *,
    allow_low_quality: bool = False,
    valid: ArrayInput | None = None,
    truth_valid: ArrayInput | None = None,
    rotated: bool = False,
    implementation: Implementation = None,
) -> Matches:
    """Labels anchors or proposals by their IoU with the truth, as torchvision's `Matcher` does.

    Each box goes with the truth of highest IoU, the first of equals. With no valid truth, every
    valid box is negative. Boxes and truths that are not finite count as padding. The time goes with
    the valid truths, and the IoU of all pairs is never held.

    Args:
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)`. The leading axes broadcast, so images can share
        their anchors. `boxes` may have no more leading axes than `truth` has: flatten a grid of
        anchors.
      truth: `[*B, G, 4]`.
      high: a box with this IoU or more is positive. It may be traced.
      low: a box with less than this is negative. It may be traced.
      allow_low_quality: whether the boxes that tie for a truth's best IoU, if that IoU is above 0,
        are positive too.
      valid: `[*B, R]` booleans; boxes marked false are neither positive nor negative.
      truth_valid: `[*B, G]` booleans; false marks padding.
      rotated: whether boxes and truth are `(cx, cy, w, h, degrees)`.
      implementation: that of `rotated_box_iou`, if `rotated`. For upright boxes only the CPU has a
        kernel; elsewhere every value means plain JAX.

    Returns:
      `Matches`.

    Raises:
      ValueError: if the shapes do not fit together, `low` is above `high`, or `high` above 1.

    Examples:
      >>> boxes = [[0, 0, 10, 9], [0, 0, 10, 5], [0, 0, 10, 1]]
      >>> matches = match_boxes(boxes, [[50, 50, 60, 60], [0, 0, 10, 10]], 0.7, 0.3)
      >>> matches.indices.tolist(), matches.negative.tolist()
      ([1, -1, -1], [False, False, True])
    """
    rotated = check.flag("rotated", rotated)
    boxes = check.upright_or_rotated("boxes", boxes, rotated)
    truth = check.upright_or_rotated("truth", truth, rotated, "G")
    if boxes.ndim > truth.ndim:
        raise ValueError(
            f"boxes must have no more leading axes than truth, but got {boxes.shape} and "
            f"{truth.shape}. If they are one image's anchors, pass boxes.reshape(-1, "
            f"{boxes.shape[-1]}). If they are images that share the truth, give truth axes of "
            f"length 1: truth[{', '.join(['None'] * (boxes.ndim - truth.ndim))}]."
        )
    check.check_limit("The number of boxes", boxes.shape[-2], check.MAX_INDEX)
    check.check_limit("The number of truths", truth.shape[-2], MAX_TRUTHS)
    check.check_broadcast("boxes and truth", boxes.shape[:-2], truth.shape[:-2])
    batch = jnp.broadcast_shapes(boxes.shape[:-2], truth.shape[:-2])

    def mask(name: str, value: Any, of: jax.Array) -> jax.Array | None:
        is_shared = value is None or check.any_array(name, value).shape == of.shape[:-1]
        return check.valid_mask(value, of.shape[:-1] if is_shared else (*batch, of.shape[-2]), name)

    real = check.widest_geometry_type(boxes, truth)
    limits = [check.iou_threshold(*x, real, -math.inf) for x in (("high", high), ("low", low))]
    if not check.is_traced(limits) and limits[1] > limits[0]:
        raise ValueError(f"low must be at most high, but got high={high} and low={low}.")
    return _match(
        (boxes, mask("valid", valid, boxes)),
        (truth, mask("truth_valid", truth_valid, truth)),
        *limits,
        batch=batch,
        allow_low_quality=check.flag("allow_low_quality", allow_low_quality),
        implementation=check.implementation(implementation),
    )


@staged
def _match(
    boxes: Any,
    truth: Any,
    high: Any,
    low: Any,
    *,
    batch: check.Shape,
    allow_low_quality: bool,
    implementation: Implementation,
) -> Matches:
    def with_padding_zeroed(rows: jax.Array, valid: jax.Array | None) -> list[jax.Array]:
        live = jnp.isfinite(rows).all(-1) & (True if valid is None else valid)
        rows = jnp.where(live[..., None], lax.stop_gradient(rows), 0).astype(high.dtype)
        shape = (*batch, rows.shape[-2])
        return [jnp.broadcast_to(rows, (*shape, rows.shape[-1])), jnp.broadcast_to(live, shape)]

    operands = [*with_padding_zeroed(*boxes), *with_padding_zeroed(*truth)]
    boxes, valid, truth, truth_valid = sharding.agree(operands, len(batch))
    best, index, is_closest = _best_p(
        _Operands(boxes, truth, truth_valid), _Settings(allow_low_quality, implementation)
    )
    positive = valid & (index >= 0) & ((best >= high) | is_closest)
    return Matches(jnp.where(positive, index, -1), positive, valid & ~positive & (best < low))


class _Operands(NamedTuple):
    boxes: jax.Array  # [*B, R, 4], or 5 if rotated
    truth: jax.Array  # [*B, G, 4 or 5]
    truth_valid: jax.Array


class _Settings(NamedTuple):
    with_ties: bool  # whether to find the boxes that tie for a truth's highest IoU
    implementation: Implementation


def _best_truths(operands: _Operands, settings: _Settings) -> list[jax.Array]:
    """Each box's highest IoU, its truth, and whether it ties for the highest IoU of any truth."""
    boxes, truth, valid = operands
    is_rotated = boxes.shape[-1] == 5
    in_a_step = _ROTATED_STEP if is_rotated else _UPRIGHT_STEP
    by_corner = boxes.mT  # Outside the loop, so that it holds each coordinate contiguously.

    def take_truths(state: list[jax.Array], indices: jax.Array) -> list[jax.Array]:
        best, index, is_closest = state
        rows = rows_at(truth, indices)
        if is_rotated:
            [ious] = iou_p(Pairs(rows, boxes), Choice(settings.implementation))
        else:
            ious = overlap(rows[..., None, :], by_corner.mT[..., None, :, :])
        ious = jnp.where((indices[..., None] >= 0) & ~jnp.isnan(ious), ious, -jnp.inf)
        highest = ious.max(-1, keepdims=True, initial=0)
        for i in range(in_a_step):
            iou = ious[..., i, :]
            best, index = jnp.fmax(best, iou), jnp.where(iou > best, indices[..., i, None], index)
            if settings.with_ties:
                is_closest |= (iou == highest[..., i, :]) & (iou > 0)
        return [best, index, is_closest]

    shape = boxes.shape[:-1]
    state = [
        jnp.full(shape, -jnp.inf, boxes.dtype),
        jnp.full(shape, -1, "i4"),
        jnp.zeros(shape, bool),
    ]
    return fold_valid_truths(valid, in_a_step, take_truths, state)


def _on_cpu(call: Call, operands: _Operands, settings: _Settings) -> list[jax.Array]:
    if operands.boxes.shape[-1] == 5:
        return _best_truths(operands, settings)
    return call("jax_roipool_best_truths_v1", *operands, with_ties=settings.with_ties)


def _results(operands: _Operands, _: _Settings) -> list[Result]:
    boxes = operands.boxes
    return [(boxes.shape[-2:-1], dtype) for dtype in (boxes.dtype, jnp.int32, jnp.bool_)]


_best_p = NamedPrimitive(
    Operator[_Operands, _Settings](
        name="match_boxes",
        batch_rank=lambda operands: operands.boxes.ndim - 2,
        results=_results,
        plain=_best_truths,
        kernels={"cpu": _on_cpu},
        composite=True,
    )
)
