"""Average precision at an IoU of 0.5, by the COCO evaluator."""

import contextlib
import io
from typing import Any, Literal

import numpy as np
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def _shape(item: np.ndarray, kind: str) -> dict[str, Any]:
    if kind == "segm":
        encoded = run_lengths.encode(np.asfortranarray(item, np.uint8))
        return {"segmentation": encoded, "area": item.sum()}
    x1, y1, x2, y2 = item.tolist()
    return {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}


def _dataset(items: np.ndarray, scores: np.ndarray, kind: str) -> COCO:
    common = {"image_id": 1, "category_id": 1, "iscrowd": 0}
    annotations = [
        {"id": i + 1, "score": score, **_shape(item, kind), **common}
        for i, (item, score) in enumerate(zip(items, scores, strict=True))
    ]
    image = {"id": 1, "height": items.shape[-2], "width": items.shape[-1]}
    coco = COCO()
    coco.dataset = {"images": [image], "categories": [{"id": 1}], "annotations": annotations}
    coco.createIndex()
    return coco


def average_precision(
    found: np.ndarray, scores: np.ndarray, truth: np.ndarray, kind: Literal["bbox", "segm"]
) -> float:
    """Of boxes `[R, 4]`, or of masks `[R, H, W]`."""
    with contextlib.redirect_stdout(io.StringIO()):
        datasets = _dataset(truth, np.ones(len(truth)), kind), _dataset(found, scores, kind)
        evaluation = COCOeval(*datasets, kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[1])
