"""The pretrained DETR: its detections, and its matcher and loss on made-up outputs."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import DetrForObjectDetection, DetrImageProcessorPil
from transformers.loss.loss_for_object_detection import HungarianMatcher, ImageLoss

CHECKPOINT = {
    "pretrained_model_name_or_path": "facebook/detr-resnet-50",
    "revision": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
}


def _detections():
    photo = Image.open(Path(__file__).parents[3] / "examples/data/coffee.png")
    processor = DetrImageProcessorPil.from_pretrained(**CHECKPOINT)
    outputs = DetrForObjectDetection.from_pretrained(**CHECKPOINT)(
        **processor(photo, return_tensors="pt")
    )
    return processor.post_process_object_detection(outputs, 0.01, [photo.size[::-1]])[0]


def _training():
    torch.manual_seed(0)
    case = {
        "logits": torch.randn(3, 40, 6),
        "boxes": torch.rand(3, 40, 4) / 2,
        "truth": torch.rand(3, 12, 4) / 2,
        "labels": torch.randint(5, (3, 12)),
        "counts": torch.tensor([12, 0, 5]),
        "indices": torch.full((3, 40), -1),
    }
    outputs = {"logits": case["logits"], "pred_boxes": case["boxes"]}
    targets = [
        {"boxes": case["truth"][i, :count], "class_labels": case["labels"][i, :count]}
        for i, count in enumerate(case["counts"])
    ]
    matcher = HungarianMatcher(class_cost=1, bbox_cost=5, giou_cost=2)
    for image, (rows, truths) in enumerate(matcher(outputs, targets)):
        case["indices"][image, rows] = truths
    parts = ImageLoss(matcher, 5, 0.1, ["labels", "boxes"])(outputs, targets)
    return case | {"loss": parts["loss_ce"] + 5 * parts["loss_bbox"] + 2 * parts["loss_giou"]}


@torch.no_grad()
def detr():
    cases = {"coffee": _detections(), "training": _training()}
    return {name: {key: np.asarray(x) for key, x in case.items()} for name, case in cases.items()}


RECORDERS = {"detr": detr}
