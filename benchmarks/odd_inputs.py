"""What odd inputs and gradients cost: `python -m benchmarks.odd_inputs [CASES]`."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import jax_roipool as ops
from benchmarks.cases import RFCN
from benchmarks.growth import Work, detections, pooler, waited
from benchmarks.timing import median_milliseconds
from benchmarks.workloads import Scattered, place_boxes, turned


def scenes(name: str, function: Callable[..., Any]) -> Iterator[tuple[str, Work, Work]]:
    arrays = Scattered(boxes=50_000, keep=50_000).inputs(np.random.default_rng(0))
    boxes, scores = arrays["boxes"][0], arrays["scores"][0]
    index = np.arange(len(boxes))[:, None]
    for oddity, odd_boxes in {
        "one box in twenty moved by 1e6": boxes + 1e6 * (index % 20 == 0),
        "80 clusters on a diagonal": boxes / 4 + 4096 * (index % 80),
        "all boxes zeros": 0 * boxes,
        "all boxes NaN": np.nan * boxes,
    }.items():
        odd = function, [np.float32(odd_boxes), scores]
        yield f"{name}, {oddity}", (function, [boxes, scores]), odd


def assignments(implementation: Any) -> Iterator[tuple[str, Work, Work]]:
    rng = np.random.default_rng(0)

    def match(costs: Any, valid: Any = None) -> Any:
        return ops.match_one_to_one(costs, truth_valid=valid, implementation=implementation)

    costs = rng.random((1000, 1000), np.float32)
    forbidden = np.where(np.arange(1000)[:, None] < 500, costs, np.inf)
    yield (
        f"{implementation} one to one, 500 rows and 500 of inf",
        (match, [costs[:500]]),
        (match, [forbidden]),
    )
    costs, valid = rng.random((48, 300, 1000), np.float32), np.arange(1000) < 10
    yield (
        f"{implementation} one to one, 10 truths padded to 1,000",
        (match, [costs[..., :10]]),
        (match, [costs, valid]),
    )


def with_gradients(function: Callable[..., Any], arrays: list[Any]) -> Work:
    """The result, and the gradients of all the arrays."""

    def everything(cotangent: Any, *arrays: Any) -> Any:
        result, pull_back = jax.vjp(function, *arrays)
        return result, pull_back(cotangent)

    return everything, [np.ones(jax.eval_shape(function, *arrays).shape, np.float32), *arrays]


def gradients() -> Iterator[tuple[str, Work, Work]]:
    """Each beside its forward pass, or beside the same gradient without padding."""
    rng = np.random.default_rng(0)
    features = rng.random((200, 304, 256), np.float32)
    boxes = turned(rng, place_boxes(rng, 512, (16, 112), np.array([1216, 800])), 180)
    boxes[0] = 608, 400, 1216, 800, 10
    align = functools.partial(ops.rotated_roi_align, output_size=7, spatial_scale=1 / 4)
    forward: Work = align, [features, boxes]
    yield "rotated_roi_align's gradients, a box covers the map", forward, with_gradients(*forward)
    forward = pooler(ops.ps_roi_align, RFCN, False, 1)
    yield "ps_roi_align's gradients", forward, with_gradients(*forward)
    for name, side in ("many", 1000), ("few", 4000):
        boxes = turned(rng, place_boxes(rng, 2200, (16, 200), np.array([side, side])), 180)
        forward = ops.rotated_box_iou, [boxes[:2000], boxes[2000:]]
        yield f"rotated_box_iou's gradients, {name} overlap", forward, with_gradients(*forward)

    def rescore(size: int) -> Work:
        rescored = functools.partial(ops.soft_nms, size=size)
        return with_gradients(lambda *x: rescored(*x).scores, detections(boxes=100, objects=20))

    yield "soft_nms's gradients, 100 rows padded to 3,000", rescore(100), rescore(3000)


def main() -> None:
    print("| case | ordinary, ms | odd, ms | ratio |\n| --- | --- | --- | --- |")
    for name, *both in [
        *scenes("nms", functools.partial(ops.nms, iou_threshold=0.5)),
        *scenes("soft_nms", functools.partial(ops.soft_nms, size=2000)),
        *assignments("native"),
        *assignments("xla"),
        *gradients(),
    ]:
        if re.search(" ".join(sys.argv[1:]), name):
            plain, odd = median_milliseconds(*(waited(*work) for work in both), budget=0.5)
            print(f"| {name} | {plain:.3g} | {odd:.3g} | {odd / plain:.1f} |", flush=True)


if __name__ == "__main__":
    main()
