"""The matrix products of a convolution alone, in XLA: the floor of `deformable_conv`."""

import jax
import jax.numpy as jnp

from benchmarks.libraries.in_jax import with_gradients
from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case

VERSION = f"(jax {jax.__version__})"


def convolution(case: Case, inputs: Arrays) -> Runner:
    channels = case.workload.channels
    matrices = {
        "columns": jnp.tile(inputs["features"].reshape(-1, channels), 9),
        "kernel": inputs["kernel"].reshape(-1, case.workload.outputs),
        "cotangent": inputs["cotangent"].reshape(-1, case.workload.outputs),
    }
    return with_gradients(lambda _, a, b: a @ b, case, matrices)._replace(arrays=lambda _: [])
