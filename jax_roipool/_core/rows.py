"""Taking and adding rows at indices.

Both operations are primitives, as JAX cannot work out their sharding types on Explicit meshes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.custom_call import Result
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.staging import staged


class _Rows(NamedTuple):
    array: jax.Array  # [*B, rows, ...]
    indices: jax.Array  # [*B, K]


class _Settings(NamedTuple):
    count: Any  # the rows of the array that is taken from, or added to
    in_order: bool = False  # whether a sum must have the same bits on every run


def take_rows(array: jax.Array, indices: jax.Array, fill: Any = None) -> jax.Array:
    """Rows of `[*B, R, ...]` at `[*B, K]` indices. An index out of range gives `fill`, or 0."""
    array, indices = sharding.agree([array, indices], indices.ndim - 1)
    [rows] = _take_p(_Rows(array, indices), _Settings(array.shape[indices.ndim - 1]))
    return rows if fill is None else jnp.where(_in_range(array, indices), rows, fill)


def add_rows(rows: jax.Array, indices: jax.Array, count: Any) -> jax.Array:
    """Adds `[*B, K, N]` into `count` rows at `[*B, K]` indices, with the same bits on every run."""
    return _add_p(_Rows(rows, indices), _Settings(count, in_order=True))[0]


def take_selected(indices: Any, valid: Any, array: Any, fill: Any) -> jax.Array:
    """Implements the `take` method of the result types, such as `Selection`."""
    indices, valid = check.any_array("indices", indices), check.any_array("valid", valid)
    array, batch = check.any_array("array", array), indices.shape[:-1]
    if array.ndim <= len(batch) or array.shape[: len(batch)] != batch:
        axes = ", ".join([*map(str, batch), "R", "..."])
        raise ValueError(
            f"array must have shape [{axes}] to go with indices of shape {indices.shape}, but got "
            f"{array.shape}. If the images share it, use jnp.broadcast_to."
        )
    check.refuse_masked("fill", fill)
    if not check.is_traced(fill):
        with np.errstate(all="ignore"):
            given, fill = fill, np.asarray(fill).astype(array.dtype)
        if not jnp.issubdtype(array.dtype, jnp.inexact) and np.any(fill != given):
            raise ValueError(
                f"fill must be a value of array's type {array.dtype}, but got {given}."
            )
    return _take_selected(indices, valid, array, fill)


@staged
def _take_selected(indices: jax.Array, valid: jax.Array, array: jax.Array, fill: Any) -> jax.Array:
    chosen = jnp.atleast_1d(jnp.where(valid, indices, -1))
    rows = take_rows(array, chosen, jnp.asarray(fill, array.dtype))
    return rows if indices.ndim else rows[0]


def _in_range(array: jax.Array, indices: jax.Array) -> jax.Array:
    found = (indices >= 0) & (indices < array.shape[indices.ndim - 1])
    return jnp.expand_dims(found, tuple(range(indices.ndim, array.ndim)))


def _take(operands: _Rows, _: _Settings) -> list[jax.Array]:
    def take(array: jax.Array, indices: jax.Array) -> jax.Array:
        if array.shape[0] == 0:
            return jnp.zeros((*indices.shape, *array.shape[1:]), array.dtype)
        return array.at[indices].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    return [sharding.over_batch(take, _batch_rank(operands))(*operands)]


def _add(operands: _Rows, settings: _Settings) -> list[jax.Array]:
    def add(rows: jax.Array, indices: jax.Array) -> jax.Array:
        zeros = jnp.zeros((settings.count, *rows.shape[1:]), rows.dtype)
        if settings.count == 0:
            return zeros
        if settings.in_order:
            rows, indices = lax.platform_dependent(
                rows, indices, cpu=lambda *given: given, default=one_row_for_an_index
            )
        return zeros.at[indices].add(rows, mode="drop", wrap_negative_indices=False)

    return [sharding.over_batch(add, _batch_rank(operands))(*operands)]


def one_row_for_an_index(rows: jax.Array, indices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Sums the rows of equal indices, which a GPU's scatter would add in any order.

    The rows are sorted into runs of one index. Each step doubles the number of earlier rows that a
    row's sum includes, until the last row of a run holds the whole run's sum. The other rows get
    the index -1.
    """
    places = jnp.arange(indices.shape[0], dtype=jnp.int32)
    indices, order = lax.sort((indices, places), is_stable=True)

    def reaches_back(distance: jax.Array) -> jax.Array:
        return (places >= distance) & (indices >= 0) & (indices == jnp.roll(indices, distance))

    def double(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        distance, sums = state
        earlier = jnp.where(reaches_back(distance)[:, None], jnp.roll(sums, distance, 0), 0)
        return 2 * distance, sums + earlier

    one = jnp.int32(1)
    _, sums = lax.while_loop(lambda state: reaches_back(state[0]).any(), double, (one, rows[order]))
    return sums, jnp.where(jnp.roll(reaches_back(one), -1), -1, indices)


def _batch_rank(operands: _Rows) -> int:
    return operands.indices.ndim - 1


def _rows_like(operands: _Rows, count: Any) -> list[Result]:
    return [((count, *operands.array.shape[operands.indices.ndim :]), operands.array.dtype)]


_take_p = NamedPrimitive(
    Operator[_Rows, _Settings](
        name="take_rows",
        batch_rank=_batch_rank,
        results=lambda operands, _: _rows_like(operands, operands.indices.shape[-1]),
        plain=_take,
    )
)
_add_p = NamedPrimitive(
    Operator[_Rows, _Settings](
        name="add_rows",
        batch_rank=_batch_rank,
        results=lambda operands, settings: _rows_like(operands, settings.count),
        plain=_add,
    )
)


_take_p.define_linear("array", _add_p.as_transpose("array"))
_add_p.define_linear("array", _take_p.as_transpose("array"))
