"""The assignment problem. `cpp/common/targets/one_to_one.h` explains the algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import Call, workspace
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._core.staging import staged
from jax_roipool._ops.targets.matches import (
    Matches,
    positive_or_negative,
    truth_mask,
    valid_first,
)

# The kernels' workspace, for each row and each truth.
_BYTES_PER_ITEM = 32
# Prices and distances stay under 2^35 times the largest cost. Huge costs are scaled by this.
_SCALE = 2.0**-40


def match_one_to_one(
    costs: ArrayInput,
    *,
    truth_valid: ArrayInput | None = None,
    implementation: Implementation = None,
) -> Matches:
    """The Hungarian matching of DETR's loss and of trackers: the pairs of least total cost.

    No row or truth is used twice, and as many pairs as possible are made. If that is all of the
    rows or all of the valid truths, their total cost is the least; of equal totals any may be
    returned. A row without a match is `negative`. It passes no gradient.

    Args:
      costs: `[*B, R, G]`, of which either may be the larger. One that is not finite forbids its
        pair. The kernels add them up in float64, and `"xla"` in float32 unless they are float64.
      truth_valid: `[*B, G]` booleans; false marks padding, whose costs do not count. The leading
        axes broadcast to those of `costs`, so a decoder's layers can share it.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `Matches`.

    Raises:
      ValueError: if `costs` has fewer than two axes, or `truth_valid` does not fit it.

    Examples:
      >>> match_one_to_one([[1, 2], [1, 9], [5, 5]]).indices.tolist()
      [1, 0, -1]
    """
    costs = check.real_array("costs", costs)
    if costs.ndim < 2:
        raise ValueError(f"costs must have shape [..., R, G], but got {costs.shape}.")
    *batch, rows, truths = costs.shape
    check.check_limit("R + G of costs", rows + truths, check.MAX_INDEX - 1)
    valid = truth_mask(truth_valid, (*batch, truths))
    return _match(costs, valid, implementation=check.implementation(implementation))


@staged
def _match(costs: jax.Array, valid: Any, *, implementation: Implementation) -> Matches:
    *batch, _, truths = costs.shape
    valid = jnp.broadcast_to(True if valid is None else valid, (*batch, truths))
    operands = sharding.agree([lax.stop_gradient(costs), valid], len(batch))
    return positive_or_negative(_match_p.bind(*operands, implementation=implementation)[0])


class _Pairs(NamedTuple):
    """The matching so far, and the prices that prove it best."""

    owner: jax.Array  # of each task, or -1
    task_of: jax.Array  # each agent, or -1
    task_price: jax.Array
    agent_price: jax.Array


class _Search(NamedTuple):
    agent: jax.Array  # whose costs to read next; -1 when the search has ended
    task: jax.Array  # the one that was settled last
    length: jax.Array  # its distance; infinite if nothing more can be reached
    distance: jax.Array
    reached_from: jax.Array
    is_settled: jax.Array


def _match_plainly(costs: jax.Array, valid: jax.Array) -> list[jax.Array]:
    if 0 in costs.shape:
        return [jnp.full(costs.shape[:-1], -1, jnp.int32)]
    return [sharding.over_batch(_match_one_problem, valid.ndim - 1)(costs, valid)]


def _match_one_problem(costs: jax.Array, valid: jax.Array) -> jax.Array:
    rows, columns = costs.shape
    truths, count = valid_first(valid), valid.sum(dtype=jnp.int32)
    truths_are_agents = count <= rows
    tasks = jnp.arange(jax.core.max_dim(rows, columns), dtype=jnp.int32)
    largest = jnp.where(valid & jnp.isfinite(costs), abs(costs), 0).max()
    scale = jnp.where(largest > np.finfo(costs.dtype).max * _SCALE, _SCALE, 1).astype(costs.dtype)

    def truth_at(place: jax.Array) -> jax.Array:
        return truths.at[place].get(mode="fill", fill_value=-1, wrap_negative_indices=False)

    def costs_of(agent: jax.Array) -> jax.Array:
        row = jnp.where(truths_are_agents, tasks, agent)
        truth = truth_at(jnp.where(truths_are_agents, agent, tasks))
        given = costs.at[row, truth].get(
            mode="fill", fill_value=np.inf, wrap_negative_indices=False
        )
        return jnp.where(jnp.isfinite(given), scale * given, jnp.inf)

    def add_agent(agent: jax.Array, pairs: _Pairs) -> _Pairs:
        search = _search(agent, pairs, costs_of)
        return _hand_on_tasks(_repriced(pairs, agent, search), search)

    nobody, zeros = jnp.full_like(tasks, -1), jnp.zeros_like(tasks, costs.dtype)
    agents = jnp.minimum(count, jnp.int32(rows))
    pairs = lax.fori_loop(jnp.int32(0), agents, add_agent, _Pairs(nobody, nobody, zeros, zeros))
    return truth_at(jnp.where(truths_are_agents, pairs.owner, pairs.task_of)[:rows])


def _search(
    newcomer: jax.Array, pairs: _Pairs, costs_of: Callable[[jax.Array], jax.Array]
) -> _Search:
    """Dijkstra's search for the nearest free task."""

    def settle_one(search: _Search) -> _Search:
        start = search.length - pairs.agent_price[search.agent]
        via_agent = start + costs_of(search.agent) - pairs.task_price
        is_nearer = ~search.is_settled & (via_agent < search.distance)
        distance = jnp.where(is_nearer, via_agent, search.distance)
        unsettled = jnp.where(search.is_settled, jnp.inf, distance)
        length = unsettled.min()
        # Of equally near tasks a free one is best, as it ends the search.
        task = lax.argmax(jnp.where(unsettled == length, 1 + (pairs.owner < 0), 0), 0, jnp.int32)
        return _Search(
            jnp.where(length < jnp.inf, pairs.owner[task], -1),
            task,
            length,
            distance,
            jnp.where(is_nearer, search.agent, search.reached_from),
            search.is_settled | (lax.iota(jnp.int32, distance.shape[0]) == task),
        )

    far = jnp.full_like(pairs.task_price, jnp.inf)
    first = _Search(
        newcomer, newcomer, jnp.zeros((), far.dtype), far, pairs.owner, jnp.zeros_like(far, bool)
    )
    return lax.while_loop(lambda search: search.agent >= 0, settle_one, first)


