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

# The most elements that the partial sums of split tiles take. A gradient of this size also has
# enough tiles to fill a card.
_MOST_PARTIAL_SUMS = 2**22
# The size that is assumed for a symbolic batch.
_TYPICAL_BATCH = 16


def transposing(kernel: Kernel) -> Kernel:
    """Serves both layouts with a channels-last kernel. In a model, XLA can cancel the copies."""

    def in_any_layout(call: Call, operands: Any, settings: Any) -> Sequence[jax.Array]:
        channels_last = settings.channels_last

        def with_channels_last(operand: jax.Array) -> jax.Array:
            has_channels = operand.ndim == len(call.batch) + 4
            return from_layout(operand, channels_last) if has_channels else operand

        moved = jax.tree.map(with_channels_last, operands), settings._replace(channels_last=True)
        if len(call.results[0][0]) != 4:
            return kernel(call, *moved)
        results = [(Grid.of(shape, channels_last), dtype) for shape, dtype in call.results]
        return [to_layout(x, channels_last) for x in kernel(call.giving(*results), *moved)]

    return in_any_layout


def order_and_workspaces(
    call: Call, cotangent: jax.Array, image: jax.Array
) -> tuple[jax.Array, list[Result]]:
    """The order of the boxes by image, and the workspaces, for a tiled backward pass.

    In such a pass, each block of threads owns a tile of the gradient.
    """
    maps = [Grid(*shape) for shape, _ in call.results]
    images = maps[0].items
    # With one image, the kernel does not read the order.
    order = image if images == 1 else jnp.argsort(image, stable=True, dtype=jnp.int32)
    return order, [((images + 1,), jnp.int32), _workspace_of_the_plan(call, maps, cotangent)]


def _workspace_of_the_plan(call: Call, maps: Sequence[Grid], cotangent: jax.Array) -> Result:
    """The size depends on the shapes alone, so that every card adds in the same order."""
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
