"""What is lowered for CUDA, and what happens where its kernels cannot run. No GPU is needed."""

import itertools
import types
import warnings

import jax
import jax.numpy as jnp
import pytest

from jax_roipool import build_info, nms
from jax_roipool._core import lowering, native
from support import CUDA_VERSIONS, LAYOUTS, in_layout, lower_for, our_calls, with_gradient
from support.operators import every_kernel, small_problem

needs_cuda_build = pytest.mark.skipif(not build_info()["cuda_built"], reason="needs nvcc")

_IMAGES = itertools.count(11)


@pytest.fixture(autouse=True)
def _fresh_lowerings():
    def forget():
        lowering._warn_once.cache_clear()
        native._probe_cards.cache_clear()

    forget()
    yield
    forget()


def check_fallback(operator, message):
    # Lowerings are cached by their shapes, so each check takes new ones.
    few, more = next(_IMAGES), next(_IMAGES)

    def lower(implementation, images=few):
        both = with_gradient(operator.using(implementation))
        return lower_for("cuda", both, *small_problem(images))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lower("xla")
        assert not caught
        assert our_calls(lower(None)) == our_calls(lower(None, images=more)) == []
        assert our_calls(lower_for("cuda", lambda: nms([[0, 0, 1, 1]] * few, [1] * few, 0.5))) == []
    [warning] = caught
    with pytest.warns(RuntimeWarning, match=message):
        warnings.warn(warning.message, stacklevel=1)
    with pytest.raises(ValueError, match=message):
        lower("native")


@needs_cuda_build
@every_kernel
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases("NHWC-pool", "NCHW-align")
def test_both_layouts_go_to_the_channels_last_calls(operator, layout):
    features, boxes, cotangent = small_problem(2)
    halves = features.astype(jnp.bfloat16), boxes, cotangent.astype(jnp.bfloat16)
    lowered = lower_for("cuda", with_gradient(in_layout(layout, operator.call)), *halves)
    assert our_calls(lowered) == [
        f"jax_roipool_{name}_v{CUDA_VERSIONS.get(name, 1)}" for name in operator.calls
    ]
    calls = [line for line in lowered.as_text().splitlines() if "@jax_roipool" in line]
    assert all("x6x7x2xbf16" in line and "x6x7x2xf32" not in line for line in calls)


@every_kernel
def test_a_cpu_only_build_warns_once(operator, monkeypatch):
    monkeypatch.delitem(native.backends, "cuda", raising=False)
    monkeypatch.setattr(native._cpu, "CUDA_BUILT", False)
    monkeypatch.setattr(native, "_cuda_obstacle", native._load_cuda())
    check_fallback(operator, r"no CUDA kernels.*JAX_ROIPOOL_CUDA=ON pip install.*--no-deps")


def pretend_to_have(monkeypatch, ordinal):
    card = types.SimpleNamespace(local_hardware_id=ordinal, device_kind="Tesla V100")
    monkeypatch.setattr(jax, "local_devices", lambda backend: [card])


@needs_cuda_build
@every_kernel
@pytest.mark.parametrize(
    ("error", "cure"),
    [
        ("cudaErrorNoKernelImageForDevice", "not built for this card.*JAX_ROIPOOL_CUDA=ON"),
        ("cudaErrorInvalidDeviceFunction", "not built for this card.*--no-binary jax-roipool"),
        ("cudaErrorInsufficientDriver", "driver is older"),
    ],
)
def test_a_card_that_cannot_run_the_kernels_warns_once(operator, monkeypatch, error, cure):
    probed = []
    pretend_to_have(monkeypatch, 3)
    monkeypatch.setattr(
        native.backends["cuda"].module, "probe", lambda i: probed.append(i) or error
    )
    check_fallback(operator, f"Tesla V100.*{error}.*{cure}")
    assert probed == [3]


@needs_cuda_build
def test_the_probe_names_cudas_error(monkeypatch):
    pretend_to_have(monkeypatch, 10**6)
    assert "(cudaError" in native.obstacle("cuda")


@needs_cuda_build
def test_every_cuda_call_has_a_stage_that_loads_its_kernels(monkeypatch):
    registered = {}
    monkeypatch.setattr(
        jax.ffi, "register_ffi_target", lambda x, stages, **_: registered.update({x: stages})
    )
    native.register(native.backends["cuda"].module, "cuda", "CUDA")
    assert registered.keys() == native.backends["cuda"].targets
    assert all(stages.keys() == {"initialize", "execute"} for stages in registered.values())
