"""`multiclass_nms` with `best_class_only`: `nms` of the rows, grouped by their best classes."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core.order import passes, sort_key
from jax_roipool._core.rows import take_rows
from jax_roipool._ops.selection.multiclass_primitives import Settings, Table
from jax_roipool._ops.selection.rank import rank
from jax_roipool._ops.selection.suppress import suppress


def keep_best_classes(table: Table, settings: Settings) -> list[jax.Array]:
    """Takes and returns what `multiclass_nms_p` does."""
    boxes, scores, valid, thresholds, score_thresholds = table
    candidates, size, implementation = settings
    rows, classes = scores.shape[-2:]
    keys = sort_key(scores)
    absent = np.iinfo(keys.dtype).min
    keys = jnp.where(valid & ~jnp.isnan(scores), keys, absent)
    highest = keys.max(-1, keepdims=True)
    best = jnp.where(keys == highest, jnp.arange(classes, dtype=jnp.int32), classes).min(-1)

    score, takes_part = take_rows(scores, best[..., None])[..., 0], highest[..., 0] > absent
    takes_part &= passes(score, score_thresholds[..., None])
    order = rank(score, takes_part, jax.core.min_dim(candidates, rows), implementation)
    boxes = boxes if boxes.shape[-2] == 1 else take_rows(boxes, best[..., None])
    kept = suppress(
        boxes[..., 0, :], best, order, thresholds, size=size, implementation=implementation
    )
    return [jnp.where(kept < 0, -1, kept * classes + take_rows(best, kept))]
