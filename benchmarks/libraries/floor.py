"""Reads each input once and writes each output once, on all cores."""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case

VERSION = f"(NumPy {np.__version__})"


# Below this size, the allocator hands out memory that it already has. From it on, it maps more.
MAPPED_ANEW = 32 << 20
HUGE_PAGE = 2 << 20


def _fresh(size: int) -> np.ndarray:
    """In whole huge pages. With NumPy's own allocation, the time depends on what ran before."""
    memory = mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(memory, np.uint8)
    return array[-array.ctypes.data % HUGE_PAGE :][:size]


def _runner(read: list[np.ndarray], written: list[np.ndarray]) -> Runner:
    threads = int(os.environ["OMP_NUM_THREADS"])
    executor = ThreadPoolExecutor(threads)
    reused = [np.ones(x.nbytes, np.uint8) for x in written if x.nbytes < MAPPED_ANEW]

    def call() -> list[np.ndarray]:
        outputs = reused + [_fresh(x.nbytes) for x in written if x.nbytes >= MAPPED_ANEW]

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
