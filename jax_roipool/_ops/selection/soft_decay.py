"""How much the earlier winners of soft-NMS lower each winner's score, with its derivatives.

The logarithm of that decay is a sum over pairs of winners. A loop takes a square tile of pairs in
each step, and ends after the last tile that holds a winner, so padding costs next to nothing. JAX
cannot transpose a loop whose length depends on the data. So the sum, its tangent and that tangent's
adjoint are three primitives. Higher derivatives take every tile, in loops of static length.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive, as_arrays
from jax_roipool._core.staging import standard_promotion
from jax_roipool._ops.boxes.geometry import area, intersection
from jax_roipool._ops.boxes.overlap import paired_box_iou
from jax_roipool._ops.selection.exact_iou import iou_exceeds

_TILE = 128


class Winners(NamedTuple):
    """The boxes that were taken, in their order, and then padding."""

    boxes: jax.Array  # [*B, size, 4]
    scores: jax.Array  # [*B, size], as they were given
    groups: jax.Array
    valid: jax.Array
    iou_threshold: jax.Array  # [*B, 1]


class _Moved(NamedTuple):
    winners: Winners
    change: jax.Array  # the boxes' tangent; for the adjoint, the cotangent of the sums


class _Settings(NamedTuple):
    sigma: float  # 0 for the linear rule
    skips_padding: bool = True


def log_decay(winners: Winners, sigma: float) -> jax.Array:
    """`[*B, size]`: for each winner, the logarithm of the factors that lowered its score."""
    return _sums_p(winners, _Settings(sigma))[0]


class _Run(NamedTuple):
    """Some consecutive winners. The last run overlaps its neighbour, so that it is whole too."""

    start: jax.Array
    length: Any
    is_new: jax.Array  # for each winner of the run, whether no earlier run has it
    axis: int

    def of(self, array: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(array, self.start, self.length, self.axis)

    def add(self, array: jax.Array, more: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice_in_dim(array, self.of(array) + more, self.start, self.axis)

    def places(self) -> jax.Array:
        return self.start + jnp.arange(self.length, dtype=jnp.int32)


# (the boxes of a tile's earlier run, those of its later run) -> a sum for each of the later run
_TileSums: TypeAlias = Callable[[jax.Array, jax.Array], jax.Array]


def _fold_tiles(
    winners: Winners,
    settings: _Settings,
    take: Callable[[jax.Array, _TileSums, _Run, _Run], jax.Array],
    total: jax.Array,
) -> jax.Array:
    """Calls `take(total, the tile's sums, earlier run, later run)` for each tile."""
    size = winners.groups.shape[-1]
    length = jax.core.min_dim(size, _TILE)
    count = winners.valid.sum(-1, jnp.int32).max(initial=0) if settings.skips_padding else size
    runs = (count + _TILE - 1) // _TILE

    def run(index: jax.Array) -> _Run:
        first = jnp.int32(index * _TILE)
        start = jnp.minimum(first, jnp.int32(size - length))
        is_new = start + jnp.arange(length, dtype=jnp.int32) >= first
        return _Run(start, length, is_new, winners.groups.ndim - 1)

    def take_row(row: jax.Array, total: jax.Array) -> Any:
        def take_tile(column: jax.Array, total: jax.Array) -> jax.Array:
            both = run(column), run(row)
            return take(total, functools.partial(_of_tile, winners, settings.sigma, *both), *both)

        return lax.fori_loop(0, row + 1 if settings.skips_padding else runs, take_tile, total)

    last: jax.Array = lax.fori_loop(0, runs, take_row, total)
    return last


def _of_tile(
    winners: Winners,
    sigma: float,
    earlier: _Run,
    later: _Run,
    earlier_boxes: jax.Array,
    later_boxes: jax.Array,
) -> jax.Array:
    pairs = earlier_boxes[..., :, None, :], later_boxes[..., None, :, :]
    a, b = lax.stop_gradient(pairs)
    decays = iou_exceeds(intersection(a, b), area(a), area(b), winners.iou_threshold[..., None])
    decays &= (earlier.places()[:, None] < later.places()) & earlier.is_new[:, None] & later.is_new
    decays &= earlier.of(winners.groups)[..., :, None] == later.of(winners.groups)[..., None, :]
    iou = jnp.where(decays, paired_box_iou(*pairs), 0)
    if sigma:
        return (-iou * iou / sigma).sum(-2)
    return jnp.where(iou < 1, jnp.log1p(-jnp.where(iou < 1, iou, 0)), -jnp.inf).sum(-2)


def _sums(winners: Winners, settings: _Settings) -> list[jax.Array]:
    def take(sums: jax.Array, of_tile: _TileSums, earlier: _Run, later: _Run) -> jax.Array:
        return later.add(sums, of_tile(earlier.of(winners.boxes), later.of(winners.boxes)))

    return [_fold_tiles(winners, settings, take, jnp.zeros_like(winners.scores))]


def _tangent(operands: _Moved, settings: _Settings) -> list[jax.Array]:
    winners, moved = operands

    def sums_of(boxes: jax.Array) -> jax.Array:
        return _sums(winners._replace(boxes=boxes), settings)[0]

    return [jax.jvp(sums_of, [winners.boxes], [moved])[1]]


def _adjoint(operands: _Moved, settings: _Settings) -> list[jax.Array]:
    winners, cotangent = operands

    def take(gradient: jax.Array, of_tile: _TileSums, earlier: _Run, later: _Run) -> jax.Array:
        _, pull_back = jax.vjp(of_tile, earlier.of(winners.boxes), later.of(winners.boxes))
        of_earlier, of_later = pull_back(later.of(cotangent))
        return later.add(earlier.add(gradient, of_earlier), of_later)

    return [_fold_tiles(winners, settings, take, jnp.zeros_like(winners.boxes))]


_sums_p = NamedPrimitive(
    Operator[Winners, _Settings](
        name="soft_nms_decay",
        batch_rank=lambda winners: winners.scores.ndim - 1,
        results=lambda winners, _: [(winners.scores.shape[-1:], winners.scores.dtype)],
        plain=_sums,
    )
)
_tangent_p = NamedPrimitive(
    Operator[_Moved, _Settings](
        name="soft_nms_decay_tangent",
        batch_rank=lambda x: x.winners.scores.ndim - 1,
        results=lambda x, _: [(x.winners.scores.shape[-1:], x.change.dtype)],
        plain=_tangent,
    )
)
_adjoint_p = NamedPrimitive(
    Operator[_Moved, _Settings](
        name="soft_nms_decay_adjoint",
        batch_rank=lambda x: x.winners.scores.ndim - 1,
        results=lambda x, _: [(x.winners.boxes.shape[-2:], x.change.dtype)],
        plain=_adjoint,
    )
)


def _sums_jvp(winners: Winners, tangents: Winners, settings: _Settings) -> tuple[Any, Any]:
    moved = _Moved(winners, as_arrays(tangents.boxes))
    return _sums_p(winners, settings), _tangent_p(moved, settings)


@standard_promotion()
def _higher_jvp(
    plain: Callable[[_Moved, _Settings], list[jax.Array]],
    operands: _Moved,
    tangents: _Moved,
    settings: _Settings,
) -> Any:
    def of_moving(boxes: jax.Array, change: jax.Array) -> list[jax.Array]:
        moved = _Moved(operands.winners._replace(boxes=boxes), change)
        return plain(moved, settings._replace(skips_padding=False))

    moving = (operands.winners.boxes, operands.change), (tangents.winners.boxes, tangents.change)
    return jax.jvp(of_moving, *as_arrays(moving))


_sums_p.define_jvp(_sums_jvp)
_tangent_p.define_jvp(functools.partial(_higher_jvp, _tangent))
_tangent_p.define_transpose("change", _adjoint_p.as_transpose("change"))
_adjoint_p.define_jvp(functools.partial(_higher_jvp, _adjoint))
_adjoint_p.define_transpose("change", _tangent_p.as_transpose("change"))
