"""Multi-scale deformable attention (Zhu et al. 2021)."""

import functools
from collections.abc import Sequence
from typing import Any

import jax

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.regions import MAX_LEVELS, MAX_MAP_SIDE
from jax_roipool._core.staging import staged
from jax_roipool._ops.points.primitives import MAX_CELLS, MAX_CHANNELS, weighted_sums


def deformable_attention(
    values: ArrayInput,
    map_sizes: Sequence[Sequence[int]] | ArrayInput,
    points: ArrayInput,
    weights: ArrayInput,
    *,
    implementation: Implementation = None,
) -> jax.Array:
    """The multi-scale deformable attention of Deformable DETR, DINO, RT-DETR and Mask2Former.

    Each of `Q` queries has `M` heads, and each head reads `P` points on each of `L` levels,
    bilinearly, with zeros off the map. Gradients flow to the values, points and weights.

    Args:
      values: `[*B, S, M, D]` floats: the levels' cells, row by row, one level after another.
      map_sizes: the static `(H, W)` of each level, at most 32. Their cells add up to `S`. The sizes
        cannot be symbolic in an export.
      points: `[*B, Q, M, L, P, 2]` as `(x, y)`, from 0 to 1 across a level. A point that is not
        finite makes its head's result NaN, and passes no gradient.
      weights: `[*B, Q, M, L, P]`, usually a softmax over a head's points.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, Q, M, D]` of the values' type: the weighted sum of what each head read.

    Raises:
      TypeError: if the values are not floats, or `map_sizes` is traced or symbolic.
      ValueError: if the shapes do not go together, `S` is over 2^30, or `D` over 2^28.

    Examples:
      >>> values = jnp.array([1.0, 2.0, 3.0, 4.0]).reshape(4, 1, 1)
      >>> points = jnp.array([[0.5, 0.5], [0.0, 0.0]]).reshape(2, 1, 1, 1, 2)
      >>> deformable_attention(values, [(2, 2)], points, jnp.ones((2, 1, 1, 1))).ravel().tolist()
      [2.5, 0.25]
    """
    values, sizes = check.float_array("values", values), _checked_sizes(map_sizes)
    points = check.real_array("points", points, exact_integers=False)
    weights = check.real_array("weights", weights, exact_integers=False)
    if values.ndim < 3:
        raise ValueError(f"values must have shape [..., S, M, D], but got {values.shape}.")
    *batch, cells, heads, channels = values.shape
    if (total := sum(height * width for height, width in sizes)) != cells:
        raise ValueError(
            f"map_sizes {sizes} add up to {total} cells, but values of shape {values.shape} have "
            f"S = {cells}. Their shape must be [..., S, M, D], with an axis for the heads."
        )
    check.check_limit("S of values", cells, MAX_CELLS)
    check.check_limit("D of values", channels, MAX_CHANNELS)
    check.check_limit("S*M of values", cells * heads, check.MAX_INDEX)
    known = (*points.shape[:-5], *points.shape[-4:-2], *points.shape[-1:])
    if points.ndim != len(batch) + 5 or known != (*batch, heads, len(sizes), 2):
        axes = ", ".join(map(str, [*batch, "Q", heads, len(sizes), "P", 2]))
        raise ValueError(
            f"points must have shape [{axes}] to go with values of shape {values.shape} and "
            f"{len(sizes)} map_sizes, but got {points.shape}."
        )
    check.check_shape("weights", weights, points.shape[:-1], "one for each point")
    return _attend(
        values, points, weights, sizes=sizes, implementation=check.implementation(implementation)
    )


def _checked_sizes(map_sizes: Any) -> tuple[tuple[int, int], ...]:
    side = functools.partial(check.integer, low=0, high=MAX_MAP_SIDE)

    def size(name: str, value: Any) -> tuple[int, int]:
        sides = check.several(name, value, side)
        if len(sides) != 2:
            raise ValueError(f"{name} must hold an (H, W) for each level, but got {map_sizes!r}.")
        return sides[0], sides[1]

    sizes = check.several("map_sizes", map_sizes, size)
    check.check_limit("The number of map_sizes", len(sizes), MAX_LEVELS)
    return sizes


@staged
def _attend(
    values: jax.Array, points: jax.Array, weights: jax.Array, *, sizes: Any, implementation: Any
) -> jax.Array:
    one_long_row = values[..., None, :, :, :]
    return weighted_sums(
        one_long_row, points, weights, map_sizes=sizes, implementation=implementation
    )
