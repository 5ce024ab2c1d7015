"""The benchmark programs still start. How long they take is not checked."""

import json

import pytest

from support import ROOT, needs_cpu_kernels, run_python

pytestmark = [needs_cpu_kernels, pytest.mark.process, pytest.mark.long]


@pytest.mark.extras
def test_every_benchmark_program_imports():
    names = [f"benchmarks.{path.stem}" for path in (ROOT / "benchmarks").glob("[a-z]*.py")]
    assert "benchmarks.scaling" in names
    run_python("-c", f"import {', '.join(names)}")


def test_a_case_is_timed_in_both_layouts_and_beside_its_floor(tmp_path):
    options = ["--cases", "pool seed forward", "--peers", "floor", "--quick"]
    run_python("-m", "benchmarks", *options, "--json", tmp_path / "run.json")
    [row] = json.loads((tmp_path / "run.json").read_text())["rows"]
    assert list(row["milliseconds"]) == ["NHWC", "NCHW", "floor"]
    assert min(row["milliseconds"].values()) > 0
