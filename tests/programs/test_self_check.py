"""`python -m jax_roipool`."""

import re

import jax
import pytest

from jax_roipool import _self_check as report
from jax_roipool import build_info
from jax_roipool._catalogue.entry import Array, Entry
from support import run_python


@pytest.mark.long
@pytest.mark.process
def test_it_passes_here():
    lines = run_python("-m", "jax_roipool").splitlines()
    assert build_info()["version"] in lines[0]
    assert lines[1] == f"jax {jax.__version__}"
    assert "No CUDA kernel ran" in lines[-2]
    count = len(report.entries_with_kernels("cpu"))
    assert lines[-1] == f"{count} of {count} agree"


def test_wrong_and_failing_kernels_are_named(monkeypatch, capsys):
    def off_by(error):
        return lambda x, implementation: x + error * (implementation == "native")

    def fails(x, implementation):
        raise RuntimeError("an illegal\naddress")

    def case(function, value):
        return Entry(function, {"x": Array("", lambda *_: value, type(value))})

    made_up = [
        case(off_by(1e-5), 1.0),
        case(off_by(1e-3), 1.0),
        case(lambda x, implementation: x * float("nan"), 1.0),
        case(off_by(1), 10**6),
        case(fails, 1),
    ]
    monkeypatch.setattr(report, "entries_with_kernels", lambda _: made_up)
    assert report.main() == 1
    output = capsys.readouterr().out
    outcomes = re.findall(r"  (agrees|DIFFERS|FAILED.*)", output)
    assert outcomes == ["agrees", *["DIFFERS"] * 3, "FAILED with RuntimeError: an illegal address"]
    assert output.endswith("\n1 of 5 agree\n")


def test_it_says_so_when_no_native_kernel_can_run(monkeypatch, capsys):
    monkeypatch.setattr(report, "_platform_of", lambda _: "tpu")
    assert report.main() == 1
    *_, reason, last = capsys.readouterr().out.splitlines()
    assert reason.startswith("No native kernel ran, as")
    assert re.fullmatch(r"0 of \d+ agree", last)
