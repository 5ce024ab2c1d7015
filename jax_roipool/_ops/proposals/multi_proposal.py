"""MXNet's MultiProposal."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Implementation, Layout
from jax_roipool._core.regions import Grid
from jax_roipool._core.staging import staged
from jax_roipool._ops.proposals.generate_proposals import Proposals
from jax_roipool._ops.proposals.multi_proposal_primitive import Settings, Stage, multi_proposal_p


def multi_proposal(
    cls_prob: ArrayInput,
    bbox_pred: ArrayInput,
    im_info: ArrayInput,
    *,
    feature_stride: int = 16,
    scales: Sequence[float] = (4, 8, 16, 32),
    ratios: Sequence[float] = (0.5, 1, 2),
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: ArrayLike = 0.7,
    rpn_min_size: float = 16,
    iou_loss: bool = False,
    layout: Layout = "NHWC",
    implementation: Implementation = None,
) -> Proposals:
    """MXNet's `contrib.MultiProposal`, row for row. It passes no gradient.

    New models are better served by `generate_proposals`. Widths here are `x2 - x1 + 1`, and with
    `s = feature_stride`:

    1. Each ratio gives `w0 = floor(sqrt(floor(s*s / ratio)) + 0.5)` and
       `h0 = floor(w0 * ratio + 0.5)`, and each scale multiplies them. Cell `(y, x)` centres its
       anchors on `(s-1)/2 + s * (x, y)`.
    2. Centres move by `d * size`, and sizes grow by `exp(d)` with no limit. Boxes are clipped to
       `[0, width-1]` and `[0, height-1]`.
    3. The score becomes -1 from row `int(height / s)` and column `int(width / s)` on, and for boxes
       with a side under `m = rpn_min_size * im_info[2]`. Such small boxes grow by `m/2` on each
       side.
    4. The best `rpn_pre_nms_top_n` are suppressed at `threshold`.

    Args:
      cls_prob: `[*B, H, W, 2A]`: `A` background scores, then `A` object scores, where
        `A = len(ratios) * len(scales)`, ratio-major.
      bbox_pred: `[*B, H, W, 4A]`: `(dx, dy, dw, dh)` for each anchor.
      im_info: `[*B, 3]`: each image's height, width and scale.
      feature_stride: image pixels per cell.
      scales: the anchors' sizes, in strides.
      ratios: the anchors' heights over their widths.
      rpn_pre_nms_top_n: how many candidates go into suppression; all if it is not positive.
      rpn_post_nms_top_n: how many rows to return. If fewer are kept, they are repeated in turn.
      threshold: the IoU above which a candidate is suppressed. It may be traced, which is
        slower on the CPU.
      rpn_min_size: a box with a side under this, times the image's scale, scores -1.
      iou_loss: whether the deltas are added to the corners instead.
      layout: `"NCHW"` if `cls_prob` and `bbox_pred` end in channels, `H`, `W`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `Proposals` of `rpn_post_nms_top_n` rows. `valid` is false on repeats, on small boxes and on
      boxes from cells beyond the image.

    Raises:
      ValueError: if the shapes do not fit each other or the number of anchors, or a setting is out
        of range.
      TypeError: if `cls_prob` is not floats, or a setting other than `threshold` is traced.

    Examples:
      >>> cls_prob, bbox_pred = jnp.array([[[0.75, 0.25], [0.5, 0.5]]]), jnp.zeros((1, 2, 4))
      >>> found = multi_proposal(
      ...     cls_prob, bbox_pred, [16, 32, 1], scales=[1], ratios=[1], rpn_post_nms_top_n=3)
      >>> found.boxes.tolist()
      [[16.0, 0.0, 31.0, 15.0], [0.0, 0.0, 15.0, 15.0], [16.0, 0.0, 31.0, 15.0]]
      >>> found.valid.tolist()
      [True, True, False]
    """
    stride = check.integer("feature_stride", feature_stride)
    anchors = _first_cell_anchors(
        stride,
        check.several("scales", scales, check.positive),
        check.several("ratios", ratios, check.positive),
    )
    is_traced = check.is_traced(threshold)
    settings = Settings(
        anchors=tuple(anchors.ravel().tolist()),
        stride=stride,
        pre_nms_size=check.integer("rpn_pre_nms_top_n", rpn_pre_nms_top_n, low=-check.MAX_INDEX),
        threshold=None if is_traced else check.number("threshold", threshold, low=0),
        min_size=check.number("rpn_min_size", rpn_min_size),
        corner_deltas=check.flag("iou_loss", iou_loss),
        channels_last=check.is_channels_last(layout),
        size=check.integer("rpn_post_nms_top_n", rpn_post_nms_top_n),
        implementation=check.implementation(implementation),
    )
    arrays = (
        check.float_array("cls_prob", cls_prob),
        check.float_array("bbox_pred", bbox_pred),
        check.real_array("im_info", im_info),
    )
    _check_shapes(*arrays, len(anchors), settings.channels_last)
    real = check.widest_geometry_type(*arrays[:2])
    return _propose(arrays, check.iou_threshold("threshold", threshold, real), settings=settings)


def _first_cell_anchors(
    stride: int, scales: Sequence[float], ratios: Sequence[float]
) -> np.ndarray[Any, Any]:
    """`[A, 4]`, rounded in float32 as MXNet rounds them."""
    ratio, scale = np.array(ratios, np.float32)[:, None], np.array(scales, np.float32)
    width = np.floor(np.sqrt(np.floor(np.float32(stride * stride) / ratio)) + 0.5)
    height = np.floor(width * ratio + 0.5)
    reach = (np.stack([width * scale, height * scale], axis=-1).reshape(-1, 2) - 1) / 2
    centre = (stride - 1) / 2
    return np.concatenate([centre - reach, centre + reach], axis=-1)


def _check_shapes(
    cls_prob: jax.Array, bbox_pred: jax.Array, im_info: jax.Array, count: int, channels_last: bool
) -> None:
    if cls_prob.ndim < 3:
        axes = "H, W, 2A" if channels_last else "2A, H, W"
        raise ValueError(f"cls_prob must have shape [..., {axes}], but got {cls_prob.shape}.")
    batch, grid = cls_prob.shape[:-3], Grid.of((1, *cls_prob.shape[-3:]), channels_last)
    for name, array, per_anchor in (("cls_prob", cls_prob, 2), ("bbox_pred", bbox_pred, 4)):
        shape = grid._replace(channels=per_anchor * count).shape(channels_last)[1:]
        meaning = f"{per_anchor} channels for each of len(ratios) * len(scales) = {count} anchors"
        check.check_shape(name, array, (*batch, *shape), meaning)
    check.check_shape("im_info", im_info, (*batch, 3), "each image's height, width and scale")
    check.check_limit("H*W*A of cls_prob", grid.height * grid.width * count, check.MAX_INDEX)


@staged
def _propose(arrays: Sequence[jax.Array], threshold: Any, *, settings: Settings) -> Proposals:
    probabilities, deltas, image_info = (
        lax.stop_gradient(x).astype(threshold.dtype) for x in arrays
    )
    thresholds = jnp.broadcast_to(threshold, image_info.shape[:-1])
    stage = Stage(probabilities, deltas, image_info, thresholds)
    boxes, scores, valid = multi_proposal_p(stage, settings)
    return Proposals(boxes, scores.astype(arrays[0].dtype), valid)
