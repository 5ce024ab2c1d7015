"""Runs every workload on every library, each in its own process, and prints times and ratios."""

import argparse
import contextlib
import json
import os
import pickle
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.cases import SUITES
from benchmarks.worker import Worker
from benchmarks.workloads import Case

# The worker's arguments for each column. The first column's results are the reference.
OURS = {"NHWC": ["ours", "native", "NHWC"], "NCHW": ["ours", "native", "NCHW"]}
RIVALS = {
    "torchvision": ["torchvision", "cpu"],
    "torch-last": ["channels_last"],
    "by-hand": ["by_hand"],
    **{name: [name] for name in ("openvino", "onnxruntime", "mxnet", "scipy", "lap")},
    **{name: [name] for name in ("hotcoco", "pycocotools")},
}
FLOORS = {"floor": ["floor", "reused"], "fresh": ["floor", "fresh"], "product": ["product"]}
CPU_PEERS = {"xla": ["ours", "xla", "NHWC"], **RIVALS, **FLOORS}
BFLOAT16 = {"bfloat16": [*OURS["NHWC"], "bfloat16"]}
TURNS, TURN_SECONDS, MOST_SECONDS = 5, 0.3, 4.0
SETTLE_SECONDS = 0.05  # for the previous library's idle threads to stop spinning


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--cases", default="", help="a regular expression for the cases to run")
    parser.add_argument("--peers", nargs="*", choices=CPU_PEERS, help="default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--suite", choices=SUITES, help="default: the device's")
    parser.add_argument("--mxnet-python", default=sys.executable, help="a Python that has MXNet")
    parser.add_argument(
        "--other-build", type=Path, help="also time what `pip install --target` put in this folder"
    )
    parser.add_argument("--quick", action="store_true", help="one turn for each library, not five")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    return parser.parse_args()


def prepare(case: Case, workers: dict[str, Worker]) -> dict[str, str]:
    """Each worker's state. The first gives the reference, and the others then share the cores."""
    first, *others = workers.values()
    at_once = max(1, len(os.sched_getaffinity(0)) // 2)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(at_once) as threads:
        Path(folder, "case.pickle").write_bytes(pickle.dumps(case))
        np.savez(Path(folder, "inputs.npz"), **case.inputs())
        states = [first.ask("prepare", folder)]
        states += threads.map(lambda worker: worker.ask("prepare", folder), others)
    return dict(zip(workers, states, strict=True))


def time_case(case: Case, workers: dict[str, Worker], turns: int, timer: str) -> dict[str, Any]:
    """The libraries take turns, so that a machine's drifting speed affects them alike."""
    states = prepare(case, workers)
    samples: dict[str, list[float]] = {name: [] for name in states if states[name] == "ready"}
    for _ in range(turns):
        for name, times in samples.items():
            if sum(times) < MOST_SECONDS:
                time.sleep(SETTLE_SECONDS)
                times += workers[name].ask(timer, TURN_SECONDS)
    return states | {name: 1e3 * statistics.median(times) for name, times in samples.items()}


def machine(device: str) -> str:
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True).splitlines()[0]
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def main() -> None:
    arguments = parse_arguments()
    device = arguments.device
    suite = arguments.suite or ("gpu" if device == "cuda" else "cpu")
    for_gpu = suite == "gpu" or device == "cuda"
    cases = [case for case in SUITES[suite] if re.search(arguments.cases, case.name)]
    peers = (
        {"xla": CPU_PEERS["xla"], "torchvision": ["torchvision", device]} if for_gpu else CPU_PEERS
    )
    turns, timer = 1 if arguments.quick else TURNS, "time queued" if for_gpu else "time"
    chosen = peers if arguments.peers is None else arguments.peers
    columns = OURS | BFLOAT16 if for_gpu else dict(OURS)
    if arguments.other_build:
        columns |= {f"other {name}": library for name, library in OURS.items()}
    columns |= {name: library for name, library in peers.items() if name in chosen}

    rows = []
    with contextlib.ExitStack() as stack:
        workers = {}
        for name, library in columns.items():
            python = arguments.mxnet_python if name == "mxnet" else sys.executable
            site = arguments.other_build if name.startswith("other") else None
            worker = Worker(python, library, device, site)
            workers[name] = stack.enter_context(contextlib.closing(worker))
        for case in cases:
            rows.append(report.summarise(case, time_case(case, workers, turns, timer), RIVALS))
            print("  ".join(report.format_row(rows[-1])), file=sys.stderr)

    versions = {name: worker.version for name, worker in workers.items()}
    print(f"{machine(device)}; " + ", ".join(map(" ".join, versions.items())))
    print("Times are milliseconds. Ratios are the fastest peer's time over ours.\n")
    report.print_all(rows)
    if arguments.json:
        run = {"machine": machine(device), "versions": versions, "rows": rows}
        arguments.json.write_text(json.dumps(run, indent=1) + "\n")
    # Another build may be older than an operator.
    states = [row["milliseconds"][name] for row in rows for name in columns if "other" not in name]
    if re.search("failed|differs", str(states)):
        sys.exit("A library failed, or its results differ: see above.")


if __name__ == "__main__":
    main()
