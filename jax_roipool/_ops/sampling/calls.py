"""How the samplers make their custom calls. Each sampler's own module names its calls."""

import math

import jax

from jax_roipool._core import native
from jax_roipool._core.custom_call import Call, Kernel, direct, picked, workspace
from jax_roipool._core.regions import Grid
from jax_roipool._ops.pool.cuda_calls import order_and_workspaces, transposing
from jax_roipool._ops.sampling.operands import Moved, Settings, Spread

_GEOMETRY = ("scales", "sampling_ratio", "aligned")
_ATTRIBUTES = (*_GEOMETRY, "channels_last")
_FULL_CARD_BLOCKS = 1024


def reading_kernels(target: str) -> dict[str, Kernel]:
    """One call for both backends. CUDA's kernel takes channels last only."""
    kernel = direct(target, *_ATTRIBUTES)
    return {"cpu": kernel, "cuda": transposing(kernel)}


def adjoint_kernels(cpu_target: str, cuda_target: str) -> dict[str, Kernel]:
    def on_cuda(call: Call, operands: Spread, settings: Settings) -> list[jax.Array]:
        cotangent, regions = operands
        order, workspaces = order_and_workspaces(call, cotangent, regions.image)
        attributes = picked(settings, *_GEOMETRY)
        return call(cuda_target, cotangent, *regions, order, workspaces=workspaces, **attributes)

    return {"cpu": direct(cpu_target, *_ATTRIBUTES), "cuda": transposing(on_cuda)}


def slope_adjoint_kernels(target: str) -> dict[str, Kernel]:
    """On CUDA, a workspace holds each bin's share of its box's gradient."""

    def on_cuda(call: Call, operands: Moved, settings: Settings) -> list[jax.Array]:
        boxes = operands.regions.boxes
        shares = math.prod(boxes.shape[-2:]) * math.prod(settings.output_size)
        room = workspace(shares * boxes.dtype.itemsize)
        arrays = jax.tree.leaves(operands)
        return call(target, *arrays, workspaces=[room], **picked(settings, *_ATTRIBUTES))

    return {"cpu": direct(target, *_ATTRIBUTES), "cuda": transposing(on_cuda)}


def upright_slope_adjoint_kernels(cpu_target: str, cuda_target: str) -> dict[str, Kernel]:
    """On CUDA, if the boxes are too few to fill a card, several blocks share each box."""

    def on_cuda(call: Call, operands: Moved, settings: Settings) -> list[jax.Array]:
        cotangent = Grid(*operands.change.shape[-4:])
        boxes, parts = math.prod(call.batch) * cotangent.items, 1
        if isinstance(boxes, int) and isinstance(cotangent.channels, int):
            pieces = math.prod(
                math.ceil(n / m) for n, m in zip(cotangent[1:], native.sizes.PATCH, strict=True)
            )
            parts = max(min(pieces, _FULL_CARD_BLOCKS // max(boxes, 1)), 1)
        shares = (cotangent.items, parts, 4), operands.regions.boxes.dtype
        arrays = jax.tree.leaves(operands)
        return call(cuda_target, *arrays, workspaces=[shares], **picked(settings, *_ATTRIBUTES))

    return {"cpu": direct(cpu_target, *_ATTRIBUTES), "cuda": transposing(on_cuda)}
