"""The inner `jit` of public functions, and the registration of their result types."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar, cast

import jax
import numpy as np
from jax import export

from jax_roipool._core import sharding

P = ParamSpec("P")
T = TypeVar("T")


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """JAX's strict modes are for the caller's arithmetic. Ours has had its arguments checked."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def staged(function: Callable[P, T]) -> Callable[P, T]:
    """An eager call then compiles once for a shape. Keyword-only arguments are static."""

    @functools.wraps(function)
    def inner(*arrays: Any, **settings: Any) -> T:
        with standard_promotion():
            return function(*jax.tree.map(sharding.without_reductions, arrays), **settings)

    static = inspect.getfullargspec(function).kwonlyargs
    jitted = jax.jit(inner, static_argnames=static, inline=True)

    def call(*arrays: Any, **settings: Any) -> Any:
        if any(isinstance(x, np.ndarray) and x.ndim > 0 for x in jax.tree.leaves(arrays)):
            return jitted(*arrays, **settings)
        # The caller passed a threshold as a setting, and did not ask for its transfer.
        with jax.transfer_guard_host_to_device("allow"):
            return jitted(*arrays, **settings)

    return cast(Callable[P, T], call)


def result_type(named_tuple: type[T]) -> type[T]:
    """Saved functions hold this name: it never changes."""
    name = f"jax_roipool.{named_tuple.__name__}"
    export.register_namedtuple_serialization(named_tuple, serialized_name=name)
    return named_tuple
