"""Times one library in a process of its own: `python -m benchmarks.worker FOLDER LIBRARY`."""

import importlib
import json
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import median_milliseconds
from benchmarks.workloads import Case

SAMPLE_SIZE = 200_000
# OpenVINO and ONNX Runtime round bin edges their own way, which moves a few bins.
MOST_DIFFERENT = 0.01


def sample(arrays: list[np.ndarray]) -> list[np.ndarray]:
    rng = np.random.RandomState(0)  # the same stream in every NumPy
    return [array.flat[rng.randint(array.size, size=SAMPLE_SIZE)] for array in arrays]


def fraction_different(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    pairs = zip(ours, theirs, strict=True)
    return max(1 - float(np.isclose(a, b, rtol=1e-4, atol=1e-3).mean()) for a, b in pairs)


def measure(module: Any, options: list[str], case: Case, folder: Path) -> float | str | None:
    """Milliseconds, or why there are none, or None where the library has no such operator."""
    prepare = getattr(module, case.operator, None)
    runner = prepare and prepare(case, dict(np.load(folder / "inputs.npz")), *options)
    if runner is None:
        return None
    results = sample(runner.arrays(runner.call()))
    reference = folder / "reference.npz"
    if not reference.exists():
        np.savez(reference, *results)
    elif results:
        different = fraction_different(list(np.load(reference).values()), results)
        if different > MOST_DIFFERENT:
            return f"{different:.0%} differs"
    return median_milliseconds(runner.call)[0]


def main() -> None:
    folder, name, *options = sys.argv[1:]
    cases = pickle.loads(Path(folder, "cases.pickle").read_bytes())
    try:
        module = importlib.import_module(f"benchmarks.libraries.{name}")
    except ImportError:
        print(json.dumps({"version": "missing", "times": ["missing"] * len(cases)}))
        return
    times = [measure(module, options, case, Path(folder, case.name)) for case in cases]
    print(json.dumps({"version": module.VERSION, "times": times}))


if __name__ == "__main__":
    main()
