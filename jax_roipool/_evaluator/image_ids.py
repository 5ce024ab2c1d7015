"""Images' ids as three 32-bit words, which any device can carry.

The first word says what kind of id the image has, and the others are the id's upper and lower half.
Compared word by word, ids are in the order of their values.
"""

from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEFT_OUT, NEGATIVE_ID, OTHER_ID, NO_ID = range(4)
MIXED_IDS = "Pass image_ids with every batch or with none, or repeated images could not be found."


def as_words(ids: Any, arrays: ModuleType) -> Any:
    """`arrays` is NumPy or `jax.numpy`."""
    ids = ids.astype(np.int32) if ids.dtype.itemsize < 4 else ids
    words = arrays.where(ids < 0, NEGATIVE_ID, OTHER_ID), ids >> 16 >> 16, ids
    return arrays.stack([word.astype(np.uint32) for word in words], -1)


def images_that_count(words: NDArray[np.uint32]) -> NDArray[np.intp]:
    """The indices of the images that count, in the order that decides between equal scores.

    That order is by id, or without ids by arrival. Of a repeated id, only the first image counts.
    """
    given = np.flatnonzero(words[:, 0] != LEFT_OUT)
    lacks_id = words[given, 0] == NO_ID
    if lacks_id.all():
        return given
    if lacks_id.any():
        raise ValueError(MIXED_IDS)
    by_id = given[np.lexsort(words[given].T[::-1])]
    is_first = np.append(True, (words[by_id[1:]] != words[by_id[:-1]]).any(1))
    first_arrivals: NDArray[np.intp] = by_id[is_first]
    return first_arrivals
