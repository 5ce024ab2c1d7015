"""Large images: tiles that cover one, and the tiles' detections as those of the whole image."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.order import saturated_int32
from jax_roipool._core.rows import take_rows
from jax_roipool._core.staging import staged
from jax_roipool._ops.selection.indices import Sized
from jax_roipool._ops.selection.multiclass_nms import Detections
from jax_roipool._ops.selection.owners import Ordered, tile_owners_p
from jax_roipool._ops.selection.rank import rank
from jax_roipool._ops.selection.unions import unions

_MOST_TILES = 2**24
# Which of a box's four numbers are its left and top side.
_IS_LOW_SIDE = np.array([True, True, False, False])


def grid_tiles(
    image_size: int | Sequence[int], size: int | Sequence[int], overlap: int | Sequence[int]
) -> NDArray[np.int32]:
    """Tiles of one size that cover an image, row by row.

    The step from tile to tile is `size - overlap`. The last tile of an axis is moved back to end at
    the image's edge. Where the image is shorter than `size`, so are the tiles.

    Args:
      image_size: `(height, width)` in pixels, or one int for both.
      size: a tile's `(height, width)` in pixels, or one int for both.
      overlap: how many pixels a tile shares with its neighbour, as `(height, width)` or one int for
        both. `merge_tiles` can join an object's pieces only where tiles overlap.

    Returns:
      A NumPy array `[T, 4]` of int32, as `(x1, y1, x2, y2)`.

    Raises:
      ValueError: if a size is not positive, `overlap` is negative or not less than `size`, or there
        would be over 2^24 tiles.
      TypeError: if an argument is traced, or is not of integers.

    Examples:
      >>> grid_tiles((100, 250), 100, 20).tolist()
      [[0, 0, 100, 100], [80, 0, 180, 100], [150, 0, 250, 100]]
    """
    lengths = check.pair("image_size", image_size, check.integer)
    sides = check.pair("size", size, check.integer)
    shared = check.pair("overlap", overlap, functools.partial(check.integer, low=0))
    if shared[0] >= sides[0] or shared[1] >= sides[1]:
        raise ValueError(f"overlap must be less than size, but got {overlap} and {size} pixels.")
    height, width = map(min, sides, lengths)
    # Each axis has one more tile than these ranges list: the tile at the image's edge.
    tops = range(0, lengths[0] - height, sides[0] - shared[0])
    lefts = range(0, lengths[1] - width, sides[1] - shared[1])
    count = (len(tops) + 1) * (len(lefts) + 1)
    check.check_limit("The number of tiles of this size and overlap", count, _MOST_TILES)
    x, y = np.meshgrid([*lefts, lengths[1] - width], [*tops, lengths[0] - height])
    return np.stack([x, y, x + width, y + height], -1, dtype=np.int32).reshape(-1, 4)


def merge_tiles(
    boxes: ArrayInput,
    scores: ArrayInput,
    classes: ArrayInput,
    tiles: ArrayInput,
    iou_threshold: ArrayLike,
    *,
    size: int | None = None,
    valid: ArrayInput | None = None,
    implementation: Implementation = None,
) -> Detections:
    """The detections of a whole image, from those of its overlapping tiles.

    Boxes are moved into the image, and clipped to their tiles.

    1. Two boxes are compared only where both of their tiles saw the image: their overlap is the IoU
       of each box cut to the other's tile. So tiles that do not overlap share no boxes.
    2. By that overlap, and within each class, boxes are kept as in `nms`. A kept box owns itself,
       and every box that it is the first to suppress.
    3. Each side of a kept box moves to the farthest such side of the boxes that it owns, if that
       lies beyond the kept box's tile. So a box grows only by what its own tile could not see.

    The returned boxes and scores are differentiable, with the choice of boxes held fixed.

    Args:
      boxes: `[*B, T, R, 4]` as `(x1, y1, x2, y2)` in each tile's own pixels. A box that has no area
        inside its tile is padding.
      scores: `[*B, T, R]`. NaN and `-inf` mark padding.
      classes: `[*B, T, R]` integers. A negative class marks padding.
      tiles: `[T, 4]` or `[*B, T, 4]` in the image's pixels, of any sizes. A pass over the whole
        image can be one of the tiles, and a tile of no area is padding.
      iou_threshold: a kept box suppresses a later one whose overlap with it is greater than this.
        It may be traced.
      size: the length of the result; `T * R` by default, and it may be larger.
      valid: `[*B, T, R]` booleans; false marks padding.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists. On a GPU, only the
        sort is a kernel.

    Returns:
      `Detections` in the image's pixels, whose `indices` are `tile * R + row`.

    Raises:
      ValueError: if the shapes do not fit together, `iou_threshold` is not in `[0, 1]`, or `size`
        is not positive.
      TypeError: if `classes` are not integers, or `size` is traced.

    Examples:
      >>> tiles = [[0, 0, 100, 100], [80, 0, 180, 100]]
      >>> boxes = [[[60, 10, 100, 30]], [[0, 12, 50, 30]]]
      >>> merge_tiles(boxes, [[0.9], [0.8]], [[0], [0]], tiles, 0.5, size=1).boxes.tolist()
      [[60.0, 10.0, 130.0, 30.0]]
    """
    boxes, scores = check.box_array("boxes", boxes, "TR"), check.score_array("scores", scores)
    rows, tiles = boxes.shape[:-1], check.box_array("tiles", tiles, "T")
    check.check_shape("scores", scores, rows, "one entry for each box")
    leading = rows[-2:-1] if tiles.ndim == 2 else rows[:-1]
    check.check_shape("tiles", tiles, (*leading, 4), "one for each tile of boxes")
    count = rows[-2] * rows[-1]
    check.check_limit("T * R of the boxes", count, check.MAX_INDEX)
    return _merge(
        boxes,
        scores,
        check.integer_array("classes", check.any_array("classes", classes), rows),
        tiles,
        check.valid_mask(valid, rows),
        check.iou_threshold(
            "iou_threshold", iou_threshold, check.widest_geometry_type(boxes, tiles)
        ),
        size=count if size is None else check.length("size", size),
        implementation=check.implementation(implementation),
    )


@staged
def _merge(
    boxes: jax.Array,
    scores: jax.Array,
    classes: jax.Array,
    tiles: jax.Array,
    valid: jax.Array | None,
    threshold: Any,
    *,
    size: Any,
    implementation: Implementation,
) -> Detections:
    *batch, tile_count, rows = scores.shape
    count, real = tile_count * rows, jnp.result_type(boxes, tiles)
    tiles = jnp.broadcast_to(tiles[..., None, :].astype(real), boxes.shape)
    valid = jnp.ones(scores.shape, bool) if valid is None else valid
    *by_tile, thresholds = sharding.agree(
        [boxes, tiles, scores, saturated_int32(classes), valid, jnp.broadcast_to(threshold, batch)],
        len(batch),
    )
    boxes, tiles, scores, classes, valid = (
        sharding.reshape(x, len(batch), count, *x.shape[len(batch) + 2 :]) for x in by_tile
    )
    boxes = boxes + jnp.concatenate([tiles[..., :2]] * 2, -1)
    boxes = jnp.where(_lies_beyond(boxes, tiles), tiles, boxes)

    has_area = ((boxes[..., 2:] > boxes[..., :2]) & (tiles[..., 2:] > tiles[..., :2])).all(-1)
    ranked = lax.stop_gradient(scores.astype(check.geometry_type(scores.dtype)))
    takes_part = valid & has_area & (classes >= 0) & (ranked > -jnp.inf)
    with_tiles = lax.stop_gradient(jnp.concatenate([boxes, tiles], -1))
    order = rank(ranked, takes_part, count, implementation)
    kept, owners = tile_owners_p(
        Ordered(with_tiles, classes, thresholds, order), Sized(size, implementation)
    )
    farthest = unions(boxes, owners, size)
    is_unseen = _lies_beyond(farthest, take_rows(tiles, kept))
    return Detections(
        boxes=jnp.where(is_unseen, farthest, take_rows(boxes, kept)),
        scores=take_rows(scores, kept, -jnp.inf),
        classes=take_rows(classes, kept, -1),
        indices=kept,
        valid=kept >= 0,
    )


def _lies_beyond(boxes: jax.Array, tiles: jax.Array) -> jax.Array:
    """For each side of a box, whether it is outside the same side of its tile."""
    return jnp.where(_IS_LOW_SIDE, boxes < tiles, boxes > tiles)
