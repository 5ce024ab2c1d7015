"""A data set's classes: its own ids, their names, and each id's place in the results."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jax_roipool._core import arguments as check

# Wider integers are clipped to these two values, so neither can be an id. NO_CLASS also marks
# padding.
NO_CLASS, _TOO_LARGE = -(2**31), 2**31 - 1
# The confusion matrix of this many classes takes 7 GB.
MOST_CLASSES = 30_000
_LONGEST_TABLE = 1 << 20


def _class_id(name: str, value: Any) -> int:
    return check.integer(name, value, NO_CLASS + 1, _TOO_LARGE - 1)


def _class_ids(name: str, value: Any) -> list[int]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list of class ids, but got {value!r}.")
    return [_class_id(f"Each id in {name}", item) for item in value]


class Classes:
    def __init__(self, given: Any) -> None:
        is_count = not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
        if is_count:
            given = range(check.integer("classes", given, high=MOST_CLASSES))
        elif not isinstance(given, Mapping):
            given = list(given)
            if any(isinstance(item, str) for item in given):
                raise TypeError(
                    "classes must be a count, a list of ids, or a mapping from ids to names, but "
                    "got names alone. Pass dict(enumerate(names))."
                )
        self.ids = np.array(_class_ids("classes", given), np.int64)
        self.names = [str(x) for x in (given.values() if isinstance(given, Mapping) else self.ids)]
        check.integer("The number of classes", len(self.ids), high=MOST_CLASSES)
        self._sorted, self._places, counts = np.unique(self.ids, True, return_counts=True)
        if counts.max() > 1:
            raise ValueError(f"classes has the id {self._sorted[counts.argmax()]} more than once.")

    def places(self, ids: NDArray[Any]) -> NDArray[np.int32]:
        """Each id's place in the order that was given, and -1 for an unknown id."""
        lowest, span = self._sorted[0], self._sorted[-1] - self._sorted[0] + 1
        if span > _LONGEST_TABLE:
            nearest = np.searchsorted(self._sorted, ids).clip(max=len(self._sorted) - 1)
            is_known = self._sorted[nearest] == ids
            return np.where(is_known, self._places[nearest], -1).astype(np.int32)
        table = np.full(span + 2, -1, np.int32)  # ten times as fast as the search
        table[self._sorted - lowest + 1] = self._places
        places: NDArray[np.int32] = table.take(ids.astype(np.int64) - (lowest - 1), mode="clip")
        return places

    def subset(self, name: str, given: Any) -> NDArray[np.int32]:
        ids = np.unique(np.array(_class_ids(name, given), np.int64))
        places = self.places(ids)
        if (places < 0).any():
            raise ValueError(f"{name} has the class {ids[places.argmin()]}, {self.is_unknown()}.")
        return places

    def is_unknown(self) -> str:
        """The end of a message about an id."""
        lowest, highest = self._sorted[[0, -1]]
        return (
            f"which is not among the {len(self.ids)} classes, with ids from {lowest} to {highest}"
        )
