"""How time grows with ten times the work: `python -m benchmarks.growth [CASES]`."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_roipool as ops
from benchmarks.timing import median_milliseconds
from benchmarks.workloads import Detections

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


def long_map(times: int) -> Work:
    length = 2**22 * times // 10
    gradient = jax.grad(lambda x, boxes: ops.roi_align(x, boxes, 7).sum())
    return gradient, [np.ones((1, length, 1), np.float32), np.float32([[0, 0, length, 1]] * 4)]


CASES: dict[str, Callable[[int], Work]] = {
    "nms, 8 groups of 1,000 boxes: groups": functools.partial(groups, 8, 1000, "native"),
    "nms, 120 groups of 100 boxes: groups": functools.partial(groups, 120, 100, "native"),
    "xla nms, 8 groups of 1,000 boxes: groups": functools.partial(groups, 8, 1000, "xla"),
    "xla nms, 10 boxes padded to 2,000: padding": padding,
    "align gradient, 4 boxes on 1 x 419,430 cells: length": long_map,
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
