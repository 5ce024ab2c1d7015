import sys

import numpy as np

# Importing OpenVINO sends telemetry through these.
sys.modules.update(dict.fromkeys(["openvino.tools", "openvino.tools.ovc", "openvino_telemetry"]))

import openvino  # noqa: E402
import openvino.opset13 as ops  # noqa: E402
from openvino import opset15  # noqa: E402


def _run(build, *arrays):
    parameters = [ops.parameter(array.shape, array.dtype) for array in arrays]
    model = openvino.Model(build(*parameters).outputs(), parameters)
    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return compiled(list(arrays)).to_tuple()


def detections():
    rng = np.random.RandomState(0)
    low = rng.uniform(0, 60, (1, 150, 2))
    boxes = np.float32(np.concatenate([low, low + rng.uniform(10, 40, low.shape)], -1))
    scores = np.float32(rng.rand(1, 5, 150))
    limits = np.int64(100), *np.float32([1, 0.01, 0.15])  # its sigma is half of ours
    indices, rescored, _ = _run(
        lambda *x: ops.non_max_suppression(*x, *map(ops.constant, limits)),
        boxes,
        scores[:, :1].copy(),
    )
    options = {"iou_threshold": 0.4, "score_threshold": 0.3, "keep_top_k": 120}
    rows, *_ = _run(
        lambda *x: ops.multiclass_nms(*x, sort_result_type="score", **options), boxes, scores
    )
    case = {"boxes": boxes[0], "scores": scores[0].T, "multiclass": rows}
    return {"crowd": case | {"soft_indices": indices[:, 2], "soft_scores": rescored[:, 2]}}


def rotated_align():
    rng = np.random.RandomState(0)
    features = np.float32(rng.randint(16, size=(1, 3, 12, 14)))
    boxes = np.float32(rng.uniform([0, 0, 4, 4, -180], [56, 48, 50, 30, 180], (12, 5)))
    in_radians = np.float32(boxes * [1, 1, 1, 1, np.pi / 180])
    cases = {}
    for ratio in (0, 2):
        [result] = _run(
            lambda *x, ratio=ratio: opset15.roi_align_rotated(*x, 3, 4, ratio, 0.25, False),
            features,
            in_radians,
            np.zeros(12, np.int32),
        )
        cases[f"ratio_{ratio}"] = {
            "features": features[0],
            "boxes": boxes,
            "ratio": ratio,
            "result": result,
        }
    return cases


RECORDERS = {"rotated_align": rotated_align, "detections": detections}
