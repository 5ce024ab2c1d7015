"""JAX hands a primitive's rules a flat list of operands. These functions give the names back."""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import jax

# The named tuple of an operator's operands, without its arrays.
Tree: TypeAlias = Any


def named(tree: Tree, leaves: Sequence[Any]) -> Any:
    return jax.tree.unflatten(tree, leaves)


def are_among(tree: Tree, fields: Collection[str]) -> list[bool]:
    """For each operand of the flat list, whether it belongs to one of these fields."""
    groups = named(tree, range(tree.num_leaves))._asdict().items()
    return [name in fields for name, places in groups for _ in jax.tree.leaves(places)]


def flat_or_none(tree: Tree, field: str, value: Any) -> list[Any]:
    """The flat list of one field's value, with None for the operands of all other fields."""
    leaves: list[Any] = tree.flatten_up_to(
        named(tree, [None] * tree.num_leaves)._replace(**{field: value})
    )
    return leaves
