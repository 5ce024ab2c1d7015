"""Custom calls as JAX operations, so that a lowering can put other operations around them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_roipool._core import sharding
from jax_roipool._core.arguments import Shape

# An array's axes after the batch's, and its type.
Result: TypeAlias = tuple[Shape, Any]


class Call(NamedTuple):
    """Makes custom calls that have the batch and the results of the operator being lowered."""

    batch: Shape
    results: Sequence[Result]

    def giving(self, *results: Result) -> "Call":
        """A copy that makes calls with the given results in place of the operator's."""
        return self._replace(results=results)

    def __call__(
        self, target: str, *operands: Any, workspaces: Sequence[Result] = (), **attributes: Any
    ) -> list[jax.Array]:
        """Exported functions hold the target's name, operands and attributes, so none may change.

        `workspaces` are further results, which only the kernel uses.
        """
        arrays: list[jax.Array] = _call_p.bind(
            *operands,
            target=target,
            avals=tuple(
                jax.core.ShapedArray((*self.batch, *shape), dtype)
                for shape, dtype in (*self.results, *workspaces)
            ),
            batch_rank=len(self.batch),
            attributes=tuple(attributes.items()),
        )
        return arrays[: len(self.results)]


def workspace(size: Any) -> Result:
    """At least this many bytes for each batch entry, as pairs of words that hold 64-bit values."""
    return ((size + 7) // 8, 2), np.int32


# (call, the operator's operands, its settings) -> the operator's results
Kernel: TypeAlias = Callable[[Call, Any, Any], Sequence[jax.Array]]


def direct(target: str, *attributes: str) -> Kernel:
    """A kernel of one call, which takes the operands in their order, and the named settings."""
    return lambda call, operands, settings: call(
        target, *jax.tree.leaves(operands), **picked(settings, *attributes)
    )


def picked(settings: Any, *names: str) -> dict[str, Any]:
    """Some of an operator's settings, as attributes for a call."""
    return {name: getattr(settings, name) for name in names}


def _attribute(value: Any) -> Any:
    """Python floats, ints and tuples of floats reach the kernel as 64-bit values."""
    if isinstance(value, bool):
        return value
    return np.int64(value) if isinstance(value, int) else np.asarray(value, np.float64)[()]


def _lower(
    context: Any, *operands: Any, target: str, avals: Any, batch_rank: int, attributes: Any
) -> Any:
    partitioning = sharding.partitioner_attributes(context.avals_in, avals, batch_rank)
    return jax.ffi.ffi_lowering(target, extra_attributes=partitioning)(
        context, *operands, **{name: _attribute(value) for name, value in attributes}
    )


# `jax.ffi.ffi_call` has no way to attach a sharding rule.
_call_p = Primitive("jax_roipool_call")
_call_p.multiple_results = True
_call_p.def_abstract_eval(lambda *_, avals, **__: avals)
mlir.register_lowering(_call_p, _lower)
