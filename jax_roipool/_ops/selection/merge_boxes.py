"""Joining the pieces that were found of one object."""

from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.division import ratio
from jax_roipool._core.regions import nan_where
from jax_roipool._core.rows import add_rows, take_rows, take_selected
from jax_roipool._core.staging import result_type, staged
from jax_roipool._ops.boxes.geometry import are_finite, unless_zero
from jax_roipool._ops.selection.nms import check_one_score_each, group_numbers
from jax_roipool._ops.selection.owners import Ordered, Settings, owners_p
from jax_roipool._ops.selection.rank import rank
from jax_roipool._ops.selection.unions import unions

_Kind: TypeAlias = Literal["ios", "iou"]
_Merge: TypeAlias = Literal["union", "weighted", "best"]


@result_type
class Merged(NamedTuple):
    """The result of `merge_boxes`, best score first.

    Attributes:
      boxes: `[*B, size, 4]`; zeros where not valid.
      scores: `[*B, size]`, those of the kept boxes; `-inf` where not valid.
      indices: `[*B, size]` int32 indices of the kept boxes along `R`; -1 where not valid.
      valid: `[*B, size]` booleans, false on rows that only fill up the result.
      owners: `[*B, R]` int32: the row that each given box went into, or -1.
    """

    boxes: jax.Array
    scores: jax.Array
    indices: jax.Array
    valid: jax.Array
    owners: jax.Array

    def take(self, array: ArrayInput, fill: ArrayLike = 0) -> jax.Array:
        """The rows of `[*B, R, ...]` at the indices, and `fill` where not valid. Differentiable."""
        return take_selected(self.indices, self.valid, array, fill)


def merge_boxes(
    boxes: ArrayInput,
    scores: ArrayInput,
    threshold: ArrayLike,
    *,
    size: int | None = None,
    kind: _Kind = "ios",
    merge: _Merge = "union",
    groups: ArrayInput | None = None,
    valid: ArrayInput | None = None,
    implementation: Implementation = None,
) -> Merged:
    """Joins the boxes that test-time augmentation, or several models, find of one object.

    By default this is SAHI's greedy rule. For tiles, `merge_tiles` gives better boxes, as it knows
    where the tiles end.

    The function keeps the boxes that `nms` would, with overlaps measured between the boxes as
    given. A kept box owns itself, and every box that it is the first to suppress. The returned
    boxes and scores are differentiable, with the choice of boxes held fixed.

    Args:
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)`.
      scores: `[*B, R]`. NaN and `-inf` take no part.
      threshold: a kept box suppresses a later one whose overlap with it is greater than this. It
        may be traced.
      size: the length of the result; `R` by default, and it may be larger.
      kind: the overlap: the intersection over the smaller area, which is high for a piece of a box,
        or `"iou"`.
      merge: how a row's box is made from the boxes that the row owns: their `"union"`, which is the
        least box around them, their mean `"weighted"` by the scores, or the `"best"` of them. A
        mean with a negative weight, such as a logit, is NaN.
      groups: `[*B, R]` integers, such as classes. Only boxes of one group are joined.
      valid: `[*B, R]` booleans; boxes marked false take no part.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists. On a GPU, only the
        sort is a kernel.

    Returns:
      `Merged`.

    Raises:
      ValueError: if the shapes do not fit together, `threshold` is not in `[0, 1]`, or `kind` or
        `merge` is unknown.
      TypeError: if `groups` are not integers, or `size` is traced.

    Examples:
      >>> merged = merge_boxes([[0, 0, 10, 10], [6, 0, 12, 10]], [0.9, 0.3], 0.5, size=1)
      >>> merged.boxes.tolist(), merged.owners.tolist()
      ([[0.0, 0.0, 12.0, 10.0]], [0, 0])
    """
    boxes, scores = check.box_array("boxes", boxes), check.score_array("scores", scores)
    check_one_score_each(boxes, scores)
    return _merge(
        boxes,
        scores,
        group_numbers(groups, scores.shape),
        check.valid_mask(valid, scores.shape),
        check.iou_threshold("threshold", threshold, boxes.dtype),
        size=scores.shape[-1] if size is None else check.length("size", size),
        kind=check.choice("kind", kind, get_args(_Kind)),
        merge=check.choice("merge", merge, get_args(_Merge)),
        implementation=check.implementation(implementation),
    )


@staged
def _merge(
    boxes: jax.Array,
    scores: jax.Array,
    groups: Any,
    valid: Any,
    threshold: Any,
    *,
    size: Any,
    kind: str,
    merge: str,
    implementation: Implementation,
) -> Merged:
    *batch, count = scores.shape
    groups = jnp.zeros(scores.shape, jnp.int32) if groups is None else groups.astype(jnp.int32)
    valid = jnp.ones(scores.shape, bool) if valid is None else valid
    boxes, scores, groups, valid, thresholds = sharding.agree(
        [boxes, scores, groups, valid, jnp.broadcast_to(threshold, batch)], len(batch)
    )
    ranked = lax.stop_gradient(scores.astype(check.geometry_type(scores.dtype)))
    order = rank(ranked, valid & (ranked > -jnp.inf), count, implementation)
    kept, owners = owners_p(
        Ordered(lax.stop_gradient(boxes), groups, thresholds, order),
        Settings(size, kind == "ios", implementation),
    )
    merged = unions(boxes, owners, size) if merge == "union" else take_rows(boxes, kept)
    if merge == "weighted":
        merged = _weighted_means(boxes, scores.astype(boxes.dtype), owners, merged)
    return Merged(merged, take_rows(scores, kept, -jnp.inf), kept, kept >= 0, owners)


def _weighted_means(
    boxes: jax.Array, scores: jax.Array, owners: jax.Array, best: jax.Array
) -> jax.Array:
    """A row that owns one box, or only weights of 0, keeps its box from `best`."""
    is_weight = (scores >= 0) & (scores < jnp.inf)
    weights = jnp.where(is_weight, scores, 0)[..., None]
    terms = weights * jnp.where(are_finite(boxes)[..., None], boxes, 0)
    columns = [terms, weights, jnp.ones_like(weights), ~is_weight[..., None]]
    sums = add_rows(jnp.concatenate(columns, -1), owners, best.shape[-2])
    moments, total, owned, without_weight = jnp.split(sums, [4, 5, 6], -1)
    means = jnp.where(total > 0, ratio(moments, unless_zero(total)), best)
    is_spoilt = (owned > 1) & (without_weight > 0)
    return jnp.where(owned > 1, means + nan_where(is_spoilt, means.dtype), best)
