"""torchvision's Faster R-CNN FPN, from its backbone's outputs to its box head's inputs."""

import numpy as np
import pytest

from jax_roipool import generate_proposals, grid_anchors, multilevel_roi_align


def run_torchvision():
    torchvision = pytest.importorskip("torchvision")
    import torch

    torch.manual_seed(0)
    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights=None, weights_backbone=None, min_size=320, max_size=512, rpn_post_nms_top_n_test=300
    ).eval()
    # Untrained batch norms would let the activations, and so the deltas, grow without bound.
    model.backbone.train()
    seen = {}
    for name, module in [
        ("transform", model.transform),
        ("backbone", model.backbone),
        ("rpn_head", model.rpn.head),
        ("rpn", model.rpn),
        ("pooled", model.roi_heads.box_roi_pool),
    ]:
        module.register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))
    with torch.no_grad():
        model([torch.rand(3, 200, 300), torch.rand(3, 230, 210)])
    return seen


def channels_last(tensors):
    return [tensor.permute(0, 2, 3, 1).numpy() for tensor in tensors]


def test_the_box_head_gets_the_same_inputs():
    seen = run_torchvision()
    images = seen["transform"][0]
    scores, deltas = map(channels_last, seen["rpn_head"])
    deltas = [level.reshape(*level.shape[:3], -1, 4) for level in deltas]
    padded = np.array(images.tensors.shape[2:])
    anchors = [
        grid_anchors(level.shape[1:3], padded // level.shape[1:3], sizes=32 << i)
        for i, level in enumerate(scores)
    ]
    found = generate_proposals(
        scores, deltas, anchors, images.image_sizes, pre_nms_size=1000, size=300
    )
    assert found.valid.all()

    # torchvision ranks by probabilities, in which close logits tie: pair the rows by their boxes.
    theirs = np.stack(seen["rpn"][0])
    distances = np.abs(theirs[:, :, None] - np.asarray(found.boxes)[:, None]).max(-1)
    assert distances.min(-1).max() < 1e-3
    assert distances.min(-2).max() < 1e-3

    maps = channels_last(seen["backbone"].values())[:4]
    scales = [1 / 4, 1 / 8, 1 / 16, 1 / 32]
    pooled = multilevel_roi_align(maps, found.boxes, 7, scales, sampling_ratio=2, aligned=False)
    paired = np.asarray(pooled)[np.arange(2)[:, None], distances.argmin(-1)]
    [expected] = channels_last([seen["pooled"]])
    np.testing.assert_allclose(
        paired.reshape(expected.shape), expected, atol=1e-4 * np.abs(expected).max()
    )
