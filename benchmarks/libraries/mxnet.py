from collections.abc import Callable
from typing import Any

import mxnet as mx

from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case

VERSION = mx.__version__


def _runner(function: Callable[[], list[Any]]) -> Runner:
    def call() -> list[Any]:
        results = function()
        mx.nd.waitall()
        return results

    return Runner(call, lambda results: [result.asnumpy() for result in results])


def _regions(operator: Callable[..., Any], case: Case, inputs: Arrays, **options: Any) -> Runner:
    features, boxes, cotangent = (
        mx.nd.array(inputs[key]) for key in ("features0", "boxes", "cotangent")
    )
    options.update(pooled_size=[case.workload.output] * 2, spatial_scale=1 / case.workload.stride)
    if not case.train:
        return _runner(lambda: [operator(features, boxes, **options)])
    features.attach_grad()

    def train() -> list[Any]:
        with mx.autograd.record():
            pooled = operator(features, boxes, **options)
        pooled.backward(cotangent)
        return [pooled, features.grad]

    return _runner(train)


def pool(case: Case, inputs: Arrays) -> Runner:
    return _regions(mx.nd.ROIPooling, case, inputs)


def align(case: Case, inputs: Arrays) -> Runner:
    return _regions(mx.nd.contrib.ROIAlign, case, inputs, sample_ratio=case.workload.samples)


def proposal(case: Case, inputs: Arrays) -> Runner:
    arrays = [mx.nd.array(inputs[key]) for key in ("cls_prob", "bbox_pred", "im_info")]
    limits = {
        "rpn_pre_nms_top_n": case.workload.before_nms,
        "rpn_post_nms_top_n": case.workload.after_nms,
    }
    runner = _runner(lambda: [mx.nd.contrib.MultiProposal(*arrays, **limits)])
    return runner._replace(arrays=lambda results: [results[0].asnumpy()[:, 1:]])
