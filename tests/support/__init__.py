"""Inputs, comparisons and kernel settings that several test files use."""

import contextlib
import functools
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import _cpu, export_checks

ROOT = Path(__file__).parents[2]
DTYPES = [np.float32, np.float64, jnp.bfloat16, np.float16]
LAYOUTS = ["NHWC", "NCHW"]
DECIDE, IN_PLACE, PACKED, SCALAR = range(4)
# A sample's position is rounded to float32, and "xla" and the peers round it their own way.
POSITION_ERROR = 1e-5


# The host check: the CUDA kernels stand in for the CPU's.
ON_HOST = sys.modules.get("jax_roipool._cuda_on_host")


def runs_cpu_kernels():
    return jax.default_backend() == "cpu" and not ON_HOST


needs_cpu_kernels = pytest.mark.skipif(not runs_cpu_kernels(), reason="is about the CPU kernels")


@contextlib.contextmanager
def cpu_setting(instruction_set=None, threads=0, access=DECIDE, tile_bytes=0):
    """Results must be waited for inside the block."""
    best = _cpu.instruction_sets()[-1]
    _cpu.use_instruction_set(instruction_set or best)
    _cpu.override(threads, access, tile_bytes)
    try:
        yield
    finally:
        _cpu.use_instruction_set(best)
        _cpu.override(0, DECIDE, 0)


# Threads, access and tile size: small tiles make small inputs take the paths of large ones.
CPU_PATHS = [(0, DECIDE, 0), (1, IN_PLACE, 0), (3, PACKED, 0), (2, PACKED, 4096), (5, SCALAR, 256)]


@contextlib.contextmanager
def schedule(seed):
    """The host check's order of blocks and threads."""
    ON_HOST.set_schedule(seed)
    try:
        yield
    finally:
        ON_HOST.set_schedule(1)


def on_every_path(implementation, function, *arguments):
    """Yields the results as NumPy arrays, once for each instruction set and path of the kernels."""
    compiled = jax.jit(function)
    settings = [contextlib.nullcontext()]
    if implementation == "native" and ON_HOST:
        settings = map(schedule, (1, 2))
    elif implementation == "native" and runs_cpu_kernels():
        paths = itertools.product(_cpu.instruction_sets(), CPU_PATHS)
        settings = (cpu_setting(name, *path) for name, path in paths)
    elif implementation == "native":  # a GPU schedules each run its own way
        settings *= 3
    for setting in settings:
        with setting:
            results = jax.tree.map(np.asarray, compiled(*arguments))
        yield results


def in_layout(layout, operator):
    """Runs an operator in a layout, on channels-last features and with channels-last results."""
    if layout == "NHWC":
        return operator

    def transposed(features, *arguments, **options):
        features = jax.tree.map(lambda x: jnp.moveaxis(x, -1, -3), features)
        results = operator(features, *arguments, layout=layout, **options)
        return jax.tree.map(lambda x: jnp.moveaxis(x, -3, -1), results)

    return transposed


def assert_same_bits_on_every_path(function, *arguments):
    """Within the best instruction set; in any order of blocks; or in several runs on a GPU."""
    results = list(on_every_path("native", function, *arguments))[-len(CPU_PATHS) :]
    assert len(results) >= 2
    for other in results[1:]:
        jax.tree.map(assert_same_bits, other, results[0])


def with_gradient(operator):
    """(features, boxes, cotangent) -> the result and the features' gradient."""

    def both(features, boxes, cotangent):
        result, pull_back = jax.vjp(lambda f: operator(f, boxes), features)
        return result, pull_back(cotangent)[0]

    return both


def with_all_gradients(function):
    """(*arrays, cotangent) -> the result, and then the gradient of each array."""

    def everything(*arrays):
        result, pull_back = jax.vjp(function, *arrays[:-1])
        return result, *pull_back(arrays[-1])

    return everything


def random_boxes(rng, shape, height, width):
    """Boxes that are mostly on the map; some cross its edges and some are inverted."""
    size = np.array([width, height])
    low = rng.uniform(-0.2, 0.9, (*shape, 2)) * size
    sides = rng.uniform(-0.1, 1, (*shape, 2)) * size
    return np.concatenate([low, low + sides], -1).astype(np.float32)


def indexed_boxes(rng, count, images, height, width):
    image = rng.integers(images, size=(count, 1)).astype(np.float32)
    return np.concatenate([image, random_boxes(rng, (count,), height, width)], -1)


def crowd(rng, shape, dtype=np.float32):
    """Boxes that overlap much, on a coarse grid; a few are inverted, NaN or infinite."""
    low = rng.integers(-40, 40, (*shape, 2)) / 3
    boxes = np.concatenate([low, low + rng.integers(-1, 25, low.shape) / 3], -1)
    return with_odd_values(rng, boxes.astype(dtype))


