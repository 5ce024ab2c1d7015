"""Reads each input once and writes each output once to fresh memory, on all cores."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case

VERSION = f"(NumPy {np.__version__})"


def _runner(read: list[np.ndarray], written: list[np.ndarray]) -> Runner:
    threads = int(os.environ["OMP_NUM_THREADS"])
    executor = ThreadPoolExecutor(threads)

    def call() -> list[np.ndarray]:
        outputs = [np.empty_like(array) for array in written]

        def work(thread: int) -> None:
            for array in read:
                np.array_split(array.reshape(-1), threads)[thread].max()
            for array in outputs:
                np.array_split(array.reshape(-1), threads)[thread].fill(1)

        list(executor.map(work, range(threads)))
        return outputs

    return Runner(call, lambda _: [])


def pool(case: Case, inputs: Arrays) -> Runner:
    maps, pooled = case.workload.features(inputs), [inputs["cotangent"]]
    return _runner(maps + pooled, pooled + maps) if case.train else _runner(maps, pooled)


align = pyramid = pool


def paste(case: Case, inputs: Arrays) -> Runner:
    return _runner([], [np.empty((case.workload.count, *case.workload.size), np.uint8)])


def score_pool(case: Case, inputs: Arrays) -> Runner:
    return _runner(list(inputs.values()), [])
