"""The manual's Mask R-CNN against torchvision's, from its backbone's and RPN's outputs on."""

import jax
import jax.numpy as jnp
import numpy as np

from support import ROOT, golden, python_in

CASE = golden("mask_rcnn_torchvision")["two_images"]


def levels(name):
    return [np.moveaxis(CASE[f"{name}_{level}"], 1, -1) for level in range(5)]


def layer(name, inputs):
    weight = CASE[f"{name}.weight"].reshape(-1, inputs.shape[-1])
    outputs = jnp.matmul(inputs, weight.T, precision="highest")
    return outputs + jnp.broadcast_to(CASE[f"{name}.bias"], outputs.shape)


def test_from_rpn_outputs_to_pasted_masks():
    mask_rcnn = python_in(ROOT / "docs" / "porting.md")["mask_rcnn"]

    @jax.jit
    def run():
        seen = []

        def box_head(pooled):
            seen.append(jnp.moveaxis(pooled, -1, -3))
            flat = seen[0].reshape(2, 50, -1)
            deltas = layer("box_predictor.bbox_pred", flat).reshape(2, 50, -1, 4)
            return layer("box_predictor.cls_score", flat), deltas

        def mask_head(pooled):
            return layer("mask_predictor", pooled)

        rpn = levels("scores"), [x.reshape(*x.shape[:3], -1, 4) for x in levels("deltas")]
        limits = {"pre_nms_size": 30, "proposals": 50, "detections": 20, "score_threshold": 0.45}
        arrays = levels("features")[:4], *rpn, (224, 256), CASE["image_sizes"]
        return *mask_rcnn(*arrays, box_head, mask_head, **limits), *seen

    found, masks, pooled = jax.device_get(run())
    np.testing.assert_allclose(pooled.reshape(100, 2, 7, 7), CASE["pooled"], atol=1e-4)
    for image, (valid, (_, width)) in enumerate(zip(found.valid, CASE["image_sizes"], strict=True)):
        np.testing.assert_allclose(
            found.boxes[image, valid], CASE[f"found_boxes_{image}"], atol=1e-3
        )
        np.testing.assert_allclose(
            found.scores[image, valid], CASE[f"found_scores_{image}"], atol=1e-4
        )
        np.testing.assert_array_equal(
            found.classes[image, valid] + 1, CASE[f"found_labels_{image}"]
        )
        expected = CASE[f"found_masks_{image}"]
        # A pixel within rounding of the threshold may fall either way.
        assert (masks[image, valid, :, :width] != expected).sum() < 1e-4 * expected.sum()
        assert not masks[image, ~valid].any()
