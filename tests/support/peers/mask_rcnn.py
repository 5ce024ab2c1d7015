"""torchvision's Mask R-CNN with made-up backbone and RPN outputs, and heads of one layer."""

import inputs
import numpy as np
import torch
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor

SIZES = [(224, 256), (224, 230)]  # which the model leaves as they are
CHANNELS, CLASSES = 2, 4


def _returning(outputs):
    module = torch.nn.Identity()
    module.out_channels = CHANNELS
    module.forward = lambda _: outputs
    return module


@torch.no_grad()
def record():
    torch.manual_seed(0)
    rng = np.random.RandomState(0)
    grids = [(-(-224 // stride), 256 // stride) for stride in (4, 8, 16, 32, 64)]
    maps = [torch.tensor(inputs.coarse(rng, (2, CHANNELS, *grid), 8) * 8) for grid in grids]
    deltas = [torch.tensor(inputs.coarse(rng, (2, 12, *grid), 8)) for grid in grids]
    # The coarser levels have fewer anchors, and need higher scores to be among the best.
    scores = [(torch.randn(2, 3, *grid) + 0.4 * level) for level, grid in enumerate(grids)]
    scores = [torch.where(level > 1, level, -1) for level in scores]
    model = MaskRCNN(
        _returning({str(level): features for level, features in enumerate(maps)}),
        min_size=224,
        max_size=256,
        rpn_anchor_generator=AnchorGenerator([[32 << i] for i in range(5)], [[0.5, 1, 2]] * 5),
        rpn_head=_returning((scores, deltas)),
        rpn_pre_nms_top_n_test=30,
        rpn_post_nms_top_n_test=50,
        box_head=torch.nn.Flatten(),
        box_predictor=FastRCNNPredictor(CHANNELS * 49, CLASSES),
        box_score_thresh=0.45,
        box_detections_per_img=20,
        mask_head=torch.nn.Identity(),
        mask_predictor=torch.nn.Conv2d(CHANNELS, CLASSES, 1),
    ).eval()
    heads = model.roi_heads
    for weights in heads.parameters():
        weights.normal_(0, 0.15 if weights.ndim < 4 else 1)
    case = {"image_sizes": SIZES, **heads.state_dict()}
    model.rpn.register_forward_hook(lambda *x: case.update(proposals=torch.stack(x[2][0])))
    heads.box_roi_pool.register_forward_hook(lambda *x: case.update(pooled=x[2]))
    for image, found in enumerate(model([torch.zeros(3, *size) for size in SIZES])):
        found["masks"] = found["masks"][:, 0] >= 0.5
        case |= {f"found_{key}_{image}": value for key, value in found.items()}
    for level, arrays in enumerate(zip(maps, scores, deltas, strict=True)):
        names = ("features", "scores", "deltas")
        case |= {f"{name}_{level}": x for name, x in zip(names, arrays, strict=True)}
    return {"two_images": case}
