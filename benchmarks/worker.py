"""One library in a process of its own, which answers a line of JSON with a line of JSON."""

import importlib
import json
import os
import pickle
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Runner, repeat, repeat_queued

SAMPLE_SIZE = 200_000
# OpenVINO and ONNX Runtime round bin edges their own way, which moves a few bins.
MOST_DIFFERENT = 0.01
TIMERS = {"time": repeat, "time queued": repeat_queued}


def sample(arrays: list[np.ndarray]) -> list[np.ndarray]:
    rng = np.random.RandomState(0)  # the same stream in every NumPy
    return [array.flat[rng.randint(array.size, size=SAMPLE_SIZE)] for array in arrays]


def fraction_different(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    if theirs[0].dtype.name == "bfloat16":
        # Rounded features tie, which moves the gradient of a maximum: compare the result only.
        return 1 - float(np.isclose(ours[0], np.float32(theirs[0]), rtol=1e-2, atol=1e-3).mean())
    pairs = zip(ours, theirs, strict=True)
    return max(1 - float(np.isclose(a, b, rtol=1e-4, atol=1e-3).mean()) for a, b in pairs)


def prepare(module: Any, options: list[str], folder: Path) -> tuple[Runner | None, str]:
    """Warms the call up, and checks its results against those of the first library."""
    case = pickle.loads((folder / "case.pickle").read_bytes())
    build = getattr(module, case.operator, None)
    runner = build and build(case, dict(np.load(folder / "inputs.npz")), *options)
    if runner is None:
        return None, "-"
    results = sample(runner.arrays(runner.call()))
    reference = folder / "reference.npz"
    if not reference.exists():
        np.savez(reference, *results)
    elif results:
        different = fraction_different(list(np.load(reference).values()), results)
        if different > MOST_DIFFERENT:
            return None, f"{different:.0%} differs"
    return runner, "ready"


def serve(library: str, *options: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints is not an answer
    try:
        module = importlib.import_module(f"benchmarks.libraries.{library}")
    except ModuleNotFoundError:
        module = None
    runner = None
    for line in sys.stdin:
        command, argument = json.loads(line)
        if module is None:
            answer: Any = "missing"
        elif command == "version":
            answer = module.VERSION
        elif command in TIMERS:
            answer = TIMERS[command](runner.call, argument)
        else:
            runner = None  # frees the previous case's arrays first
            try:
                runner, answer = prepare(module, list(options), Path(argument))
            except Exception:
                traceback.print_exc()
                answer = "failed"
        print(json.dumps(answer), file=answers)


class Worker:
    def __init__(self, python: str, library: list[str], device: str, site: Path | None) -> None:
        """Packages in `site` are found before those of the checkout and the environment."""
        folders = [site and site.resolve(), Path(__file__).parents[1], os.environ.get("PYTHONPATH")]
        environment = {
            "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
            **os.environ,
            "JAX_PLATFORMS": device,
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, folders))),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        self._process = subprocess.Popen(
            [python, "-P", "-m", "benchmarks.worker", *library],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.version = self.ask("version", None)

    def ask(self, command: str, argument: Any) -> Any:
        print(json.dumps([command, argument]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self._process.args} stopped: see its error above.")
        return json.loads(answer)

    def close(self) -> None:
        self._process.communicate()


if __name__ == "__main__":
    serve(*sys.argv[1:])
