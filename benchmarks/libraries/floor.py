"""Reads each input once and writes each output once, on all cores.

The outputs are "reused" memory, which gives the floor, or "fresh" memory, whose pages Linux must
first clear. A library's large results are the one or the other, as its allocator decides.
"""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case

VERSION = f"(NumPy {np.__version__})"
HUGE_PAGE = 2 << 20


def _mapped(size: int) -> np.ndarray:
    """In whole huge pages. With NumPy's own allocation, the time depends on what ran before."""
    memory = mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(memory, np.uint8)
    return array[-array.ctypes.data % HUGE_PAGE :][:size]


def _runner(read: list[np.ndarray], written: list[int], memory: str) -> Runner:
    threads = int(os.environ["OMP_NUM_THREADS"])
    executor = ThreadPoolExecutor(threads)
    reused = list(map(_mapped, written))

    def call() -> list[np.ndarray]:
        outputs = reused if memory == "reused" else list(map(_mapped, written))

        def work(thread: int) -> None:
            for array in read:
                np.array_split(array.reshape(-1), threads)[thread].max()
            for array in outputs:
                np.array_split(array, threads)[thread].fill(1)

        list(executor.map(work, range(threads)))
        return outputs

    return Runner(call, lambda _: [])


def pool(case: Case, inputs: Arrays, memory: str) -> Runner:
    maps, pooled = case.workload.features(inputs), [inputs["cotangent"]]
    read, written = (maps + pooled, pooled + maps) if case.train else (maps, pooled)
    return _runner(read, [array.nbytes for array in written], memory)


align = pyramid = pool


def paste(case: Case, inputs: Arrays, memory: str) -> Runner:
    return _runner([], [case.workload.count * np.prod(case.workload.size)], memory)


def score_pool(case: Case, inputs: Arrays, memory: str) -> Runner:
    return _runner(list(inputs.values()), [], memory)
