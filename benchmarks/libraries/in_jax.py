"""How a function of JAX's is compiled and timed, for our operators and for those by hand."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case


def jitted(function: Callable[..., Any], *arguments: Any, layout: str | None = None) -> Runner:
    compiled = jax.jit(function).lower(*jax.block_until_ready(arguments)).compile()

    def arrays(results: Any) -> list[np.ndarray]:
        leaves = map(np.asarray, jax.tree.leaves(results))
        return [np.moveaxis(leaf, -1, -3) if layout == "NHWC" else leaf for leaf in leaves]

    def call(count: int = 1) -> Any:
        for _ in range(count - 1):
            compiled(*arguments)
        return jax.block_until_ready(compiled(*arguments))

    return Runner(call, arrays)


def with_gradients(
    operator: Callable[..., Any], case: Case, inputs: Arrays, dtype: Any = np.float32
) -> Runner:
    """From `operator(workload, *inputs)`. The last input is the cotangent, for training."""
    forward = functools.partial(operator, case.workload)

    def train(cotangent: jax.Array, *arrays: jax.Array) -> Any:
        result, pull_back = jax.vjp(forward, *arrays)
        return pull_back(cotangent), result

    first, *others, cotangent = map(jnp.array, inputs.values())
    if case.train:
        return jitted(train, cotangent.astype(dtype), first.astype(dtype), *others)
    return jitted(forward, first.astype(dtype), *others)
