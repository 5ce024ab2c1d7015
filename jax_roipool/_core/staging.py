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
from jax_roipool._core.arguments import with_plain_booleans

P = ParamSpec("P")
T = TypeVar("T")


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """JAX's strict modes are for the caller's arithmetic. Ours runs on checked arguments."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def staged(function: Callable[P, T]) -> Callable[P, T]:
    """Wraps `function` in `jit`, so that an eager call compiles once for a shape.

    Keyword-only arguments are static. The bytes of boolean arrays are made 0 or 1, except in a
    first argument named `maps`, which is too large to copy.
    """
    signature = inspect.getfullargspec(function)
    as_given = int(signature.args[:1] == ["maps"])

    @functools.wraps(function)
    def inner(*arrays: Any, **settings: Any) -> T:
        with standard_promotion():
            arrays = jax.tree.map(sharding.without_reductions, arrays)
            cleaned = jax.tree.map(with_plain_booleans, arrays[as_given:])
            return function(*arrays[:as_given], *cleaned, **settings)

    jitted = jax.jit(inner, static_argnames=signature.kwonlyargs, inline=True)

    def call(*arrays: Any, **settings: Any) -> Any:
        if any(isinstance(x, np.ndarray) and x.ndim > 0 for x in jax.tree.leaves(arrays)):
            return jitted(*arrays, **settings)
        # Any NumPy arrays here are scalars, such as thresholds. The caller passed those as
        # settings, so their transfer must not trip the caller's guard.
        with jax.transfer_guard_host_to_device("allow"):
            return jitted(*arrays, **settings)

    return cast(Callable[P, T], call)


def result_type(named_tuple: type[T]) -> type[T]:
    """Registers a named tuple with `jax.export`. Saved functions hold its name, so never rename."""
    name = f"jax_roipool.{named_tuple.__name__}"
    export.register_namedtuple_serialization(named_tuple, serialized_name=name)
    return named_tuple
