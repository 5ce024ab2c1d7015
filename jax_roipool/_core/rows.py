"""Taking and adding rows at indices: primitives, as JAX cannot type them on Explicit meshes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import define_linear, make_primitive
from jax_roipool._core.staging import staged


def take_rows(array: jax.Array, indices: jax.Array, fill: Any = None) -> jax.Array:
    """Rows of `[*B, R, ...]` at `[*B, K]` indices; `fill`, or else 0, for those out of range."""
    array, indices = sharding.agree([array, indices], indices.ndim - 1)
    rows: jax.Array = _take_p.bind(array, indices)[0]
    return rows if fill is None else jnp.where(_in_range(array, indices), rows, fill)


def add_rows(rows: jax.Array, indices: jax.Array, count: Any) -> jax.Array:
    """Adds `[*B, K, N]` into `count` rows at `[*B, K]` indices, with the same bits on every run."""
    operands = sharding.agree([rows, indices], indices.ndim - 1)
    sums: jax.Array = _add_p.bind(*operands, count=count, in_order=True)[0]
    return sums


def take_selected(indices: Any, valid: Any, array: Any, fill: Any) -> jax.Array:
    """The `take` of result types."""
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


def _take(array: jax.Array, indices: jax.Array, **_: Any) -> Any:
    def take(array: jax.Array, indices: jax.Array) -> jax.Array:
        if array.shape[0] == 0:
            return jnp.zeros((*indices.shape, *array.shape[1:]), array.dtype)
        return array.at[indices].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    return [sharding.over_batch(take, indices.ndim - 1)(array, indices)]


def _add(
    rows: jax.Array, indices: jax.Array, *, count: Any, in_order: bool = False, **_: Any
) -> Any:
    def add(rows: jax.Array, indices: jax.Array) -> jax.Array:
        zeros = jnp.zeros((count, *rows.shape[1:]), rows.dtype)
        if count == 0:
            return zeros
        if in_order:
            rows, indices = lax.platform_dependent(
                rows, indices, cpu=lambda *given: given, default=one_row_for_an_index
            )
        return zeros.at[indices].add(rows, mode="drop", wrap_negative_indices=False)

    return [sharding.over_batch(add, indices.ndim - 1)(rows, indices)]


def one_row_for_an_index(rows: jax.Array, indices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Sums the rows of equal indices, which a GPU's scatter would add in any order.

    They are sorted into runs. Each step doubles how many rows before it a row has taken in, until
    a run's last row has them all. The others get the index -1.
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


def _results(array: Any, indices: Any, *, count: Any = None, **_: Any) -> Any:
    rows = indices.shape[-1] if count is None else count
    return [((rows, *array.shape[indices.ndim :]), array.dtype)]


_take_p, _add_p = (
    make_primitive(Operator(name=name, results=_results, plain=plain, last_operand_rank=1))
    for name, plain in (("take_rows", _take), ("add_rows", _add))
)


def _transpose_take(cotangents: Any, fixed: Any, avals: Any, **params: Any) -> Any:
    return _add_p.bind(*cotangents, *fixed, count=avals[0].shape[fixed[0].ndim - 1], **params)


def _transpose_add(cotangents: Any, fixed: Any, avals: Any, *, count: Any, **params: Any) -> Any:
    return _take_p.bind(*cotangents, *fixed, **params)


define_linear(_take_p, 1, _transpose_take)
define_linear(_add_p, 1, _transpose_add)
