"""`pytest --cuda-on-host --every-kernel` fails if there is a CUDA kernel that no test launched."""

import importlib

import pytest

# Whether each kernel was launched, in this process or by a worker that has reported.
_launched = {}


def _merge(kernels):
    for name, was_launched in kernels.items():
        _launched[name] = _launched.get(name, False) or was_launched


def _missed():
    return [name for name, was_launched in _launched.items() if not was_launched]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    _merge(getattr(node, "workeroutput", {}).get("kernels", {}))


def pytest_sessionfinish(session):
    _merge(importlib.import_module("jax_roipool._cuda_on_host").kernels())
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["kernels"] = _launched
    elif _missed() or not _launched:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    for name in _missed():
        terminalreporter.line(f"never launched: {name.partition('kKernel = ')[2]}", red=True)
    terminalreporter.line(f"{len(_launched) - len(_missed())} of {len(_launched)} kernels launched")
