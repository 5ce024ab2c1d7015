"""What the poolers' CUDA kernels leave to XLA: transposes, sorting boxes, and workspaces."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_roipool._core import native
from jax_roipool._core.arguments import geometry_type
from jax_roipool._core.cells import from_layout, to_layout
from jax_roipool._core.custom_call import Call, Kernel, Result, workspace
from jax_roipool._core.regions import Grid

# The most elements that the sums of split tiles take. That is also a gradient which fills a card.
_MOST_PARTIAL_SUMS = 2**22
# What a symbolic batch is taken to be.
_TYPICAL_BATCH = 16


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
            to_layout(x, channels_last) for x in kernel(call.giving(*results), *moved, **params)
        ]

    return in_any_layout


def tiled_gradient(
    call: Call,
    target: str,
    operands: Sequence[jax.Array],
    image: jax.Array,
    **attributes: Any,
) -> list[jax.Array]:
    """Calls a backward pass whose blocks each own a tile of the results. The cotangent is first."""
    maps = [Grid(*shape) for shape, _ in call.results]
    images = maps[0].items
    # With one image, the kernel does not read the order.
    order = image if images == 1 else jnp.argsort(image, stable=True, dtype=jnp.int32)
    workspaces = [((images + 1,), jnp.int32), _workspace_of_the_plan(call, maps, operands[0])]
    return call(target, *operands, order, workspaces=workspaces, **attributes)


def _workspace_of_the_plan(call: Call, maps: Sequence[Grid], cotangent: jax.Array) -> Result:
    """It goes by the shapes alone, so that every card adds in the same order."""
    height, width = native.sizes.LEAST_TILE
    tiles = sum(x.items * (x.height // height + 1) * (x.width // width + 1) for x in maps)
    batch = math.prod(call.batch)
    batch = max(batch, 1) if isinstance(batch, int) else _TYPICAL_BATCH
    sums, summed = _MOST_PARTIAL_SUMS // batch, math.prod(cotangent.shape[-4:])
    if isinstance(summed, int):  # a symbolic product could overflow
        sums = min(sums, summed)  # more sums than values would gain nothing
    sum_bytes = geometry_type(cotangent.dtype).itemsize
    of_entry, of_all_parts, of_tile = native.sizes.PLAN_BYTES
    return workspace(of_entry + of_all_parts // batch + of_tile * tiles + sums * sum_bytes)
