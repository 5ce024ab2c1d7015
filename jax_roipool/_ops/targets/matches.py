"""What the matchers share: their result, and visiting only the valid truths."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Shape
from jax_roipool._core.rows import take_selected
from jax_roipool._core.staging import result_type
from jax_roipool._ops.selection.indices import append, lengths, places_of

_State = TypeVar("_State")
# This limit leaves room for the last step of `fold_valid_truths`.
MAX_TRUTHS = check.MAX_INDEX - 16


@result_type
class Matches(NamedTuple):
    """The result of the matchers. A row that is neither positive nor negative is to be ignored.

    Attributes:
      indices: `[*B, R]` int32: each positive row's truth, and -1 for the others.
      positive: `[*B, R]` booleans.
      negative: `[*B, R]` booleans.
    """

    indices: jax.Array
    positive: jax.Array
    negative: jax.Array

    def take(self, array: ArrayInput, fill: ArrayLike = 0) -> jax.Array:
        """Each row's entry of `[*B, G, ...]`, and `fill` where not positive. Differentiable."""
        return take_selected(self.indices, self.positive, array, fill)


def entry_shape(name: str, value: Any, shape: Shape) -> Shape:
    """The shape for an array with an entry for each row or truth. Its leading axes broadcast."""
    given = check.any_array(name, value).shape
    fits = 0 < len(given) <= len(shape) and given[-1] == shape[-1]
    pairs = zip(given[::-1], shape[::-1], strict=False)
    return given if fits and all(ours in (1, theirs) for ours, theirs in pairs) else shape


def entry_mask(name: str, value: Any, shape: Shape) -> jax.Array | None:
    return None if value is None else check.valid_mask(value, entry_shape(name, value, shape), name)


def valid_first(valid: jax.Array, spare: int = 0) -> jax.Array:
    """The indices of the valid truths in order, and then -1, with `spare` extra entries of -1."""
    nothing = jnp.full((*valid.shape[:-1], valid.shape[-1] + spare), -1, jnp.int32)
    return append(nothing, 0, places_of(valid), valid)


def fold_valid_truths(
    valid: jax.Array, in_a_step: int, take: Callable[[_State, jax.Array], _State], state: _State
) -> _State:
    """Calls `take(state, indices)` for the valid truths, a few at a time and in order.

    The indices are `[*B, in_a_step]`, with -1 where an image has no more. So nothing is held for
    every pair of a row and a truth, and the time goes with the most truths that an image has.
    """
    if 0 in valid.shape:
        return state
    order = valid_first(valid, in_a_step)

    def step(index: jax.Array, state: _State) -> _State:
        return take(state, lax.dynamic_slice_in_dim(order, index * in_a_step, in_a_step, -1))

    steps = (lengths(order).max() + in_a_step - 1) // in_a_step
    last: _State = lax.fori_loop(jnp.int32(0), steps, step, state)
    return last


def rows_at(table: jax.Array, indices: jax.Array) -> jax.Array:
    """Rows of `[*B, G, N]`; an index of -1 gives an arbitrary row."""
    return jnp.take_along_axis(table, indices[..., None], -2, mode="clip")
