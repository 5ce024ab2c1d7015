"""The operands and settings of max pooling's primitives."""

from typing import Any, NamedTuple

import jax

from jax_roipool._core.arguments import Implementation, Shape


class Pooling(NamedTuple):
    features: jax.Array  # [*B, N, H, W, C], or channels first
    boxes: jax.Array  # [*B, R, 4]
    image: jax.Array  # [*B, R]: each box's index along N; -1 for padding


class AtArgmax(NamedTuple):
    """For the gather at an argmax, and for that gather's adjoint."""

    array: jax.Array  # shaped like the features for the gather, like the result for the adjoint
    argmax: jax.Array
    # The boxes that the argmax came from. On CUDA they tell each tile of the gradient which bins
    # to look at.
    boxes: jax.Array
    image: jax.Array


class Settings(NamedTuple):
    output_size: tuple[int, int]
    scale: float
    inclusive: bool
    channels_last: bool
    implementation: Implementation
    map_shape: Shape = ()  # the last four axes of the features
    argmax_type: Any = None  # None if pooling returns no argmax
