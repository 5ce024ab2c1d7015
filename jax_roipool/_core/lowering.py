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
from jax_roipool._core.names import Tree, named
from jax_roipool._core.operator import Operator
from jax_roipool._core.repeats import Repeats, without_repeats
from jax_roipool._core.staging import standard_promotion


def register(operator: Operator[Any, Any], primitive: Primitive) -> None:
    for platform in ("cpu", "cuda", None):
        rule = functools.partial(_lower, operator, platform)
        mlir.register_lowering(primitive, rule, platform=platform)


def _lower(
    operator: Operator[Any, Any],
    platform: str | None,
    context: Any,
    *operands: Any,
    tree: Tree,
    settings: Any,
    repeats: Repeats,
) -> Any:
    kernel = _chosen_kernel(operator, platform, getattr(settings, "implementation", "xla"))
    shares = any(map(any, repeats)) and _is_for_one_device(context)

    def compute(*arrays: jax.Array) -> Any:
        given = named(tree, without_repeats(arrays, repeats) if shares else arrays)
        if not kernel:
            return operator.plain(given, settings)
        rank = len(repeats[0])
        results = [(aval.shape[rank:], aval.dtype) for aval in context.avals_out]
        return kernel(Call(context.avals_out[0].shape[:rank], results), given, settings)

    return _inline(compute, context, operands)


def _chosen_kernel(
    operator: Operator[Any, Any], platform: str | None, implementation: Implementation
) -> Any:
    """The operator's kernel for this platform, or None for plain JAX."""
    backend = native.backends.get(platform or "")
    kernel = operator.kernels.get(backend.kind) if backend else None
    if implementation == "xla" or (operator.composite and not kernel):
        return None
    obstacle = native.obstacle(platform)
    if kernel and not obstacle:
        return kernel
    if implementation == "native":
        raise ValueError(
            f"implementation='native' is not available here; pass None or 'xla', as {obstacle}"
        )
    if platform == "cuda" and not operator.composite:
        _warn_once(f"Using slower plain-XLA operators, as {obstacle}")
    return None


def _is_for_one_device(context: Any) -> bool:
    devices = context.module_context.axis_context
    return isinstance(devices, mlir.ShardingContext) and devices.num_devices == 1


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _inline(function: Callable[..., Any], context: Any, operands: Sequence[Any]) -> Any:
    # Abstract evaluation has settled the sharding types. So the function is traced without those
    # types: its gathers and loops then need no annotations, and XLA's partitioner works out the
    # inside.
    avals = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in context.avals_in]
    with (
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())),
        standard_promotion(),
    ):
        return mlir.lower_fun(function)(context.replace(avals_in=avals), *operands)
