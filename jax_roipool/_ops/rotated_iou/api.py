"""The corners, IoU and NMS of rotated boxes."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import are_finite, differentiable_where
from jax_roipool._ops.nms.api import Selection, check_and_select
from jax_roipool._ops.rotated_iou import xla as plain
from jax_roipool._ops.rotated_iou.primitives import iou_p, suppress_p


def rotated_box_corners(boxes: ArrayInput) -> jax.Array:
    """The corners that are top left, top right, bottom right and bottom left at 0 degrees.

    Args:
      boxes: `[..., 5]` as `(cx, cy, w, h, degrees)`, anticlockwise as seen with y down.

    Returns:
      `[..., 4, 2]` as `(x, y)`.

    Example:
      >>> rotated_box_corners([5, 5, 4, 2, 90]).tolist()
      [[4.0, 7.0], [4.0, 3.0], [6.0, 3.0], [6.0, 7.0]]
    """
    return _corners(check.box_array("boxes", boxes, "", numbers=5))


@staged
def _corners(boxes: jax.Array) -> jax.Array:
    def formula(boxes: jax.Array) -> jax.Array:
        x, y, width, height, degrees = jnp.unstack(boxes, axis=-1)
        return jnp.stack(plain.corners(x, y, width / 2, height / 2, *plain.turn(degrees)), axis=-1)

    return differentiable_where(are_finite(boxes), formula, boxes)


def rotated_box_iou(
    a: ArrayInput, b: ArrayInput, *, implementation: Implementation = None
) -> jax.Array:
    """The intersection over union of every pair of rotated boxes. It passes no gradient.

    Boxes without area, or not finite, overlap nothing.

    Args:
      a: `[*B, N, 5]` as `(cx, cy, w, h, degrees)`, anticlockwise as seen with y down.
      b: `[*B, M, 5]`. The leading axes broadcast.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, N, M]`, in `[0, 1]`.

    Example:
      >>> rotated_box_iou([[0, 0, 4, 2, 0]], [[0, 0, 2, 2, 90], [0, 2, 4, 2, 0]]).tolist()
      [[0.5, 0.0]]
    """
    a = check.box_array("a", a, "N", numbers=5, sibling="box_iou")
    b = check.box_array("b", b, "M", numbers=5, sibling="box_iou")
    check.check_broadcast("a and b", a.shape[:-2], b.shape[:-2])
    return _all_pairs(a, b, implementation=check.implementation(implementation))


@staged
def _all_pairs(a: jax.Array, b: jax.Array, *, implementation: Implementation) -> jax.Array:
    batch, real = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2]), jnp.result_type(a, b)
    operands = [jnp.broadcast_to(x.astype(real), (*batch, *x.shape[-2:])) for x in (a, b)]
    agreed = sharding.agree(lax.stop_gradient(operands), len(batch))
    iou: jax.Array = iou_p.bind(*agreed, implementation=implementation)[0]
    return iou


def paired_rotated_box_iou(a: ArrayInput, b: ArrayInput) -> jax.Array:
    """`rotated_box_iou` of each box with its partner. It is differentiable: one minus it is a loss.

    Args:
      a: `[..., 5]` as `(cx, cy, w, h, degrees)`.
      b: `[..., 5]`, broadcast against `a`.

    Returns:
      `[...]`.

    Example:
      >>> paired_rotated_box_iou([0, 0, 4, 2, 0], [[0, 0, 2, 2, 90], [0, 0, 2, 4, 90]]).tolist()
      [0.5, 1.0]
    """
    a = check.box_array("a", a, "", numbers=5, sibling="paired_box_iou")
    b = check.box_array("b", b, "", numbers=5, sibling="paired_box_iou")
    check.check_broadcast("a and b", a.shape[:-1], b.shape[:-1])
    return _paired(a, b)


@staged
def _paired(a: jax.Array, b: jax.Array) -> jax.Array:
    return plain.paired_iou(*sharding.broadcast_together(a, b))


def rotated_nms(
    boxes: ArrayInput,
    scores: ArrayInput,
    iou_threshold: ArrayLike,
    *,
    size: int | None = None,
    score_threshold: ArrayLike | None = None,
    groups: ArrayInput | None = None,
    valid: ArrayInput | None = None,
    implementation: Implementation = None,
) -> Selection:
    """`nms` by the IoU of rotated boxes. The other arguments and the rules are those of `nms`.

    Args:
      boxes: `[*B, R, 5]` as `(cx, cy, w, h, degrees)`, anticlockwise as seen with y down.

    Returns:
      A `Selection` of `indices` and `valid`, both `[*B, size]`.

    Example:
      >>> boxes = [[0, 0, 9, 1, 45], [0, 0, 9, 1, 46], [0, 0, 9, 1, -45]]
      >>> rotated_nms(boxes, [0.8, 0.9, 0.7], 0.5).indices.tolist()
      [1, 2, -1]
    """
    boxes = check.box_array("boxes", boxes, numbers=5, sibling="nms")
    arguments = scores, iou_threshold, size, score_threshold, groups, valid, implementation
    return check_and_select(suppress_p, boxes, *arguments)
