"""Boxes as their sides' distances from a point, which anchor-free detectors predict."""

import jax
import jax.numpy as jnp

from jax_roipool._core import arguments as check
from jax_roipool._core import sharding
from jax_roipool._core.arguments import ArrayInput
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes.geometry import are_finite, differentiable_where


def encode_distances(boxes: ArrayInput, points: ArrayInput) -> jax.Array:
    """`(x - x1, y - y1, x2 - x, y2 - y)`, which are all positive for a point inside its box.

    Args:
      boxes: `[..., 4]` as `(x1, y1, x2, y2)`.
      points: `[..., 2]` as `(x, y)`, broadcast against `boxes`.

    Returns:
      `[..., 4]`.

    Raises:
      ValueError: if the shapes do not fit together.

    Examples:
      >>> encode_distances([0, 0, 10, 6], [4, 1]).tolist()
      [4.0, 1.0, 6.0, 5.0]
    """
    return _code(*_checked("boxes", boxes, points), decodes=False)


def decode_distances(distances: ArrayInput, points: ArrayInput) -> jax.Array:
    """The boxes whose left, top, right and bottom sides are at these distances from the points.

    Args:
      distances: `[..., 4]`, in the points' units.
      points: `[..., 2]` as `(x, y)`, broadcast against `distances`.

    Returns:
      `[..., 4]` as `(x1, y1, x2, y2)`.

    Raises:
      ValueError: if the shapes do not fit together.

    Examples:
      >>> decode_distances([4, 1, 6, 5], [4, 1]).tolist()
      [0.0, 0.0, 10.0, 6.0]
    """
    return _code(*_checked("distances", distances, points), decodes=True)


def _checked(name: str, rows: ArrayInput, points: ArrayInput) -> tuple[jax.Array, jax.Array]:
    rows, points = check.box_array(name, rows, ""), check.box_array("points", points, "", numbers=2)
    check.check_broadcast(f"{name} and points", rows.shape[:-1], points.shape[:-1])
    return rows, points


@staged
def _code(rows: jax.Array, points: jax.Array, *, decodes: bool) -> jax.Array:
    def formula(rows: jax.Array, twice: jax.Array) -> jax.Array:
        points, far = twice[..., :2], rows[..., 2:]
        return jnp.concatenate(
            [points - rows[..., :2], far + points if decodes else far - points], -1
        )

    both = sharding.broadcast_together(rows, jnp.concatenate([points, points], -1))
    return differentiable_where(are_finite(*both), formula, *both)
