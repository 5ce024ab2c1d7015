import gc
import importlib
import os
from unittest import mock

import jax
import numpy as np
import pytest

# Before any backend starts.
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# With this one, XLA reads its flags again for each program.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_flags_reset=true"
# JAX keeps very many objects, which Python would otherwise keep searching for cycles.
gc.set_threshold(100_000)
pytest.register_assert_rewrite("support")
# It needs JAX's CUDA plugin, and runs only when it is named.
collect_ignore = ["h100"]


def pytest_addoption(parser):
    parser.addoption("--implementation", choices=["native", "xla"], help="test only this one")
    parser.addoption("--shard", default="0/1", help="I/N: run every Nth test, from the Ith")
    parser.addoption(
        "--optimise",
        action="store_true",
        help="have XLA optimise its machine code in every test, and not only where rounding counts",
    )
    parser.addoption(
        "--cuda-on-host",
        action="store_true",
        help="run the CUDA kernels' code on the CPU, in place of the CPU kernels; "
        "needs a build with -Ccmake.define.JAX_ROIPOOL_CUDA_ON_HOST=ON",
    )
    parser.addoption(
        "--every-kernel",
        action="store_true",
        help="with --cuda-on-host: fail if some CUDA kernel is never launched",
    )
    parser.addoption(
        "--driver",
        help="a command that runs tests/support/driver, to which the CPU's calls then go",
    )


def pytest_configure(config):
    if config.getoption("--cuda-on-host"):
        _use_cuda_code_on_the_cpu()
    if config.getoption("--every-kernel"):
        config.pluginmanager.import_plugin("support.kernel_coverage")
    if command := config.getoption("--driver"):
        from support.driver.client import Driver

        driver = Driver(command)
        driver.take_over()
        config.add_cleanup(driver.close)


def _use_cuda_code_on_the_cpu():
    # XLA keeps one handler for each name, so the CPU's must not be registered first.
    with mock.patch.object(jax.ffi, "register_ffi_target"):
        from jax_roipool._core import native
    module = importlib.import_module("jax_roipool._cuda_on_host")
    native.register(module, "cuda", "cpu")


def pytest_report_header():
    from jax_roipool import _cpu

    return f"jax {jax.__version__} on {jax.default_backend()}; SIMD: {_cpu.instruction_sets()}"


@pytest.hookimpl(tryfirst=True)  # before the cases are chosen by their markers
def pytest_collection_modifyitems(config, items):
    from support.default_cases import mark_the_others

    mark_the_others(config, items)
    index, count = map(int, config.getoption("--shard").split("/"))
    # Optimised tests go together, as JAX's caches are cleared whenever they follow another test.
    items[:] = sorted(items[index::count], key=lambda item: not _needs_the_optimiser(item))


def _needs_the_optimiser(item):
    return bool(item.get_closest_marker("rounding") or item.get_closest_marker("process"))


def pytest_generate_tests(metafunc):
    if "implementation" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--implementation")
        metafunc.parametrize("implementation", [chosen] if chosen else ["native", "xla"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def _parameters(item):
    return getattr(getattr(item, "callspec", None), "params", {})


@pytest.fixture(autouse=True)
def _optimiser(request, monkeypatch):
    """Optimising the machine code takes most of a test's time, and changes only roundings."""
    option = request.config.getoption
    has_stand_in = option("--driver") or option("--cuda-on-host")
    is_wanted = option("--optimise") or _needs_the_optimiser(request.node)
    is_off = bool(has_stand_in or not is_wanted)
    if not is_off and jax.config.read("jax_disable_most_optimizations"):
        # The option is not in jit's cache key, so earlier tests' programs would be used again.
        jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", is_off)
    if jax.__version_info__ < (0, 11):  # It still has a simpler code generator, thrice as quick.
        emitters, parts = ("false", 1) if is_off else ("true", 32)  # The second are XLA's defaults.
        flags = f" --xla_cpu_use_fusion_emitters={emitters}"
        flags += f" --xla_cpu_parallel_codegen_split_count={parts}"
        monkeypatch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"] + flags)


@pytest.fixture(autouse=True)
def _x64_for_float64_cases(request):
    with jax.enable_x64(_parameters(request.node).get("dtype") is np.float64):
        yield
