"""Thread counts, concurrent callers, and living beside other users of OpenMP."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import _cpu
from support import (
    CPU_PATHS,
    LAYOUTS,
    assert_rounded,
    assert_same_bits,
    cpu_setting,
    in_layout,
    indexed_boxes,
    megabytes_taken,
    needs_cpu_kernels,
    run_python,
    with_gradient,
)
from support.operators import SIZE, every_kernel

pytestmark = [needs_cpu_kernels, pytest.mark.threads]

CPUS = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
needs_linux = pytest.mark.skipif(
    sys.platform != "linux", reason="reads /proc, or uses GNU's OpenMP"
)

# Large enough for two threads.
POOL_ONES = """
import jax.numpy as jnp, jax_roipool
def pool():
    boxes = jnp.tile(jnp.array([0, 0, 60, 60]), (200, 1))
    return bool((jax_roipool.roi_pool(jnp.ones((64, 64, 256)), boxes, 7) == 1).all())
def helped():
    return any(pool() and jax_roipool._cpu.tasks_done_by_workers() for _ in range(50))
"""


def large_problem(rng, dtype=np.float32, magnitude=1.0):
    features = (rng.normal(size=(2, 40, 50, 70)) * magnitude).astype(dtype)
    cotangent = (rng.normal(size=(300, *SIZE, 70)) * magnitude).astype(dtype)
    return features, indexed_boxes(rng, 300, 2, 40, 50), cotangent


@pytest.mark.kernels
@every_kernel
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "magnitude"), [(np.float32, 1), (jnp.bfloat16, 1), (np.float32, 2e-38)]
)
@pytest.mark.default_cases(
    "float32-1-NHWC-pool", "bfloat16-1-NCHW-align", "float32-2e-38-NHWC-pool"
)
def test_same_bits_on_any_number_of_threads(operator, layout, rng, dtype, magnitude):
    problem = large_problem(rng, dtype, magnitude)
    both = jax.jit(with_gradient(in_layout(layout, operator.call)))
    results = []
    for path in [(1,), (2,), (5,), *CPU_PATHS]:
        with cpu_setting(None, *path):
            results.append(jax.block_until_ready(both(*problem)))
    for result in results[1:]:
        jax.tree.map(assert_same_bits, result, results[0])


@every_kernel
@pytest.mark.parametrize(("threads", "helped"), [(1, False), (3, True)])
@pytest.mark.default_cases("1-False-pool", "3-True-align")
def test_workers_take_part_in_both_passes(operator, rng, threads, helped):
    features, boxes, cotangent = large_problem(rng)
    _, pull_back = jax.block_until_ready(jax.vjp(lambda x: operator.call(x, boxes), features))

    def is_helped(call):
        before = _cpu.tasks_done_by_workers()
        with cpu_setting(threads=threads):
            jax.block_until_ready(call())
        return _cpu.tasks_done_by_workers() > before

    # On a busy machine, a call may be over before a worker wakes.
    for call in (lambda: operator.call(features, boxes), lambda: pull_back(cotangent)):
        assert any(is_helped(call) for _ in range(100)) == helped


@pytest.mark.kernels
@every_kernel
def test_calls_from_several_python_threads(operator, rng):
    problems = [large_problem(rng) for _ in range(4)]
    both = jax.jit(with_gradient(operator.call))
    expected = [jax.block_until_ready(both(*problem)) for problem in problems]
    assert_rounded(expected[0][0], operator.oracle(*problems[0])[0])
    with ThreadPoolExecutor(4) as executor:
        results = executor.map(lambda p: jax.block_until_ready(both(*p)), problems * 5)
        jax.tree.map(assert_same_bits, list(results), expected * 5)


@pytest.mark.long
@pytest.mark.process
@pytest.mark.parametrize(("setting", "threads"), [("1", 1), ("2,1", 2)])
def test_omp_num_threads_sets_the_thread_count(setting, threads):
    script = POOL_ONES + "print(pool(), jax_roipool.build_info()['threads'], helped())"
    output = run_python("-c", script, OMP_NUM_THREADS=setting)
    assert output.split() == ["True", str(threads), str(threads > 1)]


@pytest.mark.long
@pytest.mark.process
@needs_linux
def test_another_librarys_openmp_settings_have_no_effect():
    # This is what `torch.set_num_threads(1)` does.
    script = (
        "import ctypes; ctypes.CDLL('libgomp.so.1').omp_set_num_threads(1)"
        + POOL_ONES
        + "print(pool(), jax_roipool.build_info()['threads'], helped())"
    )
    assert run_python("-c", script, OMP_NUM_THREADS="2").split() == ["True", "2", "True"]


@pytest.mark.long
@pytest.mark.process
def test_no_more_threads_than_twice_the_cpus():
    script = "import jax_roipool; print(jax_roipool.build_info()['threads'])"
    assert int(run_python("-c", script, OMP_NUM_THREADS="999")) == 2 * CPUS


@pytest.mark.long
@pytest.mark.process
@pytest.mark.skipif(CPUS < 2, reason="needs two CPUs")
@needs_linux
def test_omp_proc_bind_pins_the_workers_and_no_other_thread():
    script = (
        "import os; cpus = os.sched_getaffinity(0)"
        + POOL_ONES
        + "assert helped() and os.sched_getaffinity(0) == cpus\n"
        + "masks = [os.sched_getaffinity(int(i)) for i in os.listdir('/proc/self/task')]\n"
        + "print(*(min(mask) for mask in masks if mask != cpus))"
    )
    pinned = run_python("-c", script, OMP_PROC_BIND="true", OMP_NUM_THREADS="3").split()
    assert len(pinned) == len(set(pinned)) == 2


@pytest.mark.long
@pytest.mark.process
@needs_linux
def test_threads_that_cannot_start_are_an_error_that_can_be_caught():
    script = f"""{POOL_ONES}
