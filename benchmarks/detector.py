"""The example detector's training step, and what our idle workers cost the operations after ours.

Run it with `python -m benchmarks.detector`.
"""

import functools
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

import jax_roipool
from benchmarks.cases import CASES
from benchmarks.scaling import on_threads, prepared
from benchmarks.timing import median_milliseconds, seconds

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import nuclei
from detector import Detector
from training import BATCH, make_step, random_batch

BATCH_ON_DEVICE = jax.device_put(random_batch(np.random.default_rng(0), *nuclei.load(), BATCH))


def waited(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    def call() -> Any:
        return jax.block_until_ready(function(*arguments))

    call()
    return call


def training_step(pooler: Any, implementation: Any) -> Callable[[], Any]:
    step, state = make_step(Detector(pooler, implementation, nnx.Rngs(0)), steps=1000)
    return waited(step, state, BATCH_ON_DEVICE, jax.random.key(0))


def backbone_after(*predecessors: Callable[[], Any]) -> list[float]:
    """The milliseconds of the backbone, all XLA operations, straight after each of these calls."""
    graph, parameters = nnx.split(Detector("pool", None, nnx.Rngs(0)).backbone)
    forward = jax.jit(lambda parameters, images: nnx.merge(graph, parameters)(images))
    backbone = waited(forward, parameters, BATCH_ON_DEVICE[0])
    times: list[list[float]] = [[] for _ in predecessors]
    for _ in range(400):
        for predecessor, samples in zip(predecessors, times, strict=True):
            predecessor()
            samples.append(seconds(backbone))
    return [1e3 * statistics.median(samples) for samples in times]


def main() -> None:
    for pooler in ("pool", "align"):
        steps = map(functools.partial(training_step, pooler), ("native", "xla"))
        native, plain = median_milliseconds(*steps)
        print(
            f"step with {pooler}: native {native:.1f} ms, xla {plain:.1f} ms, {plain / native:.1f}x"
        )

    pool = prepared(next(case for case in CASES if case.name == "pool vgg forward"), "NHWC")
    threads = jax_roipool.build_info()["threads"]
    alone, with_workers = backbone_after(on_threads(1, pool), on_threads(threads, pool))
    print(
        f"backbone after pooling on 1 thread {alone:.2f} ms, on {threads} threads "
        f"{with_workers:.2f} ms: {with_workers / alone - 1:+.1%}"
    )


if __name__ == "__main__":
    main()
