"""The assignment problem. `cpp/common/targets/one_to_one.h` explains the algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import native, sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import Call, workspace
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.rows import take_rows
from jax_roipool._core.staging import staged
from jax_roipool._ops.targets.matches import MAX_TRUTHS, Matches, entry_mask
from jax_roipool._ops.targets.one_to_one_xla import match_plainly


def match_one_to_one(
    costs: ArrayInput,
    *,
    valid: ArrayInput | None = None,
    truth_valid: ArrayInput | None = None,
    max_cost: ArrayLike | None = None,
    implementation: Implementation = None,
) -> Matches:
    """The Hungarian matching of DETR's loss and of trackers: the pairs of least total cost.

    No row or truth is used twice. As many pairs as possible are made, and the cheapest such
    matching is returned; of equally cheap matchings, any may be. A row without a match is
    `negative`.

    Costs are added up in float64. The highest cost may be as large as you like, such as 1e30 for
    "only if there is no other way", and the small costs still count.

    Args:
      costs: `[*B, R, G]` floats, integers or booleans, of which either side may be the larger. A
        cost that is not finite forbids its pair.
      valid: `[*B, R]` booleans; a row marked false is neither positive nor negative.
      truth_valid: `[*B, G]` booleans; false marks padding, whose costs do not count. The leading
        axes of both masks broadcast to those of `costs`, so a decoder's layers can share them.
      max_cost: if given, a pair must cost less than this, and the matching has the least sum of
        `cost - max_cost`, whatever its number of pairs. That is the `cost_limit` of `lap`, which
        trackers use. It may be traced.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `Matches`.

    Raises:
      ValueError: if `costs` has fewer than two axes, a mask does not fit it, or it holds integers
        of over 32 bits without `jax_enable_x64`.

    Examples:
      >>> match_one_to_one([[1, 2], [1, 9], [5, 5]]).indices.tolist()
      [1, 0, -1]
      >>> match_one_to_one([[0.05, 0.75], [0.75, jnp.inf]], max_cost=0.8).indices.tolist()
      [0, -1]
    """
    costs = _exact_array("costs", costs)
    if costs.ndim < 2:
        raise ValueError(f"costs must have shape [..., R, G], but got {costs.shape}.")
    *batch, rows, truths = costs.shape
    check.check_limit("R + G of costs", rows + truths, MAX_TRUTHS)
    if max_cost is not None:
        dtype = check.geometry_type(costs.dtype)
        if jnp.issubdtype(costs.dtype, jnp.integer):
            dtype = _exact_array("max_cost", max_cost).dtype
        max_cost = check.threshold("max_cost", max_cost, dtype)
    return _match(
        costs,
        entry_mask("valid", valid, (*batch, rows)),
        entry_mask("truth_valid", truth_valid, (*batch, truths)),
        max_cost,
        implementation=check.implementation(implementation),
    )


def _exact_array(name: str, value: Any) -> jax.Array:
    """Booleans and wide integers stay as they are, as float32 would round the latter."""
    array = check.any_array(name, value)
    is_wide = jnp.issubdtype(array.dtype, jnp.integer) and array.dtype.itemsize >= 4
    return array if is_wide or array.dtype == bool else check.real_array(name, array)


@staged
def _match(
    costs: jax.Array, valid: Any, truth_valid: Any, max_cost: Any, *, implementation: Implementation
) -> Matches:
    *batch, rows, truths = costs.shape
    problem = _Problem(
        lax.stop_gradient(costs),
        jnp.broadcast_to(True if valid is None else valid, (*batch, rows)),
        jnp.broadcast_to(True if truth_valid is None else truth_valid, (*batch, truths)),
        jnp.broadcast_to(jnp.inf if max_cost is None else max_cost, batch),
    )
    problem = sharding.agree(problem, len(batch))
    [indices] = _match_p(
        problem, _Settings(valid is not None, max_cost is not None, implementation)
    )
    return Matches(indices, indices >= 0, problem.valid & (indices < 0))


class _Problem(NamedTuple):
    costs: jax.Array  # [*B, R, G]
    valid: jax.Array  # [*B, R]
    truth_valid: jax.Array  # [*B, G]
    limit: jax.Array  # [*B]


class _Settings(NamedTuple):
    has_padding: bool  # if not, `valid` is all true
    has_limit: bool
    implementation: Implementation


def _reduced_to(
    solve: Callable[[jax.Array, jax.Array], jax.Array], problem: _Problem, settings: _Settings
) -> list[jax.Array]:
    """Reduces the problem to float costs and valid truths alone, and has `solve` match those.

    With a limit, a pair that is not allowed costs exactly the limit. Such a pair gains nothing and
    loses nothing, and is dropped afterwards.
    """
    costs, valid, truth_valid, limit = problem
    if not jnp.issubdtype(costs.dtype, jnp.floating):
        costs = costs.astype(np.float32 if costs.dtype == bool else np.float64)
    if settings.has_padding:
        costs = jnp.where(valid[..., None], costs, jnp.inf)
    if not settings.has_limit:
        return [solve(costs, truth_valid)]
    limit = limit.astype(costs.dtype)[..., None, None]
    is_allowed = jnp.isfinite(costs) & (costs < limit) & truth_valid[..., None, :]
    filler = jnp.where(is_allowed.any(-1, keepdims=True), limit, jnp.inf)
    indices = solve(jnp.where(is_allowed, costs, filler), is_allowed.any(-2))
    return [jnp.where(take_rows(is_allowed, indices[..., None])[..., 0], indices, -1)]


def _kernel(call: Call, problem: _Problem, settings: _Settings) -> list[jax.Array]:
    def solve(costs: jax.Array, valid: jax.Array) -> jax.Array:
        room = workspace(native.sizes.ASSIGNMENT_ITEM_BYTES * sum(costs.shape[-2:]))
        return call("jax_roipool_one_to_one_v1", costs, valid, workspaces=[room])[0]

    with jax.enable_x64():
        return _reduced_to(solve, problem, settings)


def _plain(problem: _Problem, settings: _Settings) -> list[jax.Array]:
    with jax.enable_x64():
        return _reduced_to(match_plainly, problem, settings)


_match_p = NamedPrimitive(
    Operator[_Problem, _Settings](
        name="match_one_to_one",
        batch_rank=lambda problem: problem.limit.ndim,
        results=lambda problem, _: [(problem.costs.shape[-2:-1], jnp.int32)],
        plain=_plain,
        kernels={"cpu": _kernel, "cuda": _kernel},
    )
)
