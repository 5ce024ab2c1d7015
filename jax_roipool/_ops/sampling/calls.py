"""What the primitives of the samplers share. Their operands end in boxes, images and levels."""

import functools
from typing import Any, NamedTuple

from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Kernel, Result, direct
from jax_roipool._core.regions import Grid, pooled_shape, pooled_type
from jax_roipool._ops.pool.cuda_calls import transposing

BOX_OPERANDS = 3
ATTRIBUTES = ("scales", "sampling_ratio", "aligned")


class Settings(NamedTuple):
    output_size: tuple[int, int]
    scales: tuple[float, ...]
    sampling_ratio: int
    aligned: bool
    channels_last: bool
    implementation: Implementation
    box_gradients: bool = True


def pooled_results(is_position_sensitive: bool, *operands: Any, **params: Any) -> list[Result]:
    grid = Grid.of(pooled_shape(operands[0], operands[-1], **params), params["channels_last"])
    if is_position_sensitive:
        grid = grid._replace(channels=grid.channels // (grid.height * grid.width))
    return [(grid.shape(params["channels_last"]), pooled_type(operands[0].dtype))]


def reading_kernels(name: str) -> dict[str, Kernel]:
    """One call for both backends, of which CUDA's takes channels last only."""
    kernel = direct(f"jax_roipool_{name}", *ATTRIBUTES, "channels_last")
    return {"cpu": kernel, "cuda": transposing(functools.partial(kernel, channels_last=True))}
