"""How much boxes overlap."""

import jax

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import area, intersection, ratio, unfused, unless_zero


def box_iou(a: ArrayInput, b: ArrayInput) -> jax.Array:
    """The intersection over union of every pair of boxes; 0 for two boxes without area.

    Args:
      a: `[*B, M, 4]` as `(x1, y1, x2, y2)`.
      b: `[*B, N, 4]`. The leading axes broadcast.

    Returns:
      `[*B, M, N]`.

    Example:
      >>> box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1], [5, 5, 6, 6]]).tolist()
      [[0.5, 0.0]]
    """
    a, b = check.box_array("a", a, "M"), check.box_array("b", b, "N")
    check.check_broadcast("a and b", a.shape[:-2], b.shape[:-2])
    return _all_pairs(a, b)


@staged
def _all_pairs(a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = a[..., :, None, :], b[..., None, :, :]
    shared = unfused(intersection(a, b))
    return ratio(shared, unless_zero(unfused(area(a)) + unfused(area(b)) - shared))
