"""Matching boxes with the truth."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._core.rows import take_selected
from jax_roipool._core.staging import result_type, staged
from jax_roipool._ops.boxes.overlap import overlap

# Truths are taken this many at a time, so that the IoU of all pairs is never held.
_TRUTHS_IN_A_STEP = 4


@result_type
class Matches(NamedTuple):
    """The result of `match_boxes`. A box that is neither positive nor negative is to be ignored.

    Attributes:
      indices: `[*B, R]` int32: each positive box's truth, and -1 for the others.
      positive: `[*B, R]` booleans.
      negative: `[*B, R]` booleans.
    """

    indices: jax.Array
    positive: jax.Array
    negative: jax.Array

    def take(self, array: ArrayInput, fill: ArrayLike = 0) -> jax.Array:
        """Each box's row of `[*B, G, ...]`, and `fill` where not positive. Differentiable."""
        return take_selected(self.indices, self.positive, array, fill)


def match_boxes(
    boxes: ArrayInput,
    truth: ArrayInput,
    high: ArrayLike,
    low: ArrayLike,
    *,
    allow_low_quality: bool = False,
    valid: ArrayInput | None = None,
    truth_valid: ArrayInput | None = None,
) -> Matches:
    """Labels anchors or proposals by their IoU with the truth, as torchvision's `Matcher` does.

    Each box goes with the truth of highest IoU, the first of equals. With no valid truth, every
    valid box is negative. Boxes and truths that are not finite count as padding.

    Args:
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)`. The leading axes broadcast, so images can share
        their anchors.
      truth: `[*B, G, 4]`.
      high: a box with this IoU or more is positive. It may be traced.
      low: a box with less than this is negative. It may be traced.
      allow_low_quality: whether the boxes that tie for a truth's best IoU, if that is above 0, are
        positive too.
      valid: `[*B, R]` booleans; boxes marked false are neither positive nor negative.
      truth_valid: `[*B, G]` booleans; false marks padding.

    Returns:
      `Matches`.

    Example:
      >>> boxes = [[0, 0, 10, 9], [0, 0, 10, 5], [0, 0, 10, 1]]
      >>> matches = match_boxes(boxes, [[50, 50, 60, 60], [0, 0, 10, 10]], 0.7, 0.3)
      >>> matches.indices.tolist(), matches.negative.tolist()
      ([1, -1, -1], [False, False, True])
    """
    boxes, truth = check.box_array("boxes", boxes), check.box_array("truth", truth, "G")
    check.check_broadcast("boxes and truth", boxes.shape[:-2], truth.shape[:-2])
    batch = jnp.broadcast_shapes(boxes.shape[:-2], truth.shape[:-2])
    _warn_of_a_grid(boxes.shape, truth.shape)

    def mask(name: str, value: Any, of: jax.Array) -> jax.Array | None:
        is_shared = value is None or check.any_array(name, value).shape == of.shape[:-1]
        return check.valid_mask(value, of.shape[:-1] if is_shared else (*batch, of.shape[-2]), name)

    real = check.widest_geometry_type(boxes, truth)
    limits = check.threshold("high", high, real), check.threshold("low", low, real)
    if not check.is_traced(limits) and limits[1] > limits[0]:
        raise ValueError(f"low must be at most high, but got high={high} and low={low}.")
    return _match(
        (boxes, mask("valid", valid, boxes)),
        (truth, mask("truth_valid", truth_valid, truth)),
        *limits,
        batch=batch,
        allow_low_quality=check.flag("allow_low_quality", allow_low_quality),
    )


def _warn_of_a_grid(boxes: check.Shape, truth: check.Shape) -> None:
    missing = max(len(boxes) - len(truth), 0)
    pairs = zip(boxes[-3::-1], truth[-3::-1], strict=False)
    if missing + sum(theirs == 1 and ours != 1 for ours, theirs in pairs) >= 2:
        warnings.warn(
            f"match_boxes takes the leading axes of boxes {boxes} for separate images, each with "
            f"all of truth {truth}. If they are one image's anchors, pass boxes.reshape(-1, 4).",
            stacklevel=3,
        )


@staged
def _match(
    boxes: Any, truth: Any, high: Any, low: Any, *, batch: check.Shape, allow_low_quality: bool
) -> Matches:
    def with_padding_zeroed(rows: jax.Array, valid: jax.Array | None) -> list[jax.Array]:
        live = jnp.isfinite(rows).all(-1) & (True if valid is None else valid)
        rows = jnp.where(live[..., None], lax.stop_gradient(rows), 0).astype(high.dtype)
        shape = (*batch, rows.shape[-2])
        return [jnp.broadcast_to(rows, (*shape, 4)), jnp.broadcast_to(live, shape)]

    operands = [*with_padding_zeroed(*boxes), *with_padding_zeroed(*truth)]
    boxes, valid, truth, truth_valid = sharding.agree(operands, len(batch))
    best, index, is_closest = _best_p.bind(boxes, truth, truth_valid, with_ties=allow_low_quality)
    positive = valid & (index >= 0) & ((best >= high) | is_closest)
    return Matches(jnp.where(positive, index, -1), positive, valid & ~positive & (best < low))


def _best_truths(
    boxes: jax.Array, truth: jax.Array, valid: jax.Array, *, with_ties: bool
) -> list[jax.Array]:
    """Each box's highest IoU, its truth, and whether it ties for the highest IoU of any truth."""
    steps, axis = (valid.shape[-1] + _TRUTHS_IN_A_STEP - 1) // _TRUTHS_IN_A_STEP, valid.ndim - 1
    padding = [(0, 0)] * axis + [(0, _TRUTHS_IN_A_STEP)]
    truth, valid = jnp.pad(truth, [*padding, (0, 0)]), jnp.pad(valid, padding)
    by_corner = boxes.mT  # Outside the loop, so that it holds each coordinate contiguously.

    def take_truths(step: jax.Array, state: list[jax.Array]) -> list[jax.Array]:
        best, index, is_closest = state
        first = step * _TRUTHS_IN_A_STEP
        rows, live = (
            lax.dynamic_slice_in_dim(x, first, _TRUTHS_IN_A_STEP, axis) for x in (truth, valid)
        )
        ious = overlap(rows[..., None, :], by_corner.mT[..., None, :, :])
        ious = jnp.where(live[..., None], ious, -jnp.inf)
        highest = ious.max(-1, keepdims=True, initial=0)
        for i in range(_TRUTHS_IN_A_STEP):
            iou = ious[..., i, :]
            best, index = jnp.fmax(best, iou), jnp.where(iou > best, first + i, index)
            if with_ties:
                is_closest |= (iou == highest[..., i, :]) & (iou > 0)
        return [best, index, is_closest]

    shape = boxes.shape[:-1]
    state = [
        jnp.full(shape, -jnp.inf, boxes.dtype),
        jnp.full(shape, -1, "i4"),
        jnp.zeros(shape, bool),
    ]
    result: list[jax.Array] = lax.fori_loop(jnp.int32(0), jnp.int32(steps), take_truths, state)
    return result


_best_p = make_primitive(
    Operator(
        name="match_boxes",
        results=lambda boxes, *_, **__: [
            (boxes.shape[-2:-1], dtype) for dtype in (boxes.dtype, jnp.int32, jnp.bool_)
        ],
        plain=_best_truths,
        last_operand_rank=1,
    )
)
