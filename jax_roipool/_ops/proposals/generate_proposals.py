"""The proposal stage of torchvision and detectron2."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.rows import take_rows
from jax_roipool._core.staging import result_type, staged
from jax_roipool._ops.boxes.coding import clip_boxes, decode_boxes
from jax_roipool._ops.boxes.geometry import sides
from jax_roipool._ops.selection.nms import select
from jax_roipool._ops.selection.rank import rank


@result_type
class Proposals(NamedTuple):
    """The result of `generate_proposals` and `multi_proposal`, best score first.

    Attributes:
      boxes: `[*B, size, 4]` as `(x1, y1, x2, y2)`, in float32 or float64.
      scores: `[*B, size]`, of the type that the scores came in.
      valid: `[*B, size]` booleans, false on rows that only fill up the result.
    """

    boxes: jax.Array
    scores: jax.Array
    valid: jax.Array


class _Level(NamedTuple):
    scores: jax.Array
    deltas: jax.Array
    anchors: jax.Array


def generate_proposals(
    scores: ArrayInput,
    deltas: ArrayInput,
    anchors: ArrayInput,
    image_size: ArrayInput,
    *,
    pre_nms_size: int,
    size: int,
    iou_threshold: ArrayLike = 0.7,
    min_size: float = 1e-3,
    score_threshold: ArrayLike | None = None,
    implementation: Implementation = None,
) -> Proposals:
    """Turns a region proposal network's outputs into boxes, as torchvision and detectron2 do.

    Takes the best `pre_nms_size` anchors of each level, decodes and clips them, drops boxes with a
    side under `min_size` or a NaN corner, suppresses within each level, and returns the best
    `size`. A score of NaN or `-inf` takes no part. Proposals are constants, and pass no gradient.
    The thresholds may be traced.

    Args:
      scores: `[*B, H, W, A]` logits or probabilities, or a sequence with one array per level.
      deltas: `[*B, H, W, A, 4]`, or a sequence of them.
      anchors: `[H, W, A, 4]`, such as `grid_anchors` makes, or a sequence of them.
      image_size: `[*B, 2]`, each image's height and width, or one pair or number for all. It may
        be traced.
      pre_nms_size: how many anchors of each level to consider.
      size: how many proposals to return for each image.
      iou_threshold: as in `nms`.
      min_size: the shortest side that a proposal may have, in pixels.
      score_threshold: drops scores of this or less, which is a logit if the scores are.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `Proposals`, with the scores as given. Rows that are not `valid` hold zero boxes and `-inf`.

    Raises:
      ValueError: if the levels or their shapes do not fit together, a size is not positive, or
        `iou_threshold` is not in `[0, 1]`.
      TypeError: if the scores are not floats, or a size is traced.

    Examples:
      >>> anchors = grid_anchors((1, 2), 16, sizes=[16], ratios=[1], offset=0.5)
      >>> scores, deltas = jnp.array([[[0.25], [0.5]]]), jnp.zeros((1, 2, 1, 4))
      >>> found = generate_proposals(scores, deltas, anchors, (16, 30), pre_nms_size=9, size=3)
      >>> found.boxes.tolist()
      [[16.0, 0.0, 30.0, 16.0], [0.0, 0.0, 16.0, 16.0], [0.0, 0.0, 0.0, 0.0]]
    """
    levels = _checked_levels(scores, deltas, anchors)
    image_size = check.real_array("image_size", image_size)
    if image_size.shape not in ((), (2,)):
        shape = (*levels[0].scores.shape[:-3], 2)
        check.check_shape("image_size", image_size, shape, "each image's height and width")
    all_scores, all_deltas, all_anchors = zip(*levels, strict=True)
    real = check.widest_geometry_type(*all_deltas, *all_anchors)
    threshold = check.iou_threshold("iou_threshold", iou_threshold, real)
    return _generate(
        levels,
        image_size,
        threshold,
        check.score_threshold(score_threshold, check.widest_geometry_type(*all_scores)),
        pre_nms_size=check.length("pre_nms_size", pre_nms_size),
        size=check.length("size", size),
        min_size=check.number("min_size", min_size),
        implementation=check.implementation(implementation),
    )


def _checked_levels(scores: Any, deltas: Any, anchors: Any) -> list[_Level]:
    given = check.one_or_several("scores", scores, 3)
    # If `scores` is a list of levels, any list of arrays in `deltas` or `anchors` is read as levels
    # too, so that the error for a wrong shape speaks of that shape.
    rank = 4 if given[0] is scores else 1
    scores = [check.float_array("scores", x) for x in given]
    deltas, anchors = (
        [check.real_array(name, x) for x in check.one_or_several(name, value, rank)]
        for name, value in (("deltas", deltas), ("anchors", anchors))
    )
    if not len(scores) == len(deltas) == len(anchors):
        raise ValueError(
            "scores, deltas and anchors must have the same number of levels, but have "
            f"{len(scores)}, {len(deltas)} and {len(anchors)}."
        )
    levels = [_Level(*arrays) for arrays in zip(scores, deltas, anchors, strict=True)]
    for level in levels:
        shape = level.scores.shape
        if len(shape) < 3 or shape[:-3] != scores[0].shape[:-3]:
            raise ValueError(
                "scores must have shape [..., H, W, A], with the same leading axes on every "
                f"level, but got {[x.shape for x in scores]}."
            )
        is_flat = level.deltas.shape == (*shape[:-1], 4 * shape[-1])
        remedy = "Split its last axis: deltas.reshape(*scores.shape, 4)." * is_flat
        check.check_shape("deltas", level.deltas, (*shape, 4), "four for each score", remedy)
        check.check_shape("anchors", level.anchors, (*shape[-3:], 4), "[H, W, A, 4]")
        check.check_limit("H*W*A of scores", math.prod(shape[-3:]), check.MAX_INDEX)
    return levels


def _best_of_level(
    level: _Level, pre_nms_size: int, implementation: Implementation
) -> tuple[jax.Array, jax.Array]:
    batch, count = level.scores.shape[:-3], math.prod(level.scores.shape[-3:])
    scores, deltas = sharding.agree([level.scores, level.deltas], len(batch))
    scores = scores.reshape(*batch, count)
    size = jax.core.min_dim(pre_nms_size, count)
    widened = scores.astype(check.geometry_type(scores.dtype))
    best = rank(widened, widened > -jnp.inf, size, implementation)
    anchors = jnp.broadcast_to(
        sharding.with_axes(level.anchors, ()).reshape(count, 4), (*batch, count, 4)
    )
    deltas = deltas.reshape(*batch, count, 4)
    boxes = decode_boxes(take_rows(deltas, best), take_rows(anchors, best))
    return boxes, take_rows(scores, best, -jnp.inf)


@staged
def _generate(
    levels: Sequence[_Level],
    image_size: jax.Array,
    threshold: Any,
    score_threshold: Any,
    *,
    pre_nms_size: int,
    size: int,
    min_size: float,
    implementation: Implementation,
) -> Proposals:
    levels, image_size = lax.stop_gradient((levels, image_size))
    best = [_best_of_level(level, pre_nms_size, implementation) for level in levels]
    boxes = clip_boxes(jnp.concatenate([boxes for boxes, _ in best], axis=-2), image_size)
    scores = jnp.concatenate([scores for _, scores in best], axis=-1)
    groups = [jnp.full_like(scores, level, jnp.int32) for level, (_, scores) in enumerate(best)]
    kept = select(
        boxes,
        scores.astype(check.geometry_type(scores.dtype)),
        jnp.concatenate(groups, axis=-1),
        (sides(boxes) >= min_size).all(-1),
        threshold,
        score_threshold,
        size=size,
        implementation=implementation,
    )
    return Proposals(
        take_rows(boxes, kept.indices), take_rows(scores, kept.indices, -jnp.inf), kept.valid
    )
