"""Suppression in plain JAX, as a loop over tiles of candidates."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._ops.boxes.geometry import area, intersection
from jax_roipool._ops.boxes.rotated_geometry import paired_iou
from jax_roipool._ops.selection.exact_iou import iou_exceeds
from jax_roipool._ops.selection.indices import (
    append,
    at,
    lengths,
    marked,
    places_of,
    resized,
    sorted_by_group,
)

_TILE = 128
# Candidates are taken this many at a time. Each tile of kept boxes thins out the candidates that
# are left.
_WINDOW = 16 * _TILE
# To keep more boxes than this, testing each group on its own repays a sort by group.
_FEW_KEPT = 2048

# (kept boxes, candidates, threshold) -> whether they overlap too much
Rule = Callable[..., jax.Array]
_LookUp = Callable[[jax.Array], jax.Array]
# (indices [*B, T] of earlier boxes, indices of later boxes) -> [*B, T, T]: whether the earlier box
# beats the later box, that is, would suppress it
_Beats = Callable[[jax.Array, jax.Array], jax.Array]


def overlaps(
    a: jax.Array, b: jax.Array, threshold: jax.Array, inclusive: bool = False
) -> jax.Array:
    return iou_exceeds(
        intersection(a, b, inclusive), area(a, inclusive), area(b, inclusive), threshold
    )


def rotated_overlaps(a: jax.Array, b: jax.Array, threshold: jax.Array) -> jax.Array:
    return paired_iou(a, b) > jnp.maximum(threshold, 0)


def keep(
    rule: Rule,
    boxes: jax.Array,
    indices_for_a_box: Any,
    group_of: _LookUp | None,
    thresholds: jax.Array,
    order: jax.Array,
    size: Any,
) -> jax.Array:
    """Greedy NMS: the first `size` indices of `order` that are kept, then -1.

    The index `i` stands for box `i // indices_for_a_box`, which is in the group `group_of(i)`.
    """
    if 0 in (size, *boxes.shape, *order.shape):
        return jnp.full((*order.shape[:-1], size), -1, jnp.int32)

    def boxes_of(indices: jax.Array) -> jax.Array:
        rows = indices // indices_for_a_box
        return jnp.take_along_axis(boxes, rows[..., None], -2, mode="clip")

    def beats(earlier: jax.Array, later: jax.Array) -> jax.Array:
        a, b = boxes_of(earlier)[..., :, None, :], boxes_of(later)[..., None, :, :]
        exceeds = rule(a, b, thresholds[..., None, None])
        if group_of:
            exceeds &= group_of(earlier)[..., :, None] == group_of(later)[..., None, :]
        return exceeds & (earlier >= 0)[..., :, None]

    if group_of is None or (isinstance(size, int) and size <= _FEW_KEPT):
        return _keep_greedily(order, size, beats)
    return _keep_by_group(order, size, group_of(order), beats)


def _keep_by_group(order: jax.Array, size: Any, groups: jax.Array, beats: _Beats) -> jax.Array:
    """Keeps many boxes, without testing any candidate against other groups' kept boxes.

    Boxes of different groups never suppress each other, so the candidates can be visited one group
    after another. But such a visit cannot tell when the best `size` have been found. So the visit
    takes only the best `2 * size` candidates, and starts again with twice as many until enough
    boxes are kept. That is exact, as a candidate's fate depends only on the candidates before it.
    """
    count = order.shape[-1]
    sorted_groups, sorted_places = sorted_by_group(order, groups, places_of(order))
    candidates = lengths(order)[..., None]

    def kept_among_the_best(limit: jax.Array) -> jax.Array:
        """For each place of `order`, whether it is kept."""
        is_taken = sorted_places < jnp.minimum(limit, candidates)
        places = append(jnp.full_like(order, count), 0, sorted_places, is_taken)
        group = append(jnp.full_like(order, np.iinfo(np.int32).max), 0, sorted_groups, is_taken)
        visited = at(order, places)

        # Each candidate is numbered by its turn in the visit. It then needs testing only against
        # kept boxes whose number is at least that of its group's first candidate.
        def beats_by_turns(earlier: jax.Array, later: jax.Array) -> jax.Array:
            return beats(jnp.where(earlier < 0, -1, at(visited, earlier)), at(visited, later))

        def first_turn_of_group(turn: jax.Array) -> jax.Array:
            return (group < at(group, turn)).sum(-1, jnp.int32, keepdims=True)

        all_turns = jnp.where(visited < 0, -1, places_of(visited))
        turns = _keep_greedily(all_turns, count, beats_by_turns, first_turn_of_group)
        return marked(jnp.where(turns < 0, -1, at(places, turns)), count)

    def has_too_few(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        limit, is_kept = state
        return jnp.any((limit < candidates) & (is_kept.sum(-1, jnp.int32, keepdims=True) < size))

    def take_more(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        limit = jnp.maximum(state[0], jnp.int32(jax.core.min_dim(size, count)))
        limit += jnp.minimum(limit, count - limit)
        return limit, kept_among_the_best(limit)

    _, is_kept = lax.while_loop(has_too_few, take_more, (jnp.int32(0), jnp.zeros_like(order, bool)))
    return append(jnp.full((*order.shape[:-1], size), -1, jnp.int32), 0, order, is_kept)


class _Progress(NamedTuple):
    kept: jax.Array
    found: jax.Array  # how many boxes are kept so far
    # The window's candidates that no kept box has beaten yet, then -1.
    queue: jax.Array


def _keep_greedily(
    order: jax.Array, size: Any, beats: _Beats, group_start: _LookUp = jnp.zeros_like
) -> jax.Array:
    """The first `size` candidates of `order` that no earlier kept box beats, then -1.

    A loop over single boxes would be far too slow, and a table of all pairs too large. So the
    candidates come a window at a time, into a queue. First, the boxes that earlier windows kept
    strike out the candidates that they beat. No kept box then beats any candidate in the queue, so
    the candidates of the queue's first tile need testing only against each other. That tile's
    winners are kept, and strike out more of the queue. Crowded boxes thus leave the queue early,
    and are never tested again.

    `order` has its -1 at the end. No index below `group_start(i)` beats `i` or a later candidate.
    """
    batch = order.shape[:-1]
    window = _WINDOW if not isinstance(size, int) else min(_WINDOW, -(-size // _TILE) * 2 * _TILE)

    def is_open(state: _Progress) -> jax.Array:
        return jnp.any((state.queue[..., :1] >= 0) & (state.found < size))

    def has_more(carry: tuple[jax.Array, _Progress]) -> jax.Array:
        return is_open(carry[1])

    def take_window(carry: tuple[jax.Array, _Progress]) -> tuple[jax.Array, _Progress]:
        start, state = carry
        state = _strike_out_by_kept(state, beats, group_start)
        state = lax.while_loop(is_open, functools.partial(_keep_first_tile, beats=beats), state)
        return start + window, state._replace(queue=_run(order, start + window, window))

    none_kept, zero = jnp.full((*batch, size), -1, jnp.int32), jnp.int32(0)
    first = _Progress(none_kept, jnp.zeros((*batch, 1), jnp.int32), _run(order, zero, window))
    return lax.while_loop(has_more, take_window, (zero, first))[1].kept


def _run(indices: jax.Array, start: jax.Array, length: int) -> jax.Array:
    """`length` indices from `start` on, and -1 past their end."""
    places = start + jnp.arange(length, dtype=jnp.int32)
    return at(indices, jnp.broadcast_to(places, (*indices.shape[:-1], length)))


def _strike_out_by_kept(state: _Progress, beats: _Beats, group_start: _LookUp) -> _Progress:
    """Tests a new queue against the kept boxes, skipping the kept boxes of earlier groups."""
    kept, found, queue = state
    is_of_earlier_group = (kept >= 0) & (kept < group_start(queue[..., :1]))
    first = is_of_earlier_group.sum(-1, jnp.int32, keepdims=True)

    def against_tile(step: jax.Array, queue: jax.Array) -> jax.Array:
        return _unbeaten(queue, _run(kept, first + step * _TILE, _TILE), beats)

    queue = lax.fori_loop(jnp.int32(0), _tiles(found - first), against_tile, queue)
    return state._replace(queue=queue)


def _keep_first_tile(state: _Progress, beats: _Beats) -> _Progress:
    kept, found, queue = state
    tile, rest = queue[..., :_TILE], resized(queue[..., _TILE:], queue.shape[-1])
    is_earlier = places_of(tile)[..., :, None] < places_of(tile)[..., None, :]
    wins = _settle(tile >= 0, beats(tile, tile) & is_earlier)
    return _Progress(
        append(kept, found, tile, wins),
        found + wins.sum(-1, jnp.int32, keepdims=True),
        _unbeaten(rest, jnp.where(wins, tile, -1), beats),
    )


def _unbeaten(queue: jax.Array, rivals: jax.Array, beats: _Beats) -> jax.Array:
    """The queue without the candidates that any of a tile of rivals beats."""
    axis = queue.ndim - 1

    def test_tile(step: jax.Array, alive: jax.Array) -> jax.Array:
        tile = lax.dynamic_slice_in_dim(queue, step * _TILE, _TILE, axis)
        survives = (tile >= 0) & ~beats(rivals, tile).any(-2)
        return lax.dynamic_update_slice_in_dim(alive, survives, step * _TILE, axis)

    tiles = _tiles(lengths(queue))
    alive = lax.fori_loop(jnp.int32(0), tiles, test_tile, jnp.zeros_like(queue, bool))
    return append(jnp.full_like(queue, -1), 0, queue, alive)


def _tiles(counts: jax.Array) -> jax.Array:
    return (counts.max() + _TILE - 1) // _TILE


def _settle(alive: jax.Array, beats: jax.Array) -> jax.Array:
    """Which boxes of a tile win, given whether each box would beat each later box.

    The first guess is that all boxes win. In each next guess, a box wins if no winner of the
    previous guess beats it, until nothing changes. The first box is right from the start, and each
    pass puts at least one more box right. If A beats B and B beats C, the guesses are ABC, then A,
    then AC.
    """

    def one_pass(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return alive & ~(beats & state[0][..., :, None]).any(-2), state[0]

    def has_changed(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        guess, previous = state
        return jnp.any(guess != previous)

    first = one_pass((alive, alive))
    return lax.while_loop(has_changed, one_pass, first)[0]