def _repriced(pairs: _Pairs, newcomer: jax.Array, search: _Search) -> _Pairs:
    is_found = search.length < jnp.inf
    length = jnp.where(is_found, search.length, 0)
    gain = jnp.where(is_found & search.is_settled, length - search.distance, 0)
    agent_price = pairs.agent_price + jnp.where(pairs.task_of < 0, 0, gain[pairs.task_of])
    return pairs._replace(
        task_price=pairs.task_price - gain, agent_price=agent_price.at[newcomer].set(length)
    )


def _hand_on_tasks(pairs: _Pairs, search: _Search) -> _Pairs:
    """Walks the chain back from its end. The newcomer had no task, which ends the walk."""

    def hand_on(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        task, owner, task_of = state
        agent = search.reached_from[task]
        return task_of[agent], owner.at[task].set(agent), task_of.at[agent].set(task)

    end = jnp.where(search.length < jnp.inf, search.task, -1)
    first: tuple[jax.Array, ...] = end, pairs.owner, pairs.task_of
    _, owner, task_of = lax.while_loop(lambda state: state[0] >= 0, hand_on, first)
    return pairs._replace(owner=owner, task_of=task_of)


def _kernel(call: Call, costs: jax.Array, valid: jax.Array) -> list[jax.Array]:
    room = workspace(_BYTES_PER_ITEM * sum(costs.shape[-2:]))
    return call("jax_roipool_one_to_one_v1", costs, valid, workspaces=[room])


_match_p = make_primitive(
    Operator(
        name="match_one_to_one",
        kernels={"cpu": _kernel, "cuda": _kernel},
        results=lambda costs, *_, **__: [(costs.shape[-2:-1], jnp.int32)],
        plain=_match_plainly,
        last_operand_rank=1,
    )
)
