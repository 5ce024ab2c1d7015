"""The one place that makes a primitive: abstract evaluation, batching and derivative rules."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, xla

from jax_roipool._core import lowering, sharding
from jax_roipool._core.operator import Operator


def make_primitive(operator: Operator) -> Primitive:
    """Its parameters are the operator's, and `implementation`. It returns a list."""
    primitive = Primitive(operator.name)
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(functools.partial(_abstract_eval, operator))
    batching.fancy_primitive_batchers[primitive] = functools.partial(_batch, operator, primitive)
    lowering.register(operator, primitive)
    return primitive


def _abstract_eval(operator: Operator, *operands: Any, **params: Any) -> list[Any]:
    batch_rank = operator.batch_rank(operands)
    return [
        sharding.result_aval(operands, batch_rank, trailing, dtype)
        for trailing, dtype in operator.results(*operands, **params)
    ]


def _batch(
    operator: Operator,
    primitive: Primitive,
    axis: Any,
    operands: Sequence[Any],
    dims: Sequence[int | None],
    **params: Any,
) -> tuple[list[jax.Array], list[int | None]]:
    if all(dim is None for dim in dims):
        results = primitive.bind(*operands, **params)
        return results, [None] * len(results)

    def at_front(start: int) -> list[jax.Array]:
        return [
            batching.bdim_at_front(operand, dim, axis.size, mesh_axis=axis.explicit_mesh_axis)
            for operand, dim in zip(operands[start:], dims[start:], strict=True)
        ]

    shared = len(operands) - operator.box_operands
    if operator.box_operands == 0 or any(dim is not None for dim in dims[:shared]):
        mapped = at_front(0)
        results = primitive.bind(*sharding.agree(mapped, operator.batch_rank(mapped)), **params)
        return results, [0] * len(results)

    # Only the boxes are mapped: they become more boxes, and the features are not copied.
    mapped = at_front(shared)
    rank = operator.batch_rank(mapped) - 1
    boxes = mapped[0].shape[rank + 1]
    split = sharding.explicit_axes(jax.typeof(mapped[0]))[1 : rank + 1]

    def fold(array: jax.Array) -> jax.Array:
        array = sharding.with_axes(jnp.moveaxis(array, 0, rank), split)
        return array.reshape(*array.shape[:rank], axis.size * boxes, *array.shape[rank + 2 :])

    def unfold(array: jax.Array) -> jax.Array:
        array = array.reshape(*array.shape[:rank], axis.size, boxes, *array.shape[rank + 1 :])
        return sharding.with_axes(array, (*split, axis.explicit_mesh_axis))

    folded = sharding.agree([*operands[:shared], *map(fold, mapped)], rank)
    results = [unfold(result) for result in primitive.bind(*folded, **params)]
    return results, [rank] * len(results)


def define_linear(
    primitive: Primitive,
    fixed_operands: int,
    transpose: Callable[..., Sequence[jax.Array]],
    slope: Callable[..., jax.Array | None] = lambda *_, **__: None,
) -> None:
    """Declares a primitive linear in all but its last `fixed_operands` operands.

    `transpose(cotangents, fixed, avals, **params)` returns a cotangent for each linear operand.
    `slope(primals, tangents, **params)` is what the fixed operands' tangents add to that of the one
    result, or None.
    """

    def split(operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        count = len(operands) - fixed_operands
        return operands[:count], operands[count:]

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        results = primitive.bind(*primals, **params)
        linear, fixed = split(tangents)[0], split(primals)[1]
        moved = slope(primals, tangents, **params)
        if not has_tangent(*linear):
            return results, [*map(zero_tangent, results)] if moved is None else [moved]
        pushed = primitive.bind(*map(ad.instantiate_zeros, linear), *fixed, **params)
        return results, pushed if moved is None else [pushed[0] + moved]

    def transpose_rule(cotangents: Sequence[Any], *operands: Any, **params: Any) -> list[Any]:
        linear, fixed = split(operands)
        if not has_tangent(*cotangents):
            return [None] * len(operands)
        avals = [x.aval if ad.is_undefined_primal(x) else jax.typeof(x) for x in linear]
        results = transpose([*map(ad.instantiate_zeros, cotangents)], fixed, avals, **params)
        wanted = zip(results, map(ad.is_undefined_primal, linear), strict=True)
        return [result if needed else None for result, needed in wanted] + [None] * len(fixed)

    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose_rule


def zero_tangent(array: jax.Array) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def has_tangent(*tangents: Any) -> bool:
    return not all(isinstance(tangent, ad.Zero) for tangent in tangents)
