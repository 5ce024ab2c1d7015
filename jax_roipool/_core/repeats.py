"""Lets the entries of a batch share an operand without a copy for each entry.

A primitive's operands all have the whole batch's axes, as sharding needs that. So a shared operand
is broadcast, and the primitive remembers the axes along which the operand only repeats. In a
program for one device, the lowering slices those axes back to length 1, and XLA drops the
broadcast. On several devices the broadcast stays, and each device holds its own part.
"""

from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp

# For each operand and each batch axis, whether the operand repeats along the axis.
Repeats: TypeAlias = tuple[tuple[bool, ...], ...]


def broadcast_shared(
    operands: Sequence[jax.Array], are_shareable: Sequence[bool], batch_rank: int
) -> tuple[list[jax.Array], Repeats]:
    if not any(are_shareable):
        return list(operands), ((False,) * batch_rank,) * len(operands)
    batch = jnp.broadcast_shapes(*(operand.shape[:batch_rank] for operand in operands))
    repeats = tuple(
        tuple(own != whole for own, whole in zip(operand.shape, batch, strict=False))
        for operand in operands
    )
    return [jnp.broadcast_to(x, (*batch, *x.shape[batch_rank:])) for x in operands], repeats


def without_repeats(operands: Sequence[jax.Array], repeats: Repeats) -> list[jax.Array]:
    return [
        operand[tuple(slice(1 if repeats_there else None) for repeats_there in axes)]
        for operand, axes in zip(operands, repeats, strict=True)
    ]
