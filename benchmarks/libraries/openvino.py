import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.timing import Runner, channels_first, padded, with_channels_last
from benchmarks.workloads import Arrays, Case

# Importing OpenVINO sends telemetry through these.
sys.modules.update(dict.fromkeys(["openvino.tools", "openvino.tools.ovc", "openvino_telemetry"]))

import openvino  # noqa: E402
import openvino.opset13 as ops  # noqa: E402
from openvino.utils.node_factory import NodeFactory  # noqa: E402

VERSION = openvino.__version__.split("-")[0]


def _runner(build: Callable[..., Any], *arrays: np.ndarray, output: int = 0) -> Runner:
    parameters = [ops.parameter(array.shape, array.dtype) for array in arrays]
    model = openvino.Model([build(*parameters).output(output)], parameters)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return Runner(
        lambda: request.infer(list(arrays), share_inputs=True, share_outputs=True),
        lambda results: [results[0]],
    )


def pool(case: Case, inputs: Arrays) -> Runner | None:
    if case.train:
        return None
    size, scale = [case.workload.output] * 2, 1 / case.workload.stride
    return _runner(
        lambda features, boxes: ops.roi_pooling(features, boxes, size, scale, "max"),
        inputs["features0"],
        inputs["boxes"],
    )


def align(case: Case, inputs: Arrays) -> Runner | None:
    if case.train:
        return None
    size, scale, boxes = case.workload.output, 1 / case.workload.stride, inputs["boxes"]
    return _runner(
        lambda *nodes: ops.roi_align(
            *nodes, size, size, case.workload.samples, scale, "avg", "asymmetric"
        ),
        inputs["features0"],
        boxes[:, 1:].copy(),
        boxes[:, 0].astype(np.int32),
    )


def nms(case: Case, inputs: Arrays) -> Runner:
    limits = np.int64(case.workload.keep), np.float32(case.workload.threshold), np.float32(0)
    runner = _runner(
        lambda boxes, scores: ops.non_max_suppression(boxes, scores, *map(ops.constant, limits)),
        inputs["boxes"],
        inputs["scores"][:, None],
    )
    return runner._replace(arrays=lambda x: [padded(x[0][:, 2], case.workload.keep, -1)])


def soft_nms(case: Case, inputs: Arrays) -> Runner:
    # Its sigma is TensorFlow's, half of ours.
    limits = np.int64(case.workload.keep), *np.float32([1, 1e-3, 0.25])
    runner = _runner(
        lambda boxes, scores: ops.non_max_suppression(boxes, scores, *map(ops.constant, limits)),
        inputs["boxes"],
        inputs["scores"][:, None],
        output=1,
    )
    return runner._replace(arrays=lambda x: [padded(x[0][:, 2], case.workload.keep, -np.inf)])


def multiclass_nms(case: Case, inputs: Arrays) -> Runner:
    shape = case.workload
    options = {"iou_threshold": shape.threshold, "score_threshold": shape.score_threshold}
    runner = _runner(
        lambda *nodes: ops.multiclass_nms(
            *nodes, sort_result_type="score", keep_top_k=shape.keep, **options
        ),
        inputs["boxes"],
        inputs["scores"].swapaxes(1, 2).copy(),
    )
    return runner._replace(arrays=lambda results: [results[0][:, 2:]])


def rotated_nms(case: Case, inputs: Arrays) -> Runner:
    keep = case.workload.keep
    limits = np.int64(keep), np.float32(case.workload.threshold), np.float32(0)
    runner = _runner(
        lambda *nodes: ops.nms_rotated(*nodes, *map(ops.constant, limits), clockwise=False),
        np.float32(inputs["boxes"] * [1, 1, 1, 1, np.pi / 180]),
        inputs["scores"][:, None],
    )
    return runner._replace(arrays=lambda results: [padded(results[0][:, 2], keep, -1)])


def ps_pool(case: Case, inputs: Arrays) -> Runner:
    shape = case.workload
    settings = shape.channels // shape.output**2, shape.output, 1 / shape.stride, 1, 1, "average"
    return _runner(
        lambda *nodes: ops.psroi_pooling(*nodes, *settings), inputs["features0"], inputs["boxes"]
    )


def pyramid(case: Case, inputs: Arrays) -> Runner | None:
    shape = case.workload
    if case.train or shape.images > 1:
        return None
    settings = {
        "output_size": shape.output,
        "sampling_ratio": case.workload.samples,
        "aligned": False,
    }
    settings["pyramid_scales"] = [shape.stride << level for level in range(shape.levels)]
    name = "ExperimentalDetectronROIFeatureExtractor"
    return _runner(
        lambda *nodes: NodeFactory("opset6").create(name, [x.output(0) for x in nodes], settings),
        inputs["boxes"][:, 1:].copy(),
        *shape.features(inputs),
    )


def convolution(case: Case, inputs: Arrays) -> Runner | None:
    def build(features: Any, offsets: Any, mask: Any) -> Any:
        kernel = ops.constant(inputs["kernel"].transpose(3, 2, 0, 1).copy())
        ones = [[1, 1]] * 4  # the strides, the padding on both sides, and the dilation
        return ops.deformable_convolution(
            features,
            offsets,
            kernel,
            *ones,
            mask,
            deformable_group=case.workload.offset_groups,
            bilinear_interpolation_pad=True,
        )

    if case.train:
        return None
    maps = (channels_first(inputs[name]) for name in ("features", "offsets", "mask"))
    return with_channels_last(_runner(build, *maps))


_BILINEAR = {"align_corners": False, "mode": "bilinear", "padding_mode": "zeros"}


def points(case: Case, inputs: Arrays) -> Runner | None:
    if case.train:
        return None
    arrays = channels_first(inputs["features"]), case.workload.grid(inputs)
    return with_channels_last(_runner(lambda *nodes: ops.grid_sample(*nodes, _BILINEAR), *arrays))


def attention(case: Case, inputs: Arrays) -> Runner | None:
    """With one `GridSample` for each level, in which each head is an image."""

    def build(*nodes: Any) -> Any:
        sums = []
        for maps, grid, weights in zip(nodes[::3], nodes[1::3], nodes[2::3], strict=True):
            samples = ops.multiply(ops.grid_sample(maps, grid, _BILINEAR), weights)
            sums.append(ops.reduce_sum(samples, 3))
        return functools.reduce(ops.add, sums)

    if case.train:
        return None
    values, grids, weights = (inputs[name][0] for name in ("values", "points", "weights"))
    arrays, start = [], 0
    for level, (height, width) in enumerate(case.workload.sizes):
        maps = values[start : start + height * width].transpose(1, 2, 0)
        arrays.append(maps.reshape(*maps.shape[:2], height, width))
        arrays.append(2 * grids[:, :, level].swapaxes(0, 1) - 1)
        arrays.append(weights[:, :, level].swapaxes(0, 1)[:, None])
        start += height * width
    runner = _runner(build, *map(np.ascontiguousarray, arrays))
    return runner._replace(arrays=lambda results: [results[0].transpose(2, 0, 1)])
