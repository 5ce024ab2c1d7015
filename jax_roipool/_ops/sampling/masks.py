"""Pasting masks into their images."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import direct
from jax_roipool._core.division import ratio
from jax_roipool._core.operator import Choice, Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.regions import MAX_MAP_SIDE, nan_where, pooled_type
from jax_roipool._core.rows import take_rows
from jax_roipool._core.staging import staged, standard_promotion
from jax_roipool._ops.boxes.geometry import unfused

# A place that reads only zeros, and has no slope.
_OFF_THE_MASK = -2
_ROWS_IN_A_BAND = 128


def paste_masks(
    masks: ArrayInput,
    boxes: ArrayInput,
    image_size: int | Sequence[int],
    *,
    threshold: ArrayLike | None = None,
    aligned: bool = True,
    valid: ArrayInput | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Resizes each mask to its box, bilinearly, and places it in an image of zeros.

    By detectron2's rule, pixel `x` reads its mask at `(x + 0.5 - x1) / (x2 - x1) * w - 0.5`, with
    zeros outside, and a box without area gives zeros. By torchvision's rule, the mask is padded by
    a cell, the box is grown to match and cut to whole pixels, and the mask is resized to that box.

    Without a threshold it is differentiable in the masks and the boxes. Where a pixel reads exactly
    at cell `i`, the slope is taken between cells `i` and `i + 1`. torchvision's rule has steps, and
    no slope.

    Args:
      masks: `[*B, R, h, w]` probabilities. uint8 and bool count as float32.
      boxes: `[*B, R, 4]` as `(x1, y1, x2, y2)`.
      image_size: the static `(H, W)`.
      threshold: if given, the result is whether a pixel is at least this. The result is false where
        no cell of the mask has weight. No float array of the result's size is held. The threshold
        may be traced.
      aligned: true for detectron2's rule, false for torchvision's.
      valid: `[*B, R]` booleans; false marks padding.
      implementation: `"native"`, `"xla"`, or `None` for native. Only the CPU has a kernel, and only
        with a threshold: otherwise every value means plain JAX.

    Returns:
      `[*B, R, H, W]` of the masks' type, or booleans. Padding gives 0, and a box that is not finite
      gives NaN; with a threshold both give false.

    Raises:
      ValueError: if the shapes do not fit together, or a side of `image_size` is out of range.
      TypeError: if the masks have another type, or `image_size` is traced.

    Examples:
      >>> paste_masks(jnp.ones((1, 2, 2)), [[1, 0, 3, 1]], (2, 4), threshold=0.5)[0].tolist()
      [[False, True, True, False], [False, False, False, False]]
    """
    masks, boxes = check.float_array("masks", masks, or_bytes=True), check.box_array("boxes", boxes)
    if masks.shape[:-2] != boxes.shape[:-1]:
        axes = ", ".join([*map(str, boxes.shape[:-1]), "h", "w"])
        raise ValueError(
            f"masks must have shape [{axes}] to go with boxes of shape {boxes.shape}, but got "
            f"{masks.shape}. Choose each box's class first, so that there is no channel axis."
        )
    size = check.pair("image_size", image_size, check.length)
    for side in size:
        check.check_limit("A side of image_size", side, MAX_MAP_SIDE)
    if threshold is not None:
        threshold = check.threshold("threshold", threshold, check.geometry_type(masks.dtype))
    valid = check.valid_mask(valid, boxes.shape[:-1])
    return _paste(
        masks,
        boxes,
        valid,
        threshold,
        size=size,
        aligned=check.flag("aligned", aligned),
        implementation=check.implementation(implementation),
    )


def _detectron2(low: Any, high: Any, pixels: jax.Array, cells: Any) -> jax.Array:
    """Where each pixel reads the mask along one axis. Outside `(-1, cells)` it reads zeros."""
    has_extent = high > low
    place = ratio(pixels + 0.5 - low, jnp.where(has_extent, high - low, 1)) * cells - 0.5
    return jnp.where(has_extent, place, _OFF_THE_MASK)


def _torchvision(low: Any, high: Any, pixels: jax.Array, cells: Any, *, width: Any) -> jax.Array:
    """Like `_detectron2`, but by torchvision's rule.

    That rule pads the mask by a cell, and grows the box on both axes by the factor by which the
    mask's width has grown.
    """
    reach = unfused((high - low) * 0.5 * ((width + 2) / width))
    first, last = (jnp.trunc((high + low) * 0.5 + side) for side in (-reach, reach))
    step = (cells + 2) / jnp.maximum(last - first + 1, 1)
    place = lax.stop_gradient((pixels - first + 0.5) * step - 1.5)
    return jnp.where((pixels >= first) & (pixels <= last), place, _OFF_THE_MASK)


def _rows_and_fractions(masks: jax.Array, places: jax.Array) -> tuple[jax.Array, jax.Array]:
    places = jnp.clip(places, _OFF_THE_MASK, masks.shape[-2])
    return jnp.floor(places).astype(jnp.int32), (places - jnp.floor(places))[..., None]


@jax.custom_jvp
def _stretch(masks: jax.Array, places: jax.Array) -> jax.Array:
    """Interpolates between rows. A row without weight is not read, in case it holds a NaN."""
    above, fraction = _rows_and_fractions(masks, places)
    below = jnp.where(fraction[..., 0] > 0, above + 1, -1)
    return take_rows(masks, above) * (1 - fraction) + take_rows(masks, below) * fraction


