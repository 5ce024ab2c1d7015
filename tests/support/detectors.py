"""Our part of two whole detectors, at any size. Their networks' outputs are the arguments."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_roipool as ops

STRIDES = (4, 8, 16, 32, 64)


def fpn_inputs(rng, images, height, width, channels, truths):
    """The arguments of `fpn_training_step`."""
    sizes = [(-(-height // stride), -(-width // stride)) for stride in STRIDES]
    maps = [rng.random((images, *size, channels), np.float32) for size in sizes[:-1]]
    outputs = [0.2 * rng.standard_normal((images, *size, 3, 5), np.float32) for size in sizes]
    low = rng.random((images, truths, 2), np.float32) * np.float32([width, height]) / 2
    truth = np.concatenate([low, low + 20 + rng.random(low.shape, np.float32) * height / 3], -1)
    masks = np.ones((images, truths, height, width, 1), bool)
    masks[:, :, ::7] = False
    return maps, outputs, truth, masks, np.uint32([1, 2])


def fpn_training_step(maps, outputs, truth, masks, key, *, pre_nms_size, proposals, samples):
    """Mask R-CNN's loss with heads that only average: what it chose, and its gradients."""
    anchors = [
        ops.grid_anchors(level.shape[1:3], stride, sizes=8 * stride)
        for level, stride in zip(outputs, STRIDES, strict=True)
    ]
    scales = [1 / stride for stride in STRIDES[:-1]]

    def choose(boxes, high, low, valid=None):
        matches = ops.match_boxes(boxes, truth, high, low, allow_low_quality=True, valid=valid)
        chosen = ops.sample_boxes(key, *matches[1:], size=samples, positive_fraction=0.25)
        return chosen, chosen.take(boxes), jax.tree.map(chosen.take, matches)

    def loss(maps, outputs):
        flat = jnp.concatenate([level.reshape(len(truth), -1, 5) for level in outputs], 1)
        every_anchor = jnp.concatenate([level.reshape(-1, 4) for level in anchors])
        first, boxes, matches = choose(
            jnp.broadcast_to(every_anchor, (*flat.shape[:2], 4)), 0.7, 0.3
        )
        targets = ops.encode_boxes(matches.take(truth), boxes)
        total = (first.take(flat)[..., 1:] - targets).sum()

        scores, deltas = [x[..., 0] for x in outputs], [x[..., 1:] for x in outputs]
        found = ops.generate_proposals(
            scores, deltas, anchors, masks.shape[2:4], pre_nms_size=pre_nms_size, size=proposals
        )
        # On whole pixels, so that the last bits of a device's exponential move no sample.
        second, boxes, matches = choose(found.boxes.round(), 0.5, 0.5, found.valid)
        for bins in (7, 14):
            options = {"sampling_ratio": 2, "valid": second.valid}
            total += ops.multilevel_roi_align(maps, boxes, bins, scales, **options).mean()
        indexed = jnp.concatenate([matches.indices[..., None].astype("f4"), boxes], -1)
        mask_targets = ops.roi_align(masks, indexed[:, : samples // 4], masks.shape[2] // 28)
        return total, (first.indices, second.indices, found.scores, mask_targets)

    gradients, choices = jax.grad(loss, (0, 1), has_aux=True)(maps, outputs)
    return *choices, *gradients[0], gradients[1][-2]


def yolo_detections(outputs, *, size):
    """From `[B, R, 4 + K]` centres, sides and probabilities."""
    boxes = ops.convert_boxes(outputs[..., :4], "cxcywh", "xyxy")
    return tuple(ops.multiclass_nms(boxes, outputs[..., 4:], 0.5, size=size, score_threshold=0.05))
