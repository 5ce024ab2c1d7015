"""Functions that releases saved with `jax.export` still give their answers."""

import dataclasses
import re
from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import Selection
from jax_roipool._core import native
from support import EVALUATOR_CALLS, ON_HOST, ROOT, needs_cpu_kernels, our_calls, recorded

pytestmark = pytest.mark.kernels

CASES = {
    f"{path.stem}-{name}": case
    for path in sorted((ROOT / "tests/saved").glob("*.npz"))
    for name, case in recorded(path).items()
}


def load(case, platform):
    return jax.export.deserialize(bytearray(case[platform]))


def numbered(case, prefix):
    arrays = [case[f"{prefix}{i}"] for i in range(sum(key.startswith(prefix) for key in case))]
    return [
        x.view(jnp.bfloat16) if x.dtype.kind == "V" else x for x in arrays
    ]  # as NumPy stores it


def error_of_sums(function):
    """As a share of the largest answer. On a GPU, a product of the default precision is TF32."""
    default_product = r"dot_general(?!.*HIGHEST).*\(tensor<\w*f32>"
    is_tf32 = jax.default_backend() == "gpu" and re.search(default_product, function.mlir_module())
    return 2**-10 if is_tf32 else 2e-6


@pytest.mark.tiny
@pytest.mark.parametrize("name", CASES)
@pytest.mark.every_jax
def test_a_saved_function_gives_its_answers(name):
    case = CASES[name]
    if ON_HOST:
        function = dataclasses.replace(load(case, "cuda"), platforms=("cpu",))
    else:
        function = load(case, "cuda" if jax.default_backend() == "gpu" else "cpu")
    with jax.enable_x64("float64" in name):
        results = jax.device_get(function.call(*numbered(case, "input_")))
    sum_error = error_of_sums(function)
    for actual, answer in zip(results, numbered(case, "answer_"), strict=True):
        assert actual.dtype == answer.dtype
        if jnp.issubdtype(answer.dtype, jnp.floating):
            # Devices add in different orders, and may then round to neighbouring values.
            rounding = float(jnp.finfo(answer.dtype).eps)
            actual, answer = np.float64(actual), np.float64(answer)
            scale = np.abs(answer[np.isfinite(answer)]).max(initial=0)
            np.testing.assert_allclose(actual, answer, rounding, sum_error * scale)
        else:
            np.testing.assert_array_equal(actual, answer)


@pytest.mark.parametrize("platform", native.backends)
def test_every_call_is_in_a_saved_function(platform):
    saved_for = "cuda" if ON_HOST else platform
    modules = "".join(load(case, saved_for).mlir_module() for case in CASES.values())
    saved, wanted = set(our_calls(modules)), native.backends[platform].targets - EVALUATOR_CALLS
    assert wanted <= saved, (
        f"No saved function has {sorted(wanted - saved)}. With the name of its entry in the "
        "catalogue, run: python tests/saved/record.py NEW_FILE ENTRY"
    )
    assert saved <= wanted, f"Saved functions need {sorted(saved - wanted)}: see cpp/saved."


@needs_cpu_kernels
def test_the_changelogs_stand_in_loads_a_result_type_saved_under_a_users_name():
    [step] = re.findall(r"`(export.register_namedtuple.*)`", (ROOT / "CHANGELOG.md").read_text())
    names = {"export": jax.export, "namedtuple": namedtuple, "Selection": Selection}
    exec(step.replace("your.name", "my_model.Selection"), names)
    loaded = jax.export.deserialize(bytearray((ROOT / "tests/saved/own_name.bin").read_bytes()))
    boxes = np.float32([[0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 9, 9]])
    kept = loaded.call(boxes, np.float32([2, 3, 1]))
    assert (kept.indices.tolist(), kept.valid.tolist()) == ([1, 2, -1], [True, True, False])