@functools.partial(_stretch.defjvp, symbolic_zeros=True)
@standard_promotion()
def _stretch_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The slope in a place needs the row below even where that row has no weight."""
    (masks, places), (masks_moved, places_moved) = primals, tangents
    moves_masks, moves_places = (not isinstance(x, SymbolicZero) for x in tangents)
    # The differences are taken while the rows are few. Row `i` is the rise from row `i - 1`.
    rises = jnp.diff(jnp.pad(masks, [(0, 0)] * (masks.ndim - 2) + [(1, 1), (0, 0)]), axis=-2)

    def tangent_at(places: jax.Array, moved: jax.Array) -> jax.Array:
        terms = [_stretch(masks_moved, places)] if moves_masks else []
        if moves_places:
            above, _ = _rows_and_fractions(masks, places)
            terms.append(take_rows(rises, above + 1) * moved[..., None])
        return functools.reduce(jnp.add, terms)

    tangent = _in_bands(tangent_at, places, places_moved if moves_places else places)
    return _stretch(masks, places), tangent


def _in_bands(
    rows_at: Callable[[jax.Array, jax.Array], jax.Array], places: jax.Array, moved: jax.Array
) -> jax.Array:
    """`rows_at(places, moved)`, a band of rows at a time, so that a gradient holds only a band."""
    rank, rows = places.ndim - 1, places.shape[-1]
    if not isinstance(rows, int) or rows <= _ROWS_IN_A_BAND:
        return rows_at(places, moved)
    bands = math.ceil(rows / _ROWS_IN_A_BAND)
    length = math.ceil(rows / bands)

    def by_band(array: jax.Array) -> jax.Array:
        padded = jnp.pad(array, [(0, 0)] * rank + [(0, bands * length - rows)])
        return jnp.moveaxis(sharding.reshape(padded, rank, bands, length), rank, 0)

    pieces = lax.map(jax.checkpoint(lambda x: rows_at(*x)), (by_band(places), by_band(moved)))
    joined = sharding.reshape(jnp.moveaxis(pieces, 0, rank), rank, bands * length, pieces.shape[-1])
    return joined[..., :rows, :]


@staged
def _paste(
    masks: jax.Array,
    boxes: jax.Array,
    valid: Any,
    threshold: Any,
    *,
    size: Any,
    aligned: bool,
    implementation: Any,
) -> jax.Array:
    real = check.geometry_type(masks.dtype)
    dtype = pooled_type(masks.dtype)
    valid = jnp.ones(boxes.shape[:-1], bool) if valid is None else valid
    if threshold is not None:
        masks, boxes = lax.stop_gradient((masks, boxes))
    masks, boxes, valid = sharding.agree(
        [masks.astype(real), boxes.astype(real), valid], valid.ndim
    )
    extents = jnp.where(valid[..., None], boxes[..., 2:] - boxes[..., :2], 0)
    live = valid & jnp.isfinite(extents).all(-1)
    boxes = jnp.where(live[..., None], boxes, 0)
    width = jax.core.max_dim(masks.shape[-1], 1)
    rule = _detectron2 if aligned else functools.partial(_torchvision, width=width)

    def places(axis: int) -> jax.Array:
        low, high = boxes[..., 1 - axis, None], boxes[..., 3 - axis, None]
        found = rule(low, high, jnp.arange(size[axis], dtype=real), masks.shape[axis - 2])
        return jnp.where(live[..., None], found, _OFF_THE_MASK)

    down, across = places(0), places(1)
    if threshold is None:
        spoilt = nan_where(valid & ~live, real)[..., None, None]
        return (_resize(masks, down, across) + spoilt).astype(dtype)
    operands = _Pasting(masks, down, across, jnp.broadcast_to(threshold, valid.shape))
    return _threshold_p(operands, Choice(implementation))[0]


def _resize(masks: jax.Array, down: jax.Array, across: jax.Array) -> jax.Array:
    """Stretches the masks across first, while they have few rows, and then down."""
    return _stretch(_stretch(masks.mT, across).mT, down)


class _Pasting(NamedTuple):
    """Each mask is an entry of the batch."""

    masks: jax.Array  # [*B, h, w]
    down: jax.Array  # [*B, H]: where each row of pixels reads the mask
    across: jax.Array  # [*B, W]: where each column of pixels reads the mask
    threshold: jax.Array  # [*B]


def _above_threshold(operands: _Pasting, _: Choice) -> list[jax.Array]:
    masks, down, across, threshold = operands
    rows, columns = _reads_a_cell(down, masks.shape[-2]), _reads_a_cell(across, masks.shape[-1])
    is_above = _resize(masks, down, across) >= threshold[..., None, None]
    return [is_above & rows[..., :, None] & columns[..., None, :]]


def _reads_a_cell(places: jax.Array, cells: Any) -> jax.Array:
    return jnp.logical_and(places > -1, (places < cells) & (cells != 0))


_threshold_p = NamedPrimitive(
    Operator[_Pasting, Choice](
        name="paste_masks",
        batch_rank=lambda operands: operands.threshold.ndim,
        results=lambda x, _: [((x.down.shape[-1], x.across.shape[-1]), jnp.bool_)],
        plain=_above_threshold,
        kernels={"cpu": direct("jax_roipool_paste_v1")},
        composite=True,
    )
)
