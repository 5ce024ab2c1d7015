"""The derivative of the table of rotated IoUs, and its transpose, in plain JAX.

A pair that does not overlap has no slope, and most pairs do not overlap. So the pairs that do are
numbered row by row, and a loop differentiates a chunk of those pairs in each step. To find a pair
from its number, each row of the table is packed into words, with a bit for each overlap. A search
in the running count of bits gives the word, and counting within that word gives the column.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core.operator import Operator
from jax_roipool._core.order import count_below
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.rows import add_rows, take_rows
from jax_roipool._core.sharding import over_batch
from jax_roipool._ops.boxes.rotated_geometry import paired_iou

_PAIRS_IN_A_STEP = 1024
_BITS = np.arange(32, dtype=np.uint32)
_State = TypeVar("_State")
# Two arrays: the first for the boxes of the table's rows, the second for the boxes of its columns.
_Both: TypeAlias = tuple[jax.Array, jax.Array]


def iou_tangent(boxes: _Both, iou: jax.Array, tangents: _Both) -> jax.Array:
    return _tangent_p(_Moved(_Table(*boxes, iou), (tangents[0], tangents[1])), None)[0]


class _Table(NamedTuple):
    a: jax.Array  # [*B, N, 5]
    b: jax.Array  # [*B, M, 5]
    iou: jax.Array  # [*B, N, M]


class _Moved(NamedTuple):
    table: _Table
    tangents: _Both


class _Pulled(NamedTuple):
    table: _Table
    cotangent: jax.Array


def _fold_overlaps(
    table: _Table, take: Callable[[_State, _Both, _Both], _State], state: _State
) -> _State:
    """Calls `take(state, (rows, columns), slopes)` for each chunk of the pairs that overlap.

    Past the last pair, the rows and columns are -1 and the slopes are 0.
    """
    *batch, rows, columns = table.iou.shape
    if 0 in table.iou.shape:
        return state
    row_words = (columns + 31) // 32
    padding = [(0, 0, 0)] * (len(batch) + 1) + [(0, 32 * row_words - columns, 0)]
    bits = lax.pad(table.iou > 0, False, padding).reshape(*batch, rows * row_words, 32)
    words = (bits.astype(np.uint32) << _BITS).sum(-1, np.uint32)
    ends = lax.population_count(words).cumsum(-1, np.int32)
    chunk = jax.core.min_dim(rows * columns, _PAIRS_IN_A_STEP)

    def find(words: jax.Array, ends: jax.Array, numbers: jax.Array) -> _Both:
        word = count_below(ends, numbers + 1)
        # The pair's bit is the highest bit such that the word has at least `ends[word] - numbers`
        # set bits from that bit upwards.
        bits_from = lax.population_count(words[word, None] >> _BITS).astype(np.int32)
        bit = (bits_from >= (ends[word] - numbers)[:, None]).sum(-1, np.int32) - 1
        is_pair = numbers < ends[-1]
        row, column = word // row_words, word % row_words * 32 + bit
        return jnp.where(is_pair, row, -1), jnp.where(is_pair, column, -1)

    def take_chunk(step: jax.Array, state: _State) -> _State:
        numbers = step * chunk + lax.broadcasted_iota(np.int32, (*batch, chunk), len(batch))
        row, column = over_batch(find, len(batch))(words, ends, numbers)
        pairs = take_rows(table.a, row), take_rows(table.b, column)
        return take(state, (row, column), jax.grad(lambda x: paired_iou(*x).sum())(pairs))

    steps = (ends[..., -1].max() + chunk - 1) // chunk
    last: _State = lax.fori_loop(jnp.int32(0), steps, take_chunk, state)
    return last


def _times(slopes: jax.Array, factors: jax.Array) -> jax.Array:
    """A factor counts only where there is a slope, so that a NaN spoils no other derivative."""
    return jnp.where(slopes != 0, slopes * factors, 0)


def _tangent(operands: _Moved, _: None) -> list[jax.Array]:
    def put(table: jax.Array, places: _Both, values: jax.Array) -> jax.Array:
        return table.at[places].set(values, mode="drop", wrap_negative_indices=False)

    def take(tangent: jax.Array, places: _Both, slopes: _Both) -> Any:
        of_a, of_b = map(_times, slopes, map(take_rows, operands.tangents, places))
        return over_batch(put, tangent.ndim - 2)(tangent, places, (of_a + of_b).sum(-1))

    return [_fold_overlaps(operands.table, take, jnp.zeros_like(operands.table.iou))]


def _adjoint(operands: _Pulled, _: None) -> list[jax.Array]:
    table, cotangent = operands
    look_up = over_batch(lambda table, places: table[places], cotangent.ndim - 2)

    def take(gradients: list[jax.Array], places: _Both, slopes: _Both) -> list[jax.Array]:
        factors = look_up(cotangent, places)[..., None]
        return [
            gradient + add_rows(_times(slope, factors), indices, gradient.shape[-2])
            for gradient, indices, slope in zip(gradients, places, slopes, strict=True)
        ]

    return _fold_overlaps(table, take, [jnp.zeros_like(table.a), jnp.zeros_like(table.b)])


_tangent_p = NamedPrimitive(
    Operator[_Moved, None](
        name="rotated_box_iou_tangent",
        batch_rank=lambda operands: operands.table.iou.ndim - 2,
        results=lambda x, _: [(x.table.iou.shape[-2:], x.table.iou.dtype)],
        plain=_tangent,
    )
)
_adjoint_p = NamedPrimitive(
    Operator[_Pulled, None](
        name="rotated_box_iou_adjoint",
        batch_rank=lambda operands: operands.table.iou.ndim - 2,
        results=lambda x, _: [(boxes.shape[-2:], boxes.dtype) for boxes in (x.table.a, x.table.b)],
        plain=_adjoint,
    )
)


def _transpose_tangent(cotangents: list[jax.Array], operands: _Moved, _: None) -> Any:
    return tuple(_adjoint_p(_Pulled(operands.table, cotangents[0]), None))


def _transpose_adjoint(cotangents: list[jax.Array], operands: _Pulled, _: None) -> Any:
    moved = _Moved(operands.table, (cotangents[0], cotangents[1]))
    return _tangent_p(moved, None)[0]


_NO_SECOND_DERIVATIVE = (
    "rotated_box_iou has no second derivative. Pass the boxes through jax.lax.stop_gradient."
)
_tangent_p.define_transpose("tangents", _transpose_tangent)
_tangent_p.define_no_jvp(_NO_SECOND_DERIVATIVE)
_adjoint_p.define_transpose("cotangent", _transpose_adjoint)
_adjoint_p.define_no_jvp(_NO_SECOND_DERIVATIVE)
