"""A small two-stage detector of one class: backbone, region proposals, box and mask heads."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from backbone import CHANNELS, STRIDE, backbone
from flax import nnx
from training import Batch

import jax_roipool as ops

ANCHOR_SIZES = (12, 20, 30)
BINS = 5
MASK_BINS = 14
HEAD_WEIGHTS = (10, 10, 5, 5)


class Examples(NamedTuple):
    """The boxes that a stage trains on, positives first."""

    chosen: ops.Selection
    boxes: jax.Array
    matches: ops.Matches


def mask_head(rngs: nnx.Rngs) -> nnx.Sequential:
    return nnx.Sequential(
        nnx.Linear(CHANNELS + 1, 16, rngs=rngs),
        nnx.relu,
        nnx.Conv(16, 16, (3, 3), rngs=rngs),
        nnx.relu,
        nnx.Linear(16, 1, rngs=rngs),
    )


class Detector(nnx.Module):
    def __init__(
        self,
        pooler: Literal["pool", "align"],
        implementation: Literal["native", "xla"] | None,
        rngs: nnx.Rngs,
        masks: bool = False,
    ) -> None:
        self.pooler, self.implementation = pooler, implementation
        self.backbone = backbone(rngs)
        # Both stages end in a score and four deltas, which start out near zero.
        small = nnx.initializers.normal(0.01)
        self.rpn = nnx.Conv(CHANNELS, 5 * len(ANCHOR_SIZES), (3, 3), kernel_init=small, rngs=rngs)
        self.head = nnx.Sequential(
            nnx.Linear(BINS * BINS * CHANNELS, 128, rngs=rngs),
            nnx.relu,
            nnx.Linear(128, 5, kernel_init=small, rngs=rngs),
        )
        self.mask_head = mask_head(rngs) if masks else None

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

    def segment(self, images: jax.Array, features: jax.Array, boxes: jax.Array) -> jax.Array:
        """Each box's mask, as logits. The image itself has the detail that the features lack."""
        crops = [
            ops.roi_align(x, boxes, MASK_BINS, scale, implementation=self.implementation)
            for x, scale in ((features, 1 / STRIDE), (images, 1))
        ]
        return self.mask_head(jnp.concatenate(crops, axis=-1))[..., 0]

    def loss(self, batch: Batch, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key)
        features, anchors, outputs, proposals = self.propose(batch.images, size=64)
        anchors = jnp.broadcast_to(anchors, (*outputs.shape[:2], 4))
        examples = choose(keys[0], anchors, None, batch, low=0.3, size=256)
        total = box_loss(examples.chosen.take(outputs), examples, batch.truth, (1, 1, 1, 1))

        # The true boxes join the proposals, so that the head has good examples from the start.
        boxes = jnp.concatenate([proposals.boxes, batch.truth], axis=1)
        valid = jnp.concatenate([proposals.valid, batch.real], axis=1)
        examples = choose(keys[1], boxes, valid, batch, low=0.5, size=64)
        outputs = self.refine(features, examples.boxes, examples.chosen.valid)
        total += box_loss(outputs, examples, batch.truth, HEAD_WEIGHTS)
        if self.mask_head is None:
            return total

        boxes, matches = jax.tree.map(lambda x: x[:, :8], (examples.boxes, examples.matches))
        # Each box's target is cut from its truth's mask, so the truth's index is the image index.
        indexed = jnp.concatenate([matches.indices[..., None].astype(float), boxes], axis=-1)
        targets = ops.roi_align(batch.masks, indexed, MASK_BINS, implementation=self.implementation)
        logits = self.segment(batch.images, features, boxes)
        wrong = optax.sigmoid_binary_cross_entropy(logits, targets[..., 0]).mean((-2, -1))
        return total + mean(wrong, matches.positive)

    def detect(self, images: jax.Array, size: int = 100) -> tuple[ops.Detections, jax.Array | None]:
        """The detections, and with a mask head their masks, `[B, size, H, W]`."""
        features, _, _, proposals = self.propose(images, size=10 * size)
        outputs = self.refine(features, proposals.boxes, proposals.valid)
        boxes = ops.decode_boxes(outputs[..., 1:], proposals.boxes, weights=HEAD_WEIGHTS)
        found = ops.multiclass_nms(
            ops.clip_boxes(boxes, images.shape[1:3]),
            nnx.sigmoid(outputs[..., :1]),
            0.35,
            size=size,
            valid=proposals.valid,
            implementation=self.implementation,
        )
        if self.mask_head is None:
            return found, None
        masks = nnx.sigmoid(self.segment(images, features, found.boxes))
        return found, ops.paste_masks(masks, found.boxes, images.shape[1:3], threshold=0.5)


def choose(
    key: jax.Array, boxes: jax.Array, valid: jax.Array | None, batch: Batch, low: float, size: int
) -> Examples:
    """A box whose IoU is under `low` is background, and one of 0.5 or more is an object."""
    matches = ops.match_boxes(boxes, batch.truth, 0.5, low, valid=valid, truth_valid=batch.real)
    chosen = ops.sample_boxes(
        key, matches.positive, matches.negative, size=size, positive_fraction=0.5
    )
    return Examples(chosen, chosen.take(boxes), jax.tree.map(chosen.take, matches))


def mean(losses: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask, losses, 0).sum() / jnp.maximum(mask.sum(), 1)


def box_loss(
    outputs: jax.Array, examples: Examples, truth: jax.Array, weights: tuple[float, ...]
) -> jax.Array:
    _, positive, negative = examples.matches
    targets = ops.encode_boxes(examples.matches.take(truth), examples.boxes, weights=weights)
    wrong_class = optax.sigmoid_binary_cross_entropy(outputs[..., 0], positive)
    wrong_place = optax.huber_loss(outputs[..., 1:], targets, delta=0.1).sum(-1) / 0.1
    return mean(wrong_class, negative) + mean(wrong_class + wrong_place, positive) / 2
