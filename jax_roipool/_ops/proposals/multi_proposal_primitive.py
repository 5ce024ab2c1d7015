"""The whole stage as one primitive. Only the CPU has a kernel for all of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core.arguments import Implementation
from jax_roipool._core.cells import from_layout
from jax_roipool._core.custom_call import Call, Result, picked
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.rows import take_rows
from jax_roipool._ops.selection.rank import rank
from jax_roipool._ops.selection.suppress import suppress

_REJECTED_SCORE = -1


class Stage(NamedTuple):
    probabilities: jax.Array  # [*B, H, W, 2A], or channels first
    deltas: jax.Array  # [*B, H, W, 4A], or channels first
    image_info: jax.Array  # [*B, 3]: height, width and scale
    thresholds: jax.Array  # [*B]


class Settings(NamedTuple):
    anchors: tuple[float, ...]  # the corners of the first cell's anchors
    stride: int
    pre_nms_size: int
    threshold: float | None  # for the CPU's kernel; None if the threshold is traced
    min_size: float
    corner_deltas: bool
    channels_last: bool
    size: int
    implementation: Implementation


def _compose(stage: Stage, settings: Settings) -> list[jax.Array]:
    """The stage as JAX operations around ranking and suppression, which may be native."""
    probabilities, deltas, image_info, thresholds = stage
    stride, size, pre_nms_size = settings.stride, settings.size, settings.pre_nms_size
    channels_last, implementation = settings.channels_last, settings.implementation
    first_cell = np.array(settings.anchors, deltas.dtype).reshape(-1, 4)
    scores = from_layout(probabilities, channels_last)[..., len(first_cell) :]
    deltas = from_layout(deltas, channels_last).reshape(*scores.shape, 4)
    *batch, height, width, per_cell = scores.shape
    # Everything below is [*B, H, W, A, (x, y)], or broadcasts to it.
    cells = jnp.stack(jnp.meshgrid(jnp.arange(width), jnp.arange(height)), -1)[:, :, None]
    origins = cells.astype(deltas.dtype) * stride
    info = image_info[..., None, None, None, :]
    image_size, min_side = info[..., 1::-1], settings.min_size * info[..., 2:]

    low, high = first_cell[:, :2] + origins, first_cell[:, 2:] + origins
    if settings.corner_deltas:
        low, high = low + deltas[..., :2], high + deltas[..., 2:]
    else:
        side = high - low + 1
        centre = deltas[..., :2] * side + (low + (side - 1) / 2)
        reach = (jnp.exp(deltas[..., 2:]) * side - 1) / 2
        low, high = centre - reach, centre + reach
    last = image_size - 1
    low, high = (jnp.maximum(jnp.where(x > last, last, x), 0) for x in (low, high))
    small = (high - low + 1 < min_side).any(-1, keepdims=True)
    growth = jnp.where(small, min_side / 2, 0)
    # A cell is padding from int(image_size / stride) on; XLA's division is not exact enough.
    rejected = (small | (origins + stride > image_size)).any(-1)

    count = height * width * per_cell
    boxes = jnp.concatenate([low - growth, high + growth], -1).reshape(*batch, count, 4)
    scores = jnp.where(rejected, _REJECTED_SCORE, scores).reshape(*batch, count)
    considered = jax.core.min_dim(pre_nms_size, count) if pre_nms_size > 0 else count
    kept = suppress(
        boxes,
        None,
        rank(scores, None, considered, implementation),
        thresholds,
        size=size,
        inclusive=True,
        implementation=implementation,
    )
    found = jnp.maximum((kept >= 0).sum(-1, keepdims=True), 1)
    rows = take_rows(kept, jnp.arange(size, dtype=jnp.int32) % found, -1)
    valid = take_rows(~rejected.reshape(*batch, count), kept)
    return [take_rows(boxes, rows), take_rows(scores, rows, _REJECTED_SCORE), valid]


def _results(stage: Stage, settings: Settings) -> list[Result]:
    """The boxes, their scores, and whether each is valid."""
    size, real = settings.size, stage.probabilities.dtype
    return [((size, 4), real), ((size,), real), ((size,), jnp.bool_)]


def _on_cpu(call: Call, stage: Stage, settings: Settings) -> list[jax.Array]:
    if settings.threshold is None:
        return _compose(stage, settings)
    names = [name for name in Settings._fields if name not in ("size", "implementation")]
    arrays = stage.probabilities, stage.deltas, stage.image_info
    return call("jax_roipool_multi_proposal_v1", *arrays, **picked(settings, *names))


multi_proposal_p = NamedPrimitive(
    Operator[Stage, Settings](
        name="multi_proposal",
        batch_rank=lambda stage: stage.thresholds.ndim,
        results=_results,
        plain=_compose,
        kernels={"cpu": _on_cpu},
        composite=True,
    )
)
