"""How time and memory follow threads, types, channels and boxes: `python -m benchmarks.scaling`."""

import ctypes
import dataclasses
import gc
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax.numpy as jnp

import jax_roipool
from benchmarks import growth
from benchmarks.cases import CASES
from benchmarks.libraries import ours
from benchmarks.timing import median_milliseconds
from benchmarks.workloads import Case
from jax_roipool import _cpu
from jax_roipool._ops.pool.argmax import least_type

LAYOUTS = ("NHWC", "NCHW")
MEASURED = ("pool dense forward", "pool dense train", "align box forward", "align box train")


def prepared(
    case: Case, layout: str, dtype: Any = jnp.float32, **changes: Any
) -> Callable[[], Any]:
    case = dataclasses.replace(case, workload=dataclasses.replace(case.workload, **changes))
    call = getattr(ours, case.operator)(case, case.inputs(), "native", layout, dtype).call
    call()
    return call


def on_threads(threads: int, call: Callable[[], Any]) -> Callable[[], Any]:
    def limited() -> Any:
        _cpu.override(threads, 0, 0)
        try:
            return call()
        finally:
            _cpu.override(0, 0, 0)

    return limited


def ratio(first: Callable[[], Any], second: Callable[[], Any]) -> float:
    numerator, denominator = median_milliseconds(first, second, budget=1)
    return numerator / denominator


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def scratch_megabytes(case: Case, layout: str) -> float:
    """The first call's peak resident memory, beyond its inputs, results and argmax."""
    call = getattr(ours, case.operator)(case, case.inputs(), "native", layout).call
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # freed memory that is still resident would hide some
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    call()
    workload = case.workload
    pooled = workload.boxes * workload.output**2
    gradient = workload.images * workload.height * workload.width
    argmax_bytes = least_type(workload.height * workload.width).itemsize * (case.operator == "pool")
    bytes_per_channel = 4 * pooled + case.train * (4 * gradient + argmax_bytes * pooled)
    return megabytes("VmHWM") - before - bytes_per_channel * workload.channels / 2**20


def figures(case: Case, layout: str) -> dict[str, float]:
    base = prepared(case, layout)
    boxes = case.workload.boxes
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        scratch = fresh_process.submit(scratch_megabytes, case, layout).result()
    return {
        "1 thread / 2 threads": ratio(on_threads(1, base), on_threads(2, base)),
        "bfloat16 / float32": ratio(prepared(case, layout, jnp.bfloat16), base),
        "3 channels / 8": ratio(*(prepared(case, layout, channels=c) for c in (3, 8))),
        "81 channels / 80": ratio(*(prepared(case, layout, channels=c) for c in (81, 80))),
        "10x boxes / 1x": ratio(*(prepared(case, layout, boxes=boxes // 5 * n) for n in (10, 1))),
        "scratch, MB": scratch,
    }


def main() -> None:
    print(jax_roipool.build_info())
    cases = [case for case in CASES if case.name in MEASURED]
    rows = {f"{c.name}, {layout}": figures(c, layout) for c in cases for layout in LAYOUTS}
    names = list(next(iter(rows.values())))
    print(f"| case | {' | '.join(names)} |\n|{' --- |' * (1 + len(names))}")
    for case, row in rows.items():
        print(f"| {case} | {' | '.join(f'{value:.2f}' for value in row.values())} |")
    print()
    growth.main()


if __name__ == "__main__":
    main()
