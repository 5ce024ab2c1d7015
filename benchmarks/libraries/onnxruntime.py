import os
from typing import Any

import numpy as np

from benchmarks.timing import Runner, channels_first, padded, with_channels_last
from benchmarks.workloads import Arrays, Case

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnx import helper

VERSION = onnxruntime.__version__


def _runner(operator: str, arrays: list[np.ndarray], **attributes: Any) -> Runner:
    feed = {f"input{i}": array for i, array in enumerate(arrays)}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    node = helper.make_node(operator, list(feed), ["output"], **attributes)
    graph = helper.make_graph(
        [node], operator, inputs, [helper.make_empty_tensor_value_info("output")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return Runner(lambda: session.run(None, feed), list)


def pool(case: Case, inputs: Arrays) -> Runner | None:
    if case.train:
        return None
    return _runner(
        "MaxRoiPool",
        [inputs["features0"], inputs["boxes"]],
        pooled_shape=[case.workload.output] * 2,
        spatial_scale=1 / case.workload.stride,
    )


def align(case: Case, inputs: Arrays) -> Runner | None:
    if case.train:
        return None
    boxes = inputs["boxes"]
    return _runner(
        "RoiAlign",
        [inputs["features0"], boxes[:, 1:].copy(), boxes[:, 0].astype(np.int64)],
        output_height=case.workload.output,
        output_width=case.workload.output,
        sampling_ratio=case.workload.samples,
        spatial_scale=1 / case.workload.stride,
        coordinate_transformation_mode="output_half_pixel",
    )


def nms(case: Case, inputs: Arrays) -> Runner:
    limits = np.int64([case.workload.keep]), np.float32([case.workload.threshold])
    runner = _runner("NonMaxSuppression", [inputs["boxes"], inputs["scores"][:, None], *limits])
    return runner._replace(arrays=lambda x: [padded(x[0][:, 2], case.workload.keep, -1)])


def convolution(case: Case, inputs: Arrays) -> Runner | None:
    if case.train:
        return None
    features, offsets, mask = (channels_first(inputs[x]) for x in ("features", "offsets", "mask"))
    kernel = inputs["kernel"].transpose(3, 2, 0, 1).copy()
    arrays = [features, kernel, offsets, np.zeros(len(kernel), np.float32), mask]
    return with_channels_last(
        _runner("DeformConv", arrays, pads=[1] * 4, offset_group=case.workload.offset_groups)
    )


def points(case: Case, inputs: Arrays) -> Runner | None:
    if case.train:
        return None
    arrays = [channels_first(inputs["features"]), case.workload.grid(inputs)]
    return with_channels_last(_runner("GridSample", arrays))
