"""A small anchor-free detector of one class: each cell predicts a score and its box's distances.

With the task-aligned matcher it is trained as YOLO is: several cells learn each object, and NMS
picks one cell. With the one-to-one matcher it is trained as DETR is: one cell learns each object
and the cell's neighbours learn to keep quiet, so the detector needs no NMS.
"""

from typing import Literal

import jax
import jax.numpy as jnp
import optax
from backbone import CHANNELS, STRIDE, backbone
from flax import nnx
from training import Batch

import jax_roipool as ops

TYPICAL_DISTANCE = 10  # pixels from a nucleus's centre to its box's sides


class OneStage(nnx.Module):
    def __init__(self, matcher: Literal["task-aligned", "one-to-one"], rngs: nnx.Rngs) -> None:
        self.matcher = matcher
        self.backbone = backbone(rngs)
        self.head = nnx.Sequential(
            nnx.Conv(CHANNELS, CHANNELS, (3, 3), rngs=rngs),
            nnx.relu,
            nnx.Conv(CHANNELS, 5, (3, 3), kernel_init=nnx.initializers.normal(0.01), rngs=rngs),
        )

    def predict(self, images: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Logits `[B, R]`, boxes `[B, R, 4]`, and the cells' points `[R, 2]`."""
        outputs = self.head(self.backbone(images))
        points = ops.grid_points(outputs.shape[1:3], STRIDE).reshape(-1, 2)
        outputs = outputs.reshape(len(images), -1, 5)
        boxes = ops.decode_distances(TYPICAL_DISTANCE * nnx.softplus(outputs[..., 1:]), points)
        return outputs[..., 0] - 4, boxes, points  # at first, nearly all is background

    def loss(self, batch: Batch, _key: jax.Array) -> jax.Array:
        logits, boxes, points = self.predict(batch.images)
        match = match_aligned if self.matcher == "task-aligned" else match_once
        matches, targets = match(nnx.sigmoid(logits), boxes, points, batch)
        wrong_class = optax.sigmoid_binary_cross_entropy(logits, targets)
        wrong_place = 1 - ops.paired_box_iou(boxes, matches.take(batch.truth), kind="ciou")
        return (wrong_class + 4 * targets * wrong_place).sum() / jnp.maximum(targets.sum(), 1)

    def detect(self, images: jax.Array, size: int = 100) -> tuple[jax.Array, jax.Array]:
        """The best boxes `[B, size, 4]`, and their scores."""
        logits, boxes, _ = self.predict(images)
        boxes, scores = ops.clip_boxes(boxes, images.shape[1:3]), nnx.sigmoid(logits)
        if self.matcher == "one-to-one":
            scores, best = jax.lax.top_k(scores, size)
            return jnp.take_along_axis(boxes, best[..., None], axis=1), scores
        found = ops.multiclass_nms(boxes, scores[..., None], 0.4, size=size)
        return found.boxes, found.scores


def match_aligned(
    scores: jax.Array, boxes: jax.Array, points: jax.Array, batch: Batch
) -> tuple[ops.Matches, jax.Array]:
    """The matches, and the target of each score."""
    labels = jnp.zeros(batch.real.shape, int)
    options = {"min_side": STRIDE, "truth_valid": batch.real}
    return ops.match_task_aligned(scores[..., None], boxes, points, batch.truth, labels, **options)


def match_once(
    scores: jax.Array, boxes: jax.Array, points: jax.Array, batch: Batch
) -> tuple[ops.Matches, jax.Array]:
    """Like `match_aligned`, but one to one. A cell takes only a truth that it lies in or beside."""
    costs = -scores[..., None] - 2 * ops.box_iou(boxes, batch.truth, kind="giou")
    distances = ops.encode_distances(batch.truth[:, None], points[:, None])
    costs = jnp.where(distances.min(-1) > -STRIDE / 2, costs, jnp.inf)
    matches = ops.match_one_to_one(costs, truth_valid=batch.real)
    return matches, matches.positive.astype(float)
