"""The overlaps and the areas of each kind of detection."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core.division import ratio
from jax_roipool._evaluator.batch import Batch
from jax_roipool._evaluator.protocols import Settings
from jax_roipool._ops.boxes.geometry import area, sides, unless_zero
from jax_roipool._ops.boxes.rotated_box_iou import rotated_box_iou
from jax_roipool._ops.evaluation.mask_iou import mask_counts, mask_overlap


class Measures(NamedTuple):
    # For `judge`: the overlaps `[*B, D, G]` alone, or the two arrays of boxes.
    geometry: tuple[jax.Array, ...]
    areas: jax.Array
    truth_areas: jax.Array
    # Truths that cannot be found, and so are ignored.
    is_unlabelled: jax.Array | bool = False


def _boxes(batch: Batch, _: Settings) -> Measures:
    real = jnp.result_type(batch.found, batch.truth)
    boxes = batch.found.astype(real), batch.truth.astype(real)
    return Measures(boxes, area(boxes[0]), area(boxes[1]))


def _rotated(batch: Batch, settings: Settings) -> Measures:
    iou = rotated_box_iou(batch.found, batch.truth, implementation=settings.implementation)
    areas, truth_areas = (x[..., 2] * x[..., 3] for x in (batch.found, batch.truth))
    own, theirs = areas[..., :, None], truth_areas[..., None, :]
    # The shared area follows from iou = shared / (own + theirs - shared).
    in_crowd = ratio(iou * (own + theirs), unless_zero((1 + iou) * own))
    return Measures(
        (jnp.where(batch.truth_crowd[..., None, :], in_crowd, iou),), areas, truth_areas
    )


def _masks(batch: Batch, settings: Settings) -> Measures:
    shared, areas, truth_areas = mask_counts(batch.found, batch.truth, settings.implementation)
    iou = mask_overlap(shared, areas, truth_areas, "iou")
    in_crowd = mask_overlap(shared.mT, truth_areas, areas, "ioa").mT
    return Measures(
        (jnp.where(batch.truth_crowd[..., None, :], in_crowd, iou),), areas, truth_areas
    )


def _keypoints(batch: Batch, settings: Settings) -> Measures:
    """COCO's object keypoint similarity: the mean, over the points, of a Gaussian of the distance.

    Only a truth's labelled points count. If it has none, then each point counts, with its distance
    from the truth's box, which is grown by its own size on each side.
    """
    points, truth = batch.found[..., :2], batch.truth[..., :2]
    is_labelled = batch.truth[..., 2] > 0
    is_unlabelled = ~is_labelled.any(-1)
    boxes, by_box = batch.truth_boxes[..., None, :], is_unlabelled[..., None, None]
    low = jnp.where(by_box, boxes[..., :2] - sides(boxes), truth)[..., None, :, :, :]
    high = jnp.where(by_box, boxes[..., 2:] + sides(boxes), truth)[..., None, :, :, :]
    each = points[..., :, None, :, :]
    offsets = jnp.maximum(low - each, 0) + jnp.maximum(each - high, 0)  # [*B, D, G, J, 2]

    scales = batch.truth_areas[..., None, :, None] + np.spacing(1.0).item()
    spreads = 2 * scales * jnp.asarray(np.square(2 * np.array(settings.sigmas)), offsets.dtype)
    closeness = jnp.exp(-ratio(offsets[..., 0] ** 2 + offsets[..., 1] ** 2, spreads))
    counts = (is_labelled | is_unlabelled[..., None])[..., None, :, :]
    similarity = ratio(jnp.where(counts, closeness, 0).sum(-1), counts.sum(-1, closeness.dtype))
    around = jnp.concatenate([points.min(-2), points.max(-2)], -1)
    return Measures((similarity,), area(around), batch.truth_areas, is_unlabelled)


MEASURES: dict[str, Callable[[Batch, Settings], Measures]] = {
    "boxes": _boxes,
    "rotated": _rotated,
    "masks": _masks,
    "keypoints": _keypoints,
}
