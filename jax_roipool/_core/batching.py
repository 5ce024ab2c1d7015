"""The rule for `vmap`: the mapped axis becomes a further batch axis, or else more boxes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching

from jax_roipool._core import sharding
from jax_roipool._core.names import Tree, are_among
from jax_roipool._core.operator import Operator
from jax_roipool._core.repeats import Repeats


def batch(
    operator: Operator[Any, Any],
    primitive: Primitive,
    axis: Any,
    operands: Sequence[jax.Array],
    dims: Sequence[int | None],
    *,
    tree: Tree,
    settings: Any,
    repeats: Repeats,
) -> tuple[list[jax.Array], list[int | None]]:
    """`dims` has each operand's mapped axis, or None for an operand that is not mapped."""

    def bind(operands: Sequence[jax.Array], repeats: Repeats) -> list[jax.Array]:
        agreed = sharding.agree(list(operands), len(repeats[0]))
        results: list[jax.Array]
        results = primitive.bind(*agreed, tree=tree, settings=settings, repeats=repeats)
        return results

    def at_front(operand: jax.Array, dim: int | None) -> Any:
        return batching.bdim_at_front(operand, dim, axis.size, mesh_axis=axis.explicit_mesh_axis)

    if all(dim is None for dim in dims):
        results = bind(operands, repeats)
        return results, [None] * len(results)

    are_per_box = are_among(tree, operator.per_box)
    if any(dim is not None and not per_box for dim, per_box in zip(dims, are_per_box, strict=True)):
        described = zip(dims, are_among(tree, operator.shareable), repeats, strict=True)
        repeats = tuple((dim is None and shareable, *axes) for dim, shareable, axes in described)
        results = bind([*map(at_front, operands, dims)], repeats)
        return results, [0] * len(results)

    # Only the boxes are mapped: the mapped axis joins the axis of boxes, so that the features are
    # not copied.
    rank, first = len(repeats[0]), are_per_box.index(True)
    example = jax.typeof(at_front(operands[first], dims[first]))
    boxes, split = example.shape[rank + 1], sharding.explicit_axes(example)[1 : rank + 1]

    def fold(operand: jax.Array, dim: int | None, is_per_box: bool) -> jax.Array:
        if not is_per_box:
            return operand
        array = sharding.with_axes(jnp.moveaxis(at_front(operand, dim), 0, rank), split)
        return array.reshape(*array.shape[:rank], axis.size * boxes, *array.shape[rank + 2 :])

    def unfold(array: jax.Array) -> jax.Array:
        array = array.reshape(*array.shape[:rank], axis.size, boxes, *array.shape[rank + 1 :])
        return sharding.with_axes(array, (*split, axis.explicit_mesh_axis))

    results = [*map(unfold, bind([*map(fold, operands, dims, are_per_box)], repeats))]
    return results, [rank] * len(results)
