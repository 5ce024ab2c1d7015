"""The operands and settings of the primitives that sum bilinear reads at points.

Each of `Q` queries has `M` heads, and each head reads `P` points on each of `L` levels. The sums
are `[*B, Q, M, D]`.
"""

from typing import Any, NamedTuple

import jax

from jax_roipool._core.arguments import Implementation


class Reads(NamedTuple):
    """Where the values are read, and how much each read counts. Also used for tangents."""

    points: jax.Array  # [*B, Q, M, L, P, 2]
    weights: jax.Array  # [*B, Q, M, L, P]


class Summed(NamedTuple):
    values: jax.Array  # [*B, H, W, M, D]
    reads: Reads


class Spread(NamedTuple):
    """For the values' gradient, which spreads each sum's cotangent over the cells that it read."""

    cotangent: jax.Array
    reads: Reads


class Moved(NamedTuple):
    """For the sums' tangent when the points and weights move."""

    values: jax.Array
    tangents: Reads
    reads: Reads


class Pulled(NamedTuple):
    """For the gradients of the points and weights."""

    values: jax.Array
    cotangent: jax.Array
    reads: Reads


class Settings(NamedTuple):
    map_shape: tuple[Any, ...]  # the values' H and W
    # The height and width of each level, into which the values' cells are cut. Points then go from
    # 0 to 1 across a level. If this is empty, the map is the only level, and points are multiplied
    # by `scale`. Either way, subtracting `offset` then gives a place in cells.
    map_sizes: tuple[int, ...]
    scale: float
    offset: float
    clips: bool  # whether a point off the map reads the border, and not zeros
    is_weighted: bool  # if not, the weights are all 1
    implementation: Implementation
