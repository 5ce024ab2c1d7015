"""What hotcoco and pycocotools share: the second's interface."""

import contextlib
import io
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case


def _annotations(boxes: np.ndarray, classes: np.ndarray, valid: np.ndarray) -> list[dict[str, Any]]:
    images, rows = np.nonzero(valid)[0].tolist(), boxes[valid].tolist()
    return [
        {"image_id": image, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for image, label, (x1, y1, x2, y2) in zip(
            images, classes[valid].tolist(), rows, strict=True
        )
    ]


def evaluate(load: Any, evaluator: Any, case: Case, inputs: Arrays) -> Runner:
    """The data sets are loaded before the timing."""
    truths = _annotations(inputs["truth"], inputs["truth_classes"], inputs["truth_valid"])
    found = _annotations(inputs["found"], inputs["classes"], inputs["scores"] > 0)
    crowds = inputs["truth_crowd"][inputs["truth_valid"]].astype(int).tolist()
    data_set = {
        "info": {},
        "images": [{"id": i, "height": 480, "width": 640} for i in range(case.workload.images)],
        "categories": [{"id": k, "name": str(k)} for k in range(case.workload.classes)],
        "annotations": [
            {"id": i + 1, "iscrowd": crowds[i], "area": x["bbox"][2] * x["bbox"][3], **x}
            for i, x in enumerate(truths)
        ],
    }
    scores = inputs["scores"].ravel().tolist()
    labels = load(data_set)
    results = labels.loadRes([{"score": s, **x} for s, x in zip(scores, found, strict=True)])

    def call() -> Any:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = evaluator(labels, results, "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
        return evaluation

    def arrays(evaluation: Any) -> list[np.ndarray]:
        return [np.asarray(evaluation.eval["precision"])[..., 0, -1].mean(1)]

    return Runner(call, arrays)


def overlap_masks(run_lengths: ModuleType, case: Case, inputs: Arrays) -> Runner:
    """The masks are given in the order that `encode` wants."""
    both = [np.asfortranarray(np.moveaxis(inputs[name], 0, -1), np.uint8) for name in "ab"]
    return Runner(
        lambda: run_lengths.iou(*map(run_lengths.encode, both), [0] * case.workload.count),
        lambda ious: [np.asarray(ious)],
    )
