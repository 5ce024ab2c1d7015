"""The whole stage as one primitive. Only the CPU has a kernel for all of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._core.arguments import Implementation, Shape
from jax_roipool._core.cells import from_layout
from jax_roipool._core.custom_call import Call, direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._core.rows import take_rows
from jax_roipool._ops.selection.rank import rank
from jax_roipool._ops.selection.suppress import suppress

_REJECTED_SCORE = -1


def _compose(
    probabilities: jax.Array,
    deltas: jax.Array,
    image_info: jax.Array,
    thresholds: jax.Array,
    *,
    anchors: tuple[float, ...],
    stride: int,
    pre_nms_size: int,
    size: int,
    min_size: float,
    corner_deltas: bool,
    channels_last: bool,
    implementation: Implementation,
    **_: Any,
) -> list[jax.Array]:
    """The stage as JAX operations around ranking and suppression, which may be native."""
    first_cell = np.array(anchors, deltas.dtype).reshape(-1, 4)
    scores = from_layout(probabilities, channels_last)[..., len(first_cell) :]
    deltas = from_layout(deltas, channels_last).reshape(*scores.shape, 4)
    *batch, height, width, per_cell = scores.shape
    # Everything below is [*B, H, W, A, (x, y)], or broadcasts to it.
    cells = jnp.stack(jnp.meshgrid(jnp.arange(width), jnp.arange(height)), -1)[:, :, None]
    origins = cells.astype(deltas.dtype) * stride
    info = image_info[..., None, None, None, :]
    image_size, min_side = info[..., 1::-1], min_size * info[..., 2:]

    low, high = first_cell[:, :2] + origins, first_cell[:, 2:] + origins
    if corner_deltas:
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


class Settings(NamedTuple):
    anchors: tuple[float, ...]
    stride: int
    pre_nms_size: int
    threshold: float | None  # None if it is traced; it is the last operand either way
    min_size: float
    corner_deltas: bool
    channels_last: bool
    size: int
    implementation: Implementation


_ATTRIBUTES = [name for name in Settings._fields if name not in ("size", "implementation")]


def _results(probabilities: Any, *_: Any, size: int, **__: Any) -> list[tuple[Shape, Any]]:
    return [((size, 4), probabilities.dtype), ((size,), probabilities.dtype), ((size,), jnp.bool_)]


def _on_cpu(call: Call, *operands: Any, **params: Any) -> Any:
    if params["threshold"] is None:
        return _compose(*operands, implementation="native", **params)
    return direct("jax_roipool_multi_proposal_v1", *_ATTRIBUTES)(call, *operands[:-1], **params)


multi_proposal_p = make_primitive(
    Operator(
        name="multi_proposal",
        kernels={"cpu": _on_cpu},
        results=_results,
        plain=_compose,
        last_operand_rank=0,
        composite=True,
    )
)
