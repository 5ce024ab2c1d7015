"""Functions that releases saved with `jax.export` still give their answers."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from jax_roipool import sample_boxes
from jax_roipool._core import native
from jax_roipool._self_check import cases as self_check
from support import ON_HOST, ROOT, our_calls, recorded

pytestmark = pytest.mark.kernels

CASES = {
    f"{path.stem}-{name}": case
    for path in sorted((ROOT / "tests/support/saved").glob("*.npz"))
    for name, case in recorded(path).items()
}
SAVED_BY_0_2 = ("v1-", "v2-", "detections-", "rotated_and_more-", "traced_threshold-")
# These serve only what 0.2 did not have, or refused.
CALLS_OF_NEW_USES = [
    "one_to_one",
    "points",
    "points_adjoint",
    "points_fixed_adjoint",
    "points_slope_adjoint",
    "points_tangent",
    "rotated_align_bytes",
    "task_aligned",
]


def load(case, platform):
    return jax.export.deserialize(bytearray(case[platform]))


def numbered(case, prefix):
    return [case[f"{prefix}{i}"] for i in range(sum(key.startswith(prefix) for key in case))]


@pytest.mark.tiny
@pytest.mark.parametrize("name", CASES)
@pytest.mark.every_jax
def test_a_saved_function_gives_its_answers(name):
    case = CASES[name]
    if ON_HOST:
        function = dataclasses.replace(load(case, "cuda"), platforms=("cpu",))
    else:
        function = load(case, "cuda" if jax.default_backend() == "gpu" else "cpu")
    results = function.call(*numbered(case, "input_"))
    for actual, answer in zip(results, numbered(case, "answer_"), strict=True):
        assert actual.dtype == answer.dtype
        if answer.dtype.kind == "f":
            # Devices add in different orders, and may then round to neighbouring values.
            scale = np.abs(answer[np.isfinite(answer)]).max()
            np.testing.assert_allclose(actual, answer, np.finfo(answer.dtype).eps, 2e-6 * scale)
        else:
            np.testing.assert_array_equal(actual, answer)


@pytest.mark.parametrize("platform", native.backends)
def test_every_call_is_in_a_saved_function(platform):
    saved_for = "cuda" if ON_HOST else platform
    modules = "".join(load(case, saved_for).mlir_module() for case in CASES.values())
    assert set(our_calls(modules)) == native.backends[platform].targets


@pytest.mark.lowering
@pytest.mark.skipif(bool(ON_HOST), reason="is about each platform's own calls")
@pytest.mark.parametrize("platform", native.backends)
def test_an_export_holds_only_the_calls_that_the_second_release_had(platform):
    released = [case for name, case in CASES.items() if name.startswith(SAVED_BY_0_2)]
    allowed = set(our_calls("".join(load(case, platform).mlir_module() for case in released)))
    allowed.update(f"jax_roipool_{name}_v1" for name in CALLS_OF_NEW_USES)
    checks = [jax.export.DisabledSafetyCheck.custom_call(name) for name in allowed]
    for name, function, arguments in self_check.cases(platform):
        if name == "rotated multiclass_nms":  # a new use, which ranks with the newest call
            continue
        function = jax.jit(functools.partial(function, implementation=None))
        jax.export.export(function, platforms=[platform], disabled_checks=checks)(*arguments)
    draw = jax.jit(functools.partial(sample_boxes, size=2, positive_fraction=0.5))
    jax.export.export(draw, platforms=[platform])(jax.random.key(0), *np.ones((2, 9), bool))
