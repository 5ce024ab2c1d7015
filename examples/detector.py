"""A small two-stage detector of one class: backbone, region proposal network and RoI head."""

from typing import Literal

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import jax_roipool as ops

STRIDE = 4
ANCHOR_SIZES = (12, 20, 30)
CHANNELS = 48
BINS = 5
HEAD_WEIGHTS = (10, 10, 5, 5)


class Detector(nnx.Module):
    def __init__(
        self,
        pooler: Literal["pool", "align"],
        implementation: Literal["native", "xla"] | None,
        rngs: nnx.Rngs,
    ) -> None:
        self.pooler, self.implementation = pooler, implementation
        self.backbone = nnx.Sequential(
            nnx.Conv(1, 16, (4, 4), 2, rngs=rngs),
            nnx.relu,
            nnx.Conv(16, 32, (4, 4), 2, rngs=rngs),
            nnx.relu,
            nnx.Conv(32, CHANNELS, (3, 3), rngs=rngs),
            nnx.LayerNorm(CHANNELS, rngs=rngs),
            nnx.relu,
            nnx.Conv(CHANNELS, CHANNELS, (3, 3), kernel_dilation=2, rngs=rngs),
            nnx.LayerNorm(CHANNELS, rngs=rngs),
            nnx.relu,
        )
        # Both stages end in a score and four deltas, which start out near zero.
        small = nnx.initializers.normal(0.01)
        self.rpn = nnx.Conv(CHANNELS, 5 * len(ANCHOR_SIZES), (3, 3), kernel_init=small, rngs=rngs)
        self.head = nnx.Sequential(
            nnx.Linear(BINS * BINS * CHANNELS, 128, rngs=rngs),
            nnx.relu,
            nnx.Linear(128, 5, kernel_init=small, rngs=rngs),
        )

    def propose(
        self, images: jax.Array, size: int
    ) -> tuple[jax.Array, jax.Array, jax.Array, ops.Proposals]:
        """The first stage: features, anchors, each anchor's five outputs, and proposals."""
        features = self.backbone(images)
        anchors = ops.grid_anchors(
            features.shape[1:3], STRIDE, sizes=ANCHOR_SIZES, ratios=1, offset=0.5
        )
        outputs = self.rpn(features).reshape(*features.shape[:3], -1, 5)
        proposals = ops.generate_proposals(
            outputs[..., 0],
            outputs[..., 1:],
            anchors,
            images.shape[1:3],
            pre_nms_size=8 * size,
            size=size,
            min_size=2,
            implementation=self.implementation,
        )
        return features, anchors.reshape(-1, 4), outputs.reshape(len(images), -1, 5), proposals

    def refine(self, features: jax.Array, boxes: jax.Array, valid: jax.Array) -> jax.Array:
        """The second stage: five outputs for each box."""
        options = {"valid": valid, "implementation": self.implementation}
        if self.pooler == "pool":
            pooled = ops.roi_pool(features, boxes, BINS, 1 / STRIDE, inclusive=False, **options)
        else:
            pooled = ops.roi_align(features, boxes, BINS, 1 / STRIDE, sampling_ratio=2, **options)
        return self.head(pooled.reshape(*valid.shape, -1))

    def loss(self, images: jax.Array, truth: jax.Array, real: jax.Array) -> jax.Array:
        """`truth` is `[B, G, 4]`, and `real` is false on its padding."""
        features, anchors, outputs, proposals = self.propose(images, size=64)
        first = stage_loss(outputs, anchors, True, truth, (0.3, 0.5), (1, 1, 1, 1))
        # The true boxes join the proposals, so that the head has good examples from the start.
        boxes = jnp.concatenate([proposals.boxes, truth], axis=1)
        valid = jnp.concatenate([proposals.valid, real], axis=1)
        outputs = self.refine(features, boxes, valid)
        return first + stage_loss(outputs, boxes, valid, truth, (0.5, 0.5), HEAD_WEIGHTS)

    def detect(self, images: jax.Array, size: int = 100) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Boxes `[B, size, 4]`, their probabilities, and which of them are not padding."""
        features, _, _, proposals = self.propose(images, size=10 * size)
        outputs = self.refine(features, proposals.boxes, proposals.valid)
        boxes = ops.decode_boxes(outputs[..., 1:], proposals.boxes, weights=HEAD_WEIGHTS)
        boxes, scores = ops.clip_boxes(boxes, images.shape[1:3]), nnx.sigmoid(outputs[..., 0])
        kept = ops.nms(
            boxes,
            scores,
            0.35,
            size=size,
            valid=proposals.valid,
            implementation=self.implementation,
        )
        boxes = jnp.take_along_axis(boxes, kept.indices[..., None], axis=1)
        return boxes, jnp.take_along_axis(scores, kept.indices, axis=1), kept.valid


def stage_loss(
    outputs: jax.Array,
    boxes: jax.Array,
    valid: jax.Array | bool,
    truth: jax.Array,
    thresholds: tuple[float, float],
    weights: tuple[float, ...],
) -> jax.Array:
    """An IoU under the first threshold is background, and from the second on an object."""
    overlaps = ops.box_iou(boxes, truth)  # padding has no area, and overlaps nothing
    best = overlaps.max(-1)
    negative, positive = valid & (best < thresholds[0]), valid & (best >= thresholds[1])
    matched = jnp.take_along_axis(truth, overlaps.argmax(-1)[..., None], axis=1)
    targets = ops.encode_boxes(matched, boxes, weights=weights)
    wrong_class = optax.sigmoid_binary_cross_entropy(outputs[..., 0], positive)
    wrong_place = optax.huber_loss(outputs[..., 1:], targets, delta=0.1).sum(-1) / 0.1

    def mean(losses: jax.Array, mask: jax.Array) -> jax.Array:
        return jnp.where(mask, losses, 0).sum() / jnp.maximum(mask.sum(), 1)

    return mean(wrong_class, negative) + mean(wrong_class + wrong_place, positive) / 2
