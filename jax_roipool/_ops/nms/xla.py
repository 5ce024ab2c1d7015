"""Ranking by a stable sort, and suppression as a loop over tiles of candidates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core.order import sort_key
from jax_roipool._core.sharding import over_batch
from jax_roipool._ops.boxes.geometry import area, intersection
from jax_roipool._ops.nms.exact_iou import iou_exceeds

_TILE = 128
# To keep more boxes than this, testing each group on its own repays visiting every candidate.
_FEW_KEPT = 2048

# (indices [*B, T] of earlier boxes, those of later ones) -> [*B, T, T]: which would suppress which
_Beats = Callable[[jax.Array, jax.Array], jax.Array]


def _resized(indices: jax.Array, size: Any) -> jax.Array:
    """Cut short, or padded with -1."""
    padding = [(0, 0, 0)] * (indices.ndim - 1) + [(0, size - indices.shape[-1], 0)]
    return lax.pad(indices, jnp.int32(-1), padding)


def _at(array: jax.Array, indices: jax.Array) -> jax.Array:
    """-1 past the end."""
    return jnp.take_along_axis(array, indices, -1, mode="fill", fill_value=-1)


def _places(like: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(jnp.int32, like.shape, like.ndim - 1)


def rank(scores: jax.Array, takes_part: jax.Array, *, size: Any, **_: Any) -> list[jax.Array]:
    keys = -sort_key(scores)
    absent = np.iinfo(keys.dtype).max
    keys, order = lax.sort((jnp.where(takes_part, keys, absent), _places(scores)), is_stable=True)
    return [_resized(jnp.where(keys == absent, -1, order), size)]


def suppress(*operands: jax.Array, size: Any, inclusive: bool, **_: Any) -> list[jax.Array]:
    boxes, *groups, thresholds, order = operands
    if 0 in (size, *boxes.shape, *order.shape):
        return [jnp.full((*order.shape[:-1], size), -1, jnp.int32)]

    def beats(earlier: jax.Array, later: jax.Array) -> jax.Array:
        a, b = (jnp.take_along_axis(boxes, x[..., None], -2, mode="clip") for x in (earlier, later))
        a, b = a[..., :, None, :], b[..., None, :, :]
        areas = area(a, inclusive), area(b, inclusive)
        exceeds = iou_exceeds(intersection(a, b, inclusive), *areas, thresholds[..., None, None])
        for group in groups:
            exceeds &= _at(group, earlier)[..., :, None] == _at(group, later)[..., None, :]
        return exceeds & (earlier >= 0)[..., :, None]

    if not groups or (isinstance(size, int) and size <= _FEW_KEPT):
        return [_keep_greedily(order, jnp.zeros_like(order, bool), size, beats)]
    return [_resized(_keep_by_group(order, groups[0], beats), size)]


def _keep_by_group(order: jax.Array, groups: jax.Array, beats: _Beats) -> jax.Array:
    """Visits one group after another, and puts what it keeps back in order."""
    keys = (order < 0, _at(groups, order), _places(order))
    is_absent, group, places = lax.sort(keys, num_keys=3)
    kept = _keep_greedily(
        jnp.where(is_absent, -1, places),
        group != jnp.roll(group, 1, -1),
        order.shape[-1],
        lambda a, b: beats(jnp.where(a < 0, -1, _at(order, a)), _at(order, b)),
    )
    return _at(order, jnp.sort(jnp.where(kept < 0, order.shape[-1], kept)))


class _Progress(NamedTuple):
    start: jax.Array
    kept: jax.Array
    found: jax.Array
    # The kept boxes before this one are of groups that are finished.
    first_rival: jax.Array


def _keep_greedily(order: jax.Array, opens_group: jax.Array, size: Any, beats: _Beats) -> jax.Array:
    ends = jnp.where(order >= 0, _places(order) + 1, 0).max(-1, keepdims=True)
    lanes = jnp.broadcast_to(jnp.arange(_TILE, dtype=jnp.int32), (*order.shape[:-1], _TILE))
    opens_group = opens_group.astype(jnp.int32)

    put = over_batch(lambda row, at, new: row.at[at].set(new, mode="drop"), order.ndim - 1)

    def is_open(state: _Progress) -> jax.Array:
        return (state.start < ends) & (state.found < size)

    def take_tile(state: _Progress) -> _Progress:
        tile = _at(order, state.start + lanes)

        def survivors(step: jax.Array, alive: jax.Array) -> jax.Array:
            rivals = _at(state.kept, state.first_rival + step * _TILE + lanes)
            return alive & ~beats(rivals, tile).any(-2)

        rivals = jnp.where(is_open(state), state.found - state.first_rival, 0).max()
        alive = lax.fori_loop(jnp.int32(0), (rivals + _TILE - 1) // _TILE, survivors, tile >= 0)
        wins = _settle(alive, beats(tile, tile) & (lanes[..., :, None] < lanes[..., None, :]))
        after = state.found + wins.cumsum(-1, jnp.int32)
        slots = after - wins
        opened = jnp.where(_at(opens_group, state.start + lanes) > 0, slots, 0)
        kept = put(state.kept, jnp.where(wins, slots, size), tile)
        first_rival = jnp.maximum(state.first_rival, opened.max(-1, keepdims=True))
        return _Progress(state.start + _TILE, kept, after[..., -1:], first_rival)

    none_kept, zeros = jnp.full((*order.shape[:-1], size), -1, jnp.int32), jnp.zeros_like(ends)
    first = _Progress(jnp.int32(0), none_kept, zeros, zeros)
    return lax.while_loop(lambda state: is_open(state).any(), take_tile, first).kept


def _settle(alive: jax.Array, beats: jax.Array) -> jax.Array:
    """The greedy answer is the one fixed point of "alive, and no winner beats it"."""

    def one_pass(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return alive & ~(beats & state[0][..., :, None]).any(-2), state[0]

    first = one_pass((alive, alive))
    return lax.while_loop(lambda state: (state[0] != state[1]).any(), one_pass, first)[0]
