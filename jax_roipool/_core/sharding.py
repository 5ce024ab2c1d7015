"""How operators meet JAX's sharding: leading axes may be split, all others are kept whole."""

import string
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.mlir import ir
from jax.sharding import PartitionSpec

Shape: TypeAlias = tuple[Any, ...]
Arrays = TypeVar("Arrays")


def explicit_axes(aval: Any) -> tuple[Any, ...]:
    """The Explicit mesh axes that each axis of an array is split over."""
    spec = aval.sharding.spec.partitions
    return (*spec, *[None] * (aval.ndim - len(spec)))


def without_reductions(array: Any) -> Any:
    """Drops `reduced` and sums `unreduced` axes. The transpose gives a gradient the right type."""
    sharding = jax.typeof(array).sharding
    if not (sharding.spec.reduced or sharding.spec.unreduced):
        return array
    return jax.sharding.reshard(
        array, sharding.update(spec=PartitionSpec(*sharding.spec.partitions))
    )


def with_axes(array: jax.Array, leading: Sequence[Any], like: Any = None) -> jax.Array:
    """Splits the leading axes as given and no others, on the array's Explicit mesh or `like`'s."""
    aval = jax.typeof(array)
    wanted = (*leading, *[None] * (array.ndim - len(leading)))
    if explicit_axes(aval) == wanted:
        return array
    spec = PartitionSpec(*wanted)
    known = (like if aval.sharding.mesh.empty and like is not None else aval).sharding
    resharded: jax.Array = jax.sharding.reshard(
        array, spec if known.mesh.empty else known.update(spec=spec)
    )
    return resharded


def with_whole_rows(array: jax.Array) -> jax.Array:
    """Makes the last axis whole, as JAX refuses to take a box's numbers apart if it is split."""
    if not isinstance(array, jax.Array):
        return array
    return with_axes(array, explicit_axes(jax.typeof(array))[:-1])


def broadcast_together(a: jax.Array, b: jax.Array) -> list[jax.Array]:
    """Gives `a` and `b` one shape, type and sharding, as `select` and `maximum`'s slope need."""
    like = jax.typeof(a + b)
    arrays = (jnp.broadcast_to(x.astype(like.dtype), like.shape) for x in (a, b))
    return [with_axes(x, explicit_axes(like), like) for x in arrays]


def agree(operands: Arrays, batch_rank: int) -> Arrays:
    """Gives all arrays of a list or a tuple one sharding type. Every primitive calls `agree`.

    Call `agree` before any custom_vjp: the transposes of its casts are what sums the gradient of
    replicated features over the devices.
    """
    avals = [jax.typeof(operand) for operand in jax.tree.leaves(operands)]
    like = next((aval for aval in avals if any(explicit_axes(aval)[:batch_rank])), avals[0])
    leading = explicit_axes(like)[:batch_rank]
    varying = frozenset().union(*(aval.manual_axis_type.varying for aval in avals))

    def agreed(operand: jax.Array) -> jax.Array:
        if missing := varying - jax.typeof(operand).manual_axis_type.varying:
            operand = lax.pcast(operand, tuple(sorted(missing, key=str)), to="varying")
        return with_axes(operand, leading, like)

    result: Arrays = jax.tree.map(agreed, operands)
    return result


def result_aval(operands: Sequence[Any], batch_rank: int, trailing: Shape, dtype: Any) -> Any:
    # A fresh ShapedArray would lose what shard_map knows about the operand.
    like = next((aval for aval in operands if not aval.sharding.mesh.empty), operands[0])
    spec = PartitionSpec(*explicit_axes(like)[:batch_rank], *[None] * len(trailing))
    return like.update(
        shape=(*like.shape[:batch_rank], *trailing),
        dtype=dtype,
        weak_type=False,
        sharding=like.sharding.update(spec=spec),
    )


def _factor_name(index: int) -> str:
    letters = string.ascii_lowercase[8:]
    return letters[index] if index < len(letters) else f"z_{index - len(letters) + 1}"


def partitioner_attributes(
    operands: Sequence[Any], results: Sequence[Any], batch_rank: int
) -> dict[str, Any]:
    """Attributes that let XLA split a custom call along its leading axes, with no collective."""
    # With symbolic sizes a call has extra operands until they are known, so no one rule fits it.
    lengths = [length for aval in (*operands, *results) for length in aval.shape]
    if batch_rank == 0 or not all(isinstance(length, int) and length > 0 for length in lengths):
        return {}
    sizes = list(results[0].shape[:batch_rank])
    if any(list(aval.shape[:batch_rank]) != sizes for aval in operands):
        return {}  # The batch shares an operand, which happens only on one device.

    def factors(aval: Any) -> str:
        own = range(len(sizes), len(sizes) + aval.ndim - batch_rank)
        sizes.extend(aval.shape[batch_rank:])
        return f"[{', '.join(map(_factor_name, [*range(batch_rank), *own]))}]"

    mapping = f"({', '.join(map(factors, operands))})->({', '.join(map(factors, results))})"
    named_sizes = ", ".join(f"{_factor_name(i)}={size}" for i, size in enumerate(sizes))
    whole = ", ".join(map(_factor_name, range(batch_rank, len(sizes))))
    rule = (
        f"#sdy.op_sharding_rule<{mapping} {{{named_sizes}}} need_replication={{{whole}}}, custom>"
    )
    return {
        "mhlo.frontend_attributes": ir.DictAttr.get(
            {"num_batch_dims": ir.StringAttr.get(str(batch_rank))}
        ),
        "sdy.sharding_rule": ir.Attribute.parse(rule),
    }


def over_batch(function: Callable[..., Any], batch_rank: int) -> Callable[..., Any]:
    """`vmap` over each batch axis, so that XLA can split gathers and scatters along those axes."""
    for _ in range(batch_rank):
        function = jax.vmap(function)
    return function


def reshape(array: jax.Array, batch_rank: int, *trailing: Any) -> jax.Array:
    """Reshapes the axes after the batch's. On an Explicit mesh, JAX must be told the sharding."""
    aval = jax.typeof(array)
    kept = aval.sharding.update(spec=PartitionSpec(*explicit_axes(aval)[:batch_rank]))
    shape = (*array.shape[:batch_rank], *trailing)
    return jnp.reshape(array, shape, out_sharding=kept if kept.mesh.explicit_axes else None)
