"""`python -m jax_roipool`."""

import functools
import re

import jax
import pytest

from jax_roipool import build_info
from jax_roipool._core import native
from jax_roipool._self_check import cases, report
from support import lower_for, our_calls, run_python

# What only saved functions and exports reach.
OLDER_CALLS = {
    "cpu": "",
    "cuda": """pool_v1 scatter_v1 scatter_v2 align_v1 align_adjoint_v1 align_adjoint_v2 suppress_v1
        suppress_v2 rotated_suppress_v1 rotated_align_adjoint_v1 ps_align_adjoint_v1
        ps_pool_adjoint_v1 align_slope_adjoint_v1""",
}


@pytest.mark.process
def test_it_passes_here():
    lines = run_python("-m", "jax_roipool").splitlines()
    assert build_info()["version"] in lines[0]
    assert lines[1] == f"jax {jax.__version__}"
    assert "No CUDA kernel ran" in lines[-2]
    count = len(cases.cases("cpu"))
    assert lines[-1] == f"{count} of {count} agree"


@pytest.mark.parametrize("platform", native.backends)
def test_it_reaches_every_current_call(platform):
    reached = set()
    for _, function, arguments in cases.cases(platform):
        function = functools.partial(function, implementation="native")
        reached |= set(our_calls(lower_for(platform, function, *arguments)))
    kind, targets, _ = native.backends[platform]
    assert targets - reached == {f"jax_roipool_{name}" for name in OLDER_CALLS[kind].split()}


def test_wrong_and_failing_kernels_are_named(monkeypatch, capsys):
    def off_by(error):
        return lambda x, implementation: x + error * (implementation == "native")

    def fails(x, implementation):
        raise RuntimeError("an illegal\naddress")

    made_up = [
        cases.Case("close", off_by(1e-5), (1.0,)),
        cases.Case("floats", off_by(1e-3), (1.0,)),
        cases.Case("not_a_number", lambda x, implementation: x * float("nan"), (1.0,)),
        cases.Case("indices", off_by(1), (10**6,)),
        cases.Case("crash", fails, (1,)),
    ]
    monkeypatch.setattr(report, "cases", lambda _: made_up)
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
