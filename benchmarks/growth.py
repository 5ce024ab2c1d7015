"""How time grows with ten times the work: `python -m benchmarks.growth [CASES]`."""

import dataclasses
import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_roipool as ops
from benchmarks.cases import BOX, RFCN
from benchmarks.results import Tiles
from benchmarks.timing import median_milliseconds
from benchmarks.workloads import Detections, TurnedDetections, turned

Work = tuple[Callable[..., Any], list[Any]]


def detections(**shape: Any) -> list[np.ndarray]:
    return [x[0] for x in Detections(**shape).inputs(np.random.default_rng(0)).values()]


def groups(classes: int, each: int, implementation: Any, times: int) -> Work:
    def keep(boxes: jax.Array, scores: jax.Array, groups: jax.Array) -> Any:
        return ops.nms(boxes, scores, 0.5, groups=groups, implementation=implementation)

    return keep, detections(boxes=classes * each * times, classes=classes * times)


def padding(times: int) -> Work:
    count = 2000 * times
    keep = functools.partial(ops.nms, valid=np.arange(count) < 10, implementation="xla")
    return lambda *arrays: keep(*arrays, 0.5), detections(boxes=count)


def small_among_large(threshold: float, times: int) -> Work:
    rng, count = np.random.default_rng(0), 20_000 * times
    low = rng.uniform(0, 4000 * times**0.5, (count, 2))
    boxes = np.float32(np.hstack([low, low + np.where(rng.random((count, 1)) < 0.08, 200, 4)]))
    return lambda *x: ops.nms(*x, threshold), [boxes, rng.random(count, np.float32)]


def tiles_and_the_whole_image(times: int) -> Work:
    arrays = Tiles(round(10 * times**0.5), has_whole_image=True).inputs(np.random.default_rng(0))
    return lambda *x: ops.merge_tiles(*x, 0.5), list(arrays.values())


def one_tile(times: int) -> Work:
    _, (boxes, scores) = small_among_large(0.5, times)
    arrays = [boxes[None], scores[None], np.zeros((1, len(scores)), np.int32), [[0, 0, 1e6, 1e6]]]
    return lambda *x: ops.merge_tiles(*x, 0.5), arrays


def matching(times: int) -> Work:
    rng = np.random.default_rng(0)
    match = functools.partial(ops.match_detections, implementation="xla")
    arrays = [rng.random((300 * times, 20), np.float32), rng.random(300 * times, np.float32)]
    return lambda *x: match(*x, np.linspace(0.5, 0.95, 10)), arrays


def long_map(times: int) -> Work:
    length = 2**22 * times // 10
    gradient = jax.grad(lambda x, boxes: ops.roi_align(x, boxes, 7).sum())
    return gradient, [np.ones((1, length, 1), np.float32), np.float32([[0, 0, length, 1]] * 4)]


def rotated(times: int) -> list[np.ndarray]:
    return list(TurnedDetections(boxes=4000 * times).inputs(np.random.default_rng(0)).values())


def pooler(function: Callable[..., Any], shape: Any, is_turned: bool, times: int) -> Work:
    rng = np.random.default_rng(0)
    arrays = dataclasses.replace(shape, images=1, boxes=300 * times).inputs(rng)
    boxes = turned(rng, arrays["boxes"][:, 1:], 180) if is_turned else arrays["boxes"][:, 1:]
    features = np.moveaxis(arrays["features0"][0], 0, -1)
    return lambda *x: function(*x, shape.output, 1 / shape.stride), [features, boxes]


def box_gradient(times: int) -> Work:
    align, arrays = pooler(ops.roi_align, BOX, False, times)

    def gradient(features: jax.Array, boxes: jax.Array, cotangent: jax.Array) -> Any:
        return jax.vjp(functools.partial(align, features), boxes)[1](cotangent)

    return gradient, [*arrays, jnp.ones_like(align(*arrays))]


CASES: dict[str, Callable[[int], Work]] = {
    "nms, 8 groups of 1,000 boxes: groups": functools.partial(groups, 8, 1000, "native"),
    "nms, 120 groups of 100 boxes: groups": functools.partial(groups, 120, 100, "native"),
    "xla nms, 8 groups of 1,000 boxes: groups": functools.partial(groups, 8, 1000, "xla"),
    "xla nms, 10 boxes padded to 2,000: padding": padding,
    "nms at 0.5, 20,000 boxes of 4 pixels, 8% of 200: scene": functools.partial(
        small_among_large, 0.5
    ),
    "nms at 0.2, those boxes: scene": functools.partial(small_among_large, 0.2),
    "merge_tiles, those boxes in one tile: scene": one_tile,
    "merge_tiles, 100 tiles, of which one is the whole image: scene": tiles_and_the_whole_image,
    "xla match_detections, 300 by 20: detections": matching,
    "align gradient, 4 boxes on 1 x 419,430 cells: length": long_map,
    "soft_nms, 4,000 boxes: boxes": lambda n: (
        functools.partial(ops.soft_nms, size=1000),
        detections(boxes=4000 * n),
    ),
    "rotated_nms, 4,000 boxes: boxes": lambda n: (
        lambda *x: ops.rotated_nms(*x, 0.5, size=2000),
        rotated(n),
    ),
    "rotated_box_iou, 4,000 by 200: boxes": lambda n: (
        lambda x, _: ops.rotated_box_iou(x, x[:, :200]),
        rotated(n),
    ),
    "rotated_roi_align, 300 boxes: boxes": functools.partial(
        pooler, ops.rotated_roi_align, BOX, True
    ),
    "ps_roi_align, 300 boxes: boxes": functools.partial(pooler, ops.ps_roi_align, RFCN, False),
    "ps_roi_pool, 300 boxes: boxes": functools.partial(pooler, ops.ps_roi_pool, RFCN, False),
    "the boxes' gradient, 300 boxes: boxes": box_gradient,
}


def waited(function: Callable[..., Any], arrays: list[Any]) -> Callable[[], Any]:
    compiled = functools.partial(jax.jit(function), *map(jnp.asarray, arrays))
    jax.block_until_ready(compiled())
    return lambda: jax.block_until_ready(compiled())


def main() -> None:
    print("| case: what grows | ms | ms at ten times | ratio |\n| --- | --- | --- | --- |")
    for name, work in CASES.items():
        if re.search(" ".join(sys.argv[1:]), name):
            small, large = median_milliseconds(*(waited(*work(n)) for n in (1, 10)), budget=0.5)
            print(f"| {name} | {small:.3g} | {large:.3g} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
