"""What the CUDA kernels leave to XLA: transposes, sorting boxes by image, and workspaces."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool._core.arguments import geometry_type
from jax_roipool._core.cells import from_layout, to_layout
from jax_roipool._core.custom_call import Call, Kernel
from jax_roipool._core.regions import Grid

# A gradient of this many elements has enough tiles to fill a card.
_FULL_CARD = 2**22
# Fewer channels than a warp has lanes take as many blocks.
_LEAST_CHANNELS = 32
_LEAST_BOXES_IN_A_PART = 32
_MOST_PARTS = 256


def transposing(kernel: Kernel) -> Kernel:
    """Serves both layouts with a channels-last kernel. In a model, XLA can cancel the copies."""

    def in_any_layout(
        call: Call, *operands: jax.Array, channels_last: bool, **params: Any
    ) -> list[jax.Array]:
        is_grid = [operand.ndim == len(call.batch) + 4 for operand in operands]
        moved = [
            from_layout(x, channels_last) if grid else x
            for x, grid in zip(operands, is_grid, strict=True)
        ]
        if len(call.results[0][0]) != 4:
            return list(kernel(call, *moved, **params))
        results = [(Grid.of(shape, channels_last), dtype) for shape, dtype in call.results]
        return [
            to_layout(x, channels_last) for x in kernel(Call(call.batch, results), *moved, **params)
        ]

    return in_any_layout


def tiled_gradient(
    call: Call, target: str, operands: Sequence[jax.Array], image: jax.Array, **attributes: Any
) -> list[jax.Array]:
    """Calls a backward pass whose blocks each own a tile of the results."""
    maps = [Grid(*shape) for shape, _ in call.results]
    images, channels = maps[0].items, maps[0].channels
    cells = sum(images * grid.height * grid.width for grid in maps)
    # With one image, the kernel does not read the order.
    order = image if images == 1 else jnp.argsort(image, stable=True, dtype=jnp.int32)
    workspaces: list[Any] = [((images + 1,), jnp.int32)]
    parts = _parts(math.prod(call.batch) * cells, channels, images, image.shape[-1])
    if parts > 1:
        workspaces.append(((parts, cells, channels), geometry_type(call.results[0][1])))
    return call(target, *operands, order, workspaces=workspaces, **attributes)


def _parts(*sizes: Any) -> int:
    """Among how many blocks a tile's boxes are shared, if a small map would leave the card idle.

    It goes by the shapes alone, so that every card adds in the same order.
    """
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        return 1
    cells, channels, images, boxes = map(int, sizes)
    room = _FULL_CARD // (cells * max(channels, _LEAST_CHANNELS))
    return min(room, boxes // images // _LEAST_BOXES_IN_A_PART, _MOST_PARTS)
