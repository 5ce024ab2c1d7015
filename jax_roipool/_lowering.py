"""Lowers a primitive to its custom call or to plain JAX operations, by platform."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_roipool import _native, _sharding
from jax_roipool._arguments import Implementation, geometry_type
from jax_roipool._operator import Operator

_REBUILD = "With nvcc on the PATH, reinstall: JAX_ROIPOOL_CUDA=ON pip install --force-reinstall ."


def register(operator: Operator, primitive: Primitive) -> None:
    for platform in ("cpu", "cuda", None):
        rule = functools.partial(_lower, operator, platform)
        mlir.register_lowering(primitive, rule, platform=platform)


def _lower(
    operator: Operator,
    platform: str | None,
    context: Any,
    *operands: Any,
    implementation: Implementation,
    **params: Any,
) -> Any:
    backend = _native.backends.get(platform or "")
    if implementation != "xla" and backend and operator.target in backend.targets:
        widen = operator.accumulates and backend.sums_in_result
        return _custom_call(operator, context, operands, params, widen)
    if operator.composite:
        params["implementation"] = implementation
    elif implementation == "native":
        reason = "jax_roipool has native kernels for CPU and CUDA devices only."
        if platform == "cuda":
            reason = f"{_native.cuda_problem}. {_REBUILD}"
        raise ValueError(
            f"implementation='native' is not available here; pass None or 'xla', as {reason}"
        )
    elif implementation is None and platform == "cuda":
        _warn_of_missing_cuda()
    return _inline(functools.partial(operator.plain, **params), context, operands)


@functools.cache
def _warn_of_missing_cuda() -> None:
    message = f"Using slower plain-XLA operators, as {_native.cuda_problem}. {_REBUILD}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _inline(function: Callable[..., Any], context: Any, operands: Sequence[Any]) -> Any:
    # Sharding types were settled by abstract evaluation. Without them, gathers and loop carries
    # need no annotations, and XLA's partitioner works out the inside.
    avals = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in context.avals_in]
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        return mlir.lower_fun(function)(context.replace(avals_in=avals), *operands)


def _attribute(value: Any) -> Any:
    """Python floats, ints and tuples of floats reach the kernel as 64-bit values."""
    if isinstance(value, bool):
        return value
    return np.int64(value) if isinstance(value, int) else np.asarray(value, np.float64)[()]


def _custom_call(
    operator: Operator, context: Any, operands: Sequence[Any], params: dict[str, Any], widen: bool
) -> Any:
    wanted = context.avals_out
    avals = [aval.update(dtype=geometry_type(aval.dtype)) for aval in wanted] if widen else wanted
    partitioning = _sharding.partitioner_attributes(
        context.avals_in, avals, operator.batch_rank(context.avals_in)
    )
    assert operator.target is not None
    results = jax.ffi.ffi_lowering(operator.target, extra_attributes=partitioning)(
        context.replace(avals_out=avals),
        *operands,
        **{name: _attribute(params[name]) for name in operator.attributes},
    )
    if not widen:
        return results

    def narrow(*sums: jax.Array) -> list[jax.Array]:
        return [total.astype(aval.dtype) for total, aval in zip(sums, wanted, strict=True)]

    return _inline(narrow, context.replace(avals_in=avals), results)