import re, resource
assert pool()
used = 1024 * int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_AS, (used + 100 * 2**20, resource.RLIM_INFINITY))
jax_roipool._cpu.override(64, 0, 0)
try:
    pool()
except Exception as error:
    print(error)
jax_roipool._cpu.override(0, 0, 0)
assert pool()
"""
    # With many CPUs, glibc may give a new thread a heap of its own, which takes 64 of the 100 MB.
    output = run_python("-c", script, MALLOC_ARENA_MAX="1")
    assert re.match("RESOURCE_EXHAUSTED.*OMP_NUM_THREADS", output)


@pytest.mark.long
@pytest.mark.process
@pytest.mark.parametrize(
    ("name", "size", "outcome"),
    [
        ("OMP_STACKSIZE", "1000000 g", "RESOURCE_EXHAUSTED"),
        ("GOMP_STACKSIZE", str(2**40), "RESOURCE_EXHAUSTED"),
        ("OMP_STACKSIZE", "4194304B", "True"),
    ],
)
@needs_linux
def test_threads_are_tried_with_openmps_stack_size(name, size, outcome):
    script = f"""{POOL_ONES}
jax_roipool._cpu.override(4, 0, 0)
try:
    print(pool())
except Exception as error:
    print(error)
"""
    assert run_python("-c", script, **{name: size}).startswith(outcome)


@pytest.mark.long
@pytest.mark.process
@needs_linux
def test_many_threads_keep_little_scratch():
    setup = (
        "features = jax.block_until_ready(jax.numpy.ones((64, 16, 400, 400)))\n"
        "boxes = np.tile([0, 0, 399, 399], (64, 40, 1)); ops._cpu.override(64, 0, 0)"
    )
    call = "for _ in range(3): ops.roi_align(features, boxes, 1, layout='NCHW').block_until_ready()"
    assert megabytes_taken(setup, call, "VmRSS") < 350  # a tile for each thread is 640


@pytest.mark.long
@pytest.mark.process
@pytest.mark.parametrize(("setting", "expected"), [("", "1 False"), ("2", "2 True")])
def test_no_more_threads_than_xla_has_unless_asked(setting, expected):
    script = POOL_ONES + "assert pool(); print(jax_roipool.build_info()['threads'], helped())"
    assert run_python("-c", script, PJRT_NPROC="1", OMP_NUM_THREADS=setting).strip() == expected


@needs_linux
@pytest.mark.process
def test_the_import_works_where_setting_the_affinity_is_forbidden():
    run_python("-c", "import os; os.sched_setaffinity = None; import jax_roipool")