def with_odd_values(rng, array):
    odd = rng.random(array.shape) < 0.01
    array[odd] = rng.choice([np.nan, -np.nan, np.inf, -np.inf], odd.sum())
    return array


def assert_same_bits(actual, expected):
    """Tells the two zeros apart, but not two NaNs."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


def assert_rounded(actual, exact, sum_error=2e-6):
    """`actual` is a float32 (or float64) sum, rounded once to its own type."""
    actual, exact = np.asarray(actual), np.asarray(exact, np.float64)
    assert actual.shape == exact.shape
    if actual.dtype == np.float64:
        sum_error *= 1e-8
    largest = np.abs(exact[np.isfinite(exact)]).max(initial=1)
    rounding = float(jnp.finfo(actual.dtype).eps) / 2
    np.testing.assert_allclose(actual.astype(np.float64), exact, rounding, sum_error * largest)


def assert_all_rounded(actual, exact):
    jax.tree.map(assert_rounded, tuple(actual), tuple(exact))


def golden(name):
    return recorded(Path(__file__).with_name("peers") / f"{name}.npz")


def recorded(path):
    """The cases that a `record.py` wrote, as {case: {key: array}}."""
    cases = {}
    with np.load(path) as arrays:
        for key, array in arrays.items():
            case, field = key.split("/")
            cases.setdefault(case, {})[field] = array
    return cases


def our_calls(lowered):
    text = lowered if isinstance(lowered, str) else lowered.as_text()
    return re.findall(r"custom_call @(jax_roipool_\w+_v\d+)", text)


CUDA_VERSIONS = {"scatter": 3, "align_adjoint": 3, "align_slope_adjoint": 2}
CUDA_VERSIONS |= {f"{name}_adjoint": 2 for name in ("rotated_align", "ps_align", "ps_pool")}


# The evaluator cannot be traced, so no entry of the catalogue and no saved function has its calls.
EVALUATOR_CALLS = {"jax_roipool_judge_boxes_v1", "jax_roipool_judge_overlaps_v1"}


def call_names(*names):
    """The latest calls of these names on the device that the tests run on."""
    versions = {} if runs_cpu_kernels() else CUDA_VERSIONS
    return [f"jax_roipool_{name}_v{versions.get(name, 1)}" for name in names]


def collectives(lowered):
    """The result shapes of the compiled program's collective operations."""
    names = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    return re.findall(rf"= (.+?) (?:{names})(?:-start)?\(", lowered.compile().as_text())


@contextlib.contextmanager
def host_mesh(axis_type, **sizes):
    sizes = sizes or {"data": 4}
    devices = np.reshape(jax.devices("cpu"), tuple(sizes.values()))
    with jax.set_mesh(jax.sharding.Mesh(devices, tuple(sizes), (axis_type,) * len(sizes))):
        yield


def lower_for(platform, function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))


def round_trip(function, *shapes, platforms=None):
    """Exports a function of float32 arrays, and returns what its bytes restore to."""
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    export = jax.export.export(
        jax.jit(function), platforms=platforms, disabled_checks=export_checks()
    )
    return jax.export.deserialize(export(*arguments).serialize()).call


def run_python(*arguments, folders=(), **environment):
    """Modules are looked for in `folders` first, and then wherever this process finds them."""
    path = os.pathsep.join(map(str, filter(None, [*folders, os.environ.get("PYTHONPATH")])))
    environment = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": path, **environment}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def megabytes_taken(setup, statement, field="VmHWM", **environment):
    """How far a statement raises the peak of resident memory, in a process of its own."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    script = f"""
import re, pathlib, numpy as np, jax, jax_roipool as ops
read = lambda key: int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
{setup}
jax.block_until_ready(jax.live_arrays())  # on a busy machine, a copy may still be under way
pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak
before = read("VmRSS")
{statement}
print((read("{field}") - before) / 1024)
"""
    return float(run_python("-c", script, **environment))


@functools.cache
def python_in(page):
    """Runs the examples of a page of the manual once, and returns the names that they define."""
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), names)
    return names


def assert_only_loop_conditions(shapes, implementation):
    """Of collectives: the plain-XLA loops agree on when to stop, and kernels exchange nothing."""
    scalars = r"[(), ]*((s32|pred)\[\][(), ]*)+" if implementation == "xla" else "(?!)"
    assert all(re.fullmatch(scalars, re.sub(r"/\*.*?\*/", "", shape)) for shape in shapes), shapes
