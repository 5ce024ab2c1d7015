"""Pads a batch's NumPy arrays to a few lengths, so that few programs are compiled.

An axis is padded only if all the arrays that have it are on the host. NumPy's arrays are copied in
any case, as the caller may fill them anew while the step still reads them.
"""

import math
from typing import Any

import numpy as np

from jax_roipool._core.arguments import Shape
from jax_roipool._evaluator.batch import Batch
from jax_roipool._evaluator.classes import NO_CLASS

# The fields that share each axis after the images'.
_ROW_AXES = [
    ("scores", "found", "classes", "valid"),
    (
        "truth_classes",
        "truth",
        "truth_valid",
        "truth_crowd",
        "truth_ignored",
        "truth_areas",
        "truth_boxes",
    ),
    ("absent",),
    ("incomplete",),
]
# What marks a row as padding. All other fields are padded with zeros.
_FILLS = {"scores": -np.inf, "truth_classes": NO_CLASS, "absent": -1, "incomplete": -1}


class Padder:
    def __init__(self, rows_are_masks: bool) -> None:
        self._short_lengths = (8, 32, 128) if rows_are_masks else (32, 128)
        self._image_counts: set[int] = set()

    def pad(self, batch: Batch) -> Batch:
        arrays = {
            # An empty array has nothing on its device, and XLA cannot split a call that has one.
            name: array if array.size else np.zeros(array.shape, array.dtype)
            for name, array in batch._asdict().items()
            if array is not None
        }
        on_host = {name for name, array in arrays.items() if isinstance(array, np.ndarray)}
        if not on_host:
            return batch
        images = new_images = batch.scores.shape[:-1]
        if on_host == arrays.keys():
            new_images = (self._image_count(math.prod(images)),)
        lengths: dict[str, int] = {}
        for names in _ROW_AXES:
            if names[0] in arrays and on_host >= arrays.keys() & names:
                lengths |= dict.fromkeys(names, self._row_count(arrays[names[0]].shape[-1]))
        for name in on_host:
            fill = _FILLS.get(name, 0)
            arrays[name] = _padded(arrays[name], images, new_images, lengths.get(name), fill)
        return batch._replace(**arrays)

    def _row_count(self, rows: int) -> int:
        return next((n for n in self._short_lengths if n >= rows), _power_of_two(rows))

    def _image_count(self, images: int) -> int:
        """A short last batch is padded like the batches before it, and reuses their program."""
        count = min((n for n in self._image_counts if n >= images), default=_power_of_two(images))
        self._image_counts.add(count)
        return count


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _padded(array: Any, images: Shape, new_images: Shape, rows: int | None, fill: Any) -> Any:
    own = array.shape[len(images) :]
    new_own = own if rows is None else (rows, *own[1:])
    padded = np.zeros((math.prod(new_images), *new_own), array.dtype)
    if fill:
        padded.fill(fill)
    count = math.prod(images)
    padded[(slice(count), *map(slice, own))] = array.reshape(count, *own)
    return padded.reshape((*new_images, *new_own))
