import os

import jax
import numpy as np
import pytest

# Before any backend starts.
jax.config.update("jax_num_cpu_devices", 4)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytest.register_assert_rewrite("support")


@pytest.fixture(params=["native", "xla"])
def implementation(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _x64_for_float64_cases(request):
    parameters = getattr(getattr(request.node, "callspec", None), "params", {})
    with jax.enable_x64(parameters.get("dtype") is np.float64):
        yield
