"""Suppression of indices `r * K + k`, whose boxes are looked up only when they are visited."""

from typing import Any

import jax

from jax_roipool._ops.nms.xla import keep, overlaps


def suppress(
    boxes: jax.Array, thresholds: jax.Array, order: jax.Array, *, classes: Any, size: Any
) -> list[jax.Array]:
    *batch, rows, per_row, _ = boxes.shape
    sharing = classes if per_row == 1 else 1
    flat = boxes.reshape(*batch, rows * per_row, 4)
    return [
        keep(overlaps, flat, lambda i: i // sharing, lambda i: i % classes, thresholds, order, size)
    ]
