"""Lowers a primitive to its custom call or to plain JAX operations, by platform."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_roipool._core import native
from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Call
from jax_roipool._core.operator import Operator
from jax_roipool._core.staging import standard_promotion


def register(operator: Operator, primitive: Primitive) -> None:
    for platform in ("cpu", "cuda", None):
        rule = functools.partial(_lower, operator, platform)
        mlir.register_lowering(primitive, rule, platform=platform)


def _lower(
    operator: Operator,
    platform: str | None,
    context: Any,
    *operands: Any,
    implementation: Implementation = "xla",
    **params: Any,
) -> Any:
    backend = native.backends.get(platform or "")
    kernel = operator.kernels.get(backend.kind) if backend else None
    if implementation != "xla" and (kernel or not operator.composite):
        obstacle = native.obstacle(platform)
        if kernel and not obstacle:
            rank = operator.batch_rank(context.avals_in)
            results = [(aval.shape[rank:], aval.dtype) for aval in context.avals_out]
            call = Call(context.avals_out[0].shape[:rank], results)
            return _inline(functools.partial(kernel, call, **params), context, operands)
        if implementation == "native":
            raise ValueError(
                f"implementation='native' is not available here; pass None or 'xla', as {obstacle}"
            )
        if platform == "cuda" and not operator.composite:
            _warn_once(f"Using slower plain-XLA operators, as {obstacle}")
    if operator.composite:
        params["implementation"] = implementation
    return _inline(functools.partial(operator.plain, **params), context, operands)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _inline(function: Callable[..., Any], context: Any, operands: Sequence[Any]) -> Any:
    # Sharding types were settled by abstract evaluation. Without them, gathers and loop carries
    # need no annotations, and XLA's partitioner works out the inside.
    avals = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in context.avals_in]
    with (
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())),
        standard_promotion(),
    ):
        return mlir.lower_fun(function)(context.replace(avals_in=avals), *operands)
