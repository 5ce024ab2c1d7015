"""The assignment problem in plain JAX. It is the kernels' algorithm, and needs 64-bit mode.

The items of the smaller side, rows or truths, are the agents, and the others are the tasks. Agents
join one at a time. A search finds the cheapest chain from the newcomer to a free task, and the
tasks are then handed on along that chain. `cpp/common/targets/one_to_one.h` explains the method.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_roipool._core.sharding import over_batch
from jax_roipool._ops.selection.indices import put
from jax_roipool._ops.targets.matches import fold_valid_truths, valid_first

_TRUTHS_IN_A_STEP = 16


class _Survey(NamedTuple):
    """Which rows and valid truths have a finite cost, and the range of those costs."""

    rows: jax.Array
    truths: jax.Array
    lowest: jax.Array
    highest: jax.Array
    next_highest: jax.Array


class _Pairs(NamedTuple):
    """The matching so far, and the prices that prove it best."""

    owner: jax.Array  # each task's agent, or -1
    task_of: jax.Array  # each agent's task, or -1
    task_price: jax.Array
    agent_price: jax.Array


class _Search(NamedTuple):
    agent: jax.Array  # whose costs to read next; -1 when the search has ended
    task: jax.Array  # the task that was settled last
    length: jax.Array  # that task's distance
    distance: jax.Array
    reached_from: jax.Array
    is_settled: jax.Array


def match_plainly(costs: jax.Array, valid: jax.Array) -> jax.Array:
    if 0 in costs.shape:
        return jnp.full(costs.shape[:-1], -1, jnp.int32)
    indices: jax.Array = over_batch(_match_one_problem, valid.ndim - 1)(costs, valid)
    return indices


def _match_one_problem(costs: jax.Array, valid: jax.Array) -> jax.Array:
    """Runs one loop with the truths as the agents, and one with the rows as the agents.

    The smaller side is known only at run time. The loop for the larger side takes no step.
    """
    survey = _survey(costs, valid)
    rows, truths = (live.sum(dtype=jnp.int32) for live in (survey.rows, survey.truths))
    tariff = _tariff(survey, jnp.minimum(rows, truths))
    of_rows = _assign(
        valid_first(survey.truths),
        jnp.where(truths <= rows, truths, 0),
        survey.rows,
        lambda truth: tariff(costs[:, truth]),
    ).owner
    of_truths = _assign(
        valid_first(survey.rows),
        jnp.where(truths <= rows, 0, rows),
        survey.truths,
        lambda row: tariff(costs[row]),
    ).task_of
    indices = jnp.maximum(of_rows, of_truths)
    is_allowed = jnp.isfinite(jnp.take_along_axis(costs, indices[:, None], 1, mode="clip"))
    return jnp.where(is_allowed[:, 0], indices, -1)


def _survey(costs: jax.Array, valid: jax.Array) -> _Survey:
    def take_truths(survey: _Survey, truths: jax.Array) -> _Survey:
        columns = jnp.take(costs, truths, 1, mode="clip")
        is_allowed = jnp.isfinite(columns) & (truths >= 0)
        highest = jnp.maximum(survey.highest, columns.max(where=is_allowed, initial=-jnp.inf))
        below = columns.max(where=is_allowed & (columns < highest), initial=-jnp.inf)
        earlier = jnp.where(survey.highest < highest, survey.highest, survey.next_highest)
        return _Survey(
            survey.rows | is_allowed.any(1),
            put(survey.truths, jnp.where(truths < 0, valid.shape[0], truths), is_allowed.any(0)),
            jnp.minimum(survey.lowest, columns.min(where=is_allowed, initial=jnp.inf)),
            highest,
            jnp.maximum(below, earlier),
        )

    far = jnp.full((), jnp.inf, costs.dtype)
    nothing = _Survey(jnp.zeros(costs.shape[0], bool), jnp.zeros_like(valid), far, -far, -far)
    return fold_valid_truths(valid, _TRUTHS_IN_A_STEP, take_truths, nothing)


def _tariff(survey: _Survey, pairs: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """The costs as the search adds them up: the kernels' `Tariff`."""

    def out_of_reach(lowest: jax.Array, highest: jax.Array) -> jax.Array:
        spread = jnp.where(highest > lowest, highest - lowest, jnp.maximum(abs(highest), 1))
        return highest + 2 * spread * pairs

    lowest, highest, next_highest = (x.astype(jnp.float64) for x in survey[2:])
    lowered = jnp.minimum(highest, out_of_reach(lowest, next_highest))
    ceiling = jnp.where(next_highest > lowest, lowered, highest)
    scale = jnp.where(jnp.maximum(ceiling, -lowest) > 2.0**900, 2.0**-100, 1)
    forbidden = out_of_reach(scale * lowest, scale * ceiling)
    return lambda x: jnp.where(jnp.isfinite(x), scale * jnp.minimum(x, ceiling), forbidden)


def _assign(
    agents: jax.Array,
    count: jax.Array,
    is_task: jax.Array,
    costs_of: Callable[[jax.Array], jax.Array],
) -> _Pairs:
    """Gives each of the first `count` agents a task."""

    def add_agent(place: jax.Array, pairs: _Pairs) -> _Pairs:
        # Under `vmap` this also runs for problems that are done, and must then end at once.
        newcomer = jnp.where(place < count, agents[place], -1)
        search = _search(newcomer, pairs, lambda x: jnp.where(is_task, costs_of(x), jnp.inf))
        return _hand_on_tasks(_repriced(pairs, newcomer, search), search)

    sides = is_task.shape, agents.shape
    nobody = _Pairs(*(jnp.full(n, -1, jnp.int32) for n in sides), *map(jnp.zeros, sides))
    pairs: _Pairs = lax.fori_loop(jnp.int32(0), count, add_agent, nobody)
    return pairs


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
        merit = jnp.where(unsettled == length, 1 + (pairs.owner < 0), 0).astype(jnp.int32)
        task = lax.argmax(merit, 0, jnp.int32)
        return _Search(
            pairs.owner[task],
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
    gain = jnp.where(search.is_settled, search.length - search.distance, 0)
    agent_price = pairs.agent_price + jnp.where(pairs.task_of < 0, 0, gain[pairs.task_of])
    return pairs._replace(
        task_price=pairs.task_price - gain, agent_price=agent_price.at[newcomer].set(search.length)
    )


def _hand_on_tasks(pairs: _Pairs, search: _Search) -> _Pairs:
    """Walks the chain back from its end. The newcomer had no task, which ends the walk."""

    def hand_on(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        task, owner, task_of = state
        agent = search.reached_from[task]
        return task_of[agent], owner.at[task].set(agent), task_of.at[agent].set(task)

    first: tuple[jax.Array, ...] = search.task, pairs.owner, pairs.task_of
    _, owner, task_of = lax.while_loop(lambda state: state[0] >= 0, hand_on, first)
    return pairs._replace(owner=owner, task_of=task_of)
