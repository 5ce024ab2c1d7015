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


def test_the_summary_takes_the_median_of_each_runs_own_ratio(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import report, summary

    runs = [(1.0, 9.0), (2.0, 4.0), (4.0, 12.0)]
    times = [{"NHWC": ours, "NCHW": "-", "openvino": peer} for ours, peer in runs]
    row = summary.median_row(
        [report.summarise(summary.CASES["nms"], x, ["openvino"]) for x in times]
    )
    assert (row["milliseconds"]["NHWC"], summary.range_of([row])) == (2, "3.0")


def test_the_sweep_takes_a_pooler_through_every_step():
    table = run_python("-m", "benchmarks.sweep", "^ps_roi_pool")
    steps = "C = 100", "covers the map", "padding", "ten times", "gradient in features"
    assert [step for step in steps if step not in table] == []


def test_the_report_names_the_fastest_peer_and_what_was_missed(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import report
    from benchmarks.cases import CASES

    case = next(case for case in CASES if case.name == "pool vgg train")
    times = {"NHWC": 9.0, "NCHW": "-", "xla": 8.0, "a": 90.0, "b": 45.0, "c": "-", "fresh": 3.0}
    row = report.summarise(case, times, ["a", "b", "c"])
    assert report.format_row(row)[3:5] == ["b 45", "5.0"]
    missed, slower, over = report.remarks([row])
    assert missed.startswith("Under its target")
    assert slower.startswith("Slower than our own")
    assert over.startswith("Over its limit of 2: pool vgg train, NHWC takes 3 times")
