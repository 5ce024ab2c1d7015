"""The two forms of pooling's argmax.

The wide form is int32, counts cells through all the images, and is -1 for no cell. The narrow form
is uint16, counts within the box's own image, and is 65,535 for no cell. The narrow form halves the
memory that is kept for the backward pass.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core.arguments import Shape
from jax_roipool._core.cells import along_boxes
from jax_roipool._core.regions import Grid

WIDE, NARROW = np.dtype(np.int32), np.dtype(np.uint16)
_NONE = 65_535


def cells_in_an_image(map_shape: Shape, channels_last: bool) -> Any:
    grid = Grid.of(map_shape, channels_last)
    return grid.height * grid.width


def least_type(cells: Any) -> np.dtype[Any]:
    return NARROW if isinstance(cells, int) and cells < _NONE else WIDE


def to_narrow(argmax: jax.Array, image: jax.Array, cells: int) -> jax.Array:
    return jnp.where(argmax < 0, _NONE, argmax - along_boxes(image) * cells).astype(NARROW)


def to_wide(argmax: jax.Array, image: jax.Array, cells: Any) -> jax.Array:
    if argmax.dtype == WIDE:
        return argmax
    return jnp.where(argmax == _NONE, -1, argmax.astype(WIDE) + along_boxes(image) * cells)
