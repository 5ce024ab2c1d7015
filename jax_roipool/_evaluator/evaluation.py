"""The evaluator's result. Pickles hold its fields by name, so none is ever renamed."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jax_roipool._evaluator import figure, table


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What an `Evaluator` found, as Python numbers and NumPy arrays. It can be pickled.

    `print` gives the numbers and a table by class. There are `T` thresholds and `K` classes, each
    in the order in which they were given. Whatever has no truths behind it is NaN.

    Attributes:
      numbers: the protocol's numbers, such as `"AP"` and `"AR small"`, as floats for a logger.
      classes: `[K]`, the ids.
      names: a name for each class: the one that was given, or else its id.
      average_precision: `[T, K]`, over all areas.
      recall: `[T, K]`, over all areas.
      precision: `[T, K, 101]`: the best precision at each recall from 0 to 1 or beyond. It is 0
        past the last recall that is reached.
      scores: `[T, K, 101]`: the score at which each recall is reached, and 0 past the last.
      score_threshold: the lowest score that `f1` and `confusion` keep. Unless `compute` was given a
        threshold, it is the score of the highest `f1`, and the highest of such scores.
      f1: the mean F1 of the classes that have truths. It is at the first of the thresholds, over
        all areas, and of the detections within `max_detections`.
      confusion: `[K + 1, K + 1]` counts of the detections that `f1` keeps, matched by the
        protocol's rule but with the classes left out. A row is a truth's class, a column a
        detection's, and the last row and column are "none". Ignored truths, and what matches them,
        are left out.
    """

    numbers: dict[str, float]
    classes: NDArray[np.int64]
    names: list[str]
    average_precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    precision: NDArray[np.float64]
    scores: NDArray[np.float64]
    score_threshold: float
    f1: float
    confusion: NDArray[np.int64]
    _thresholds: tuple[float, ...]
    _f1_by_score: NDArray[np.float64]  # [2, N]: falling scores, and the F1 at each

    def __repr__(self) -> str:
        return table.as_text(self)

    def plot(self) -> Any:
        """A Matplotlib figure of the curves, F1 by score, and the confusion matrix.

        Save it with `.savefig(path)`, or let a notebook show it. With many classes, the figure
        shows the curves' spread, and the confusion of the classes with the most mistakes.

        Raises:
          ImportError: if Matplotlib is not installed.
        """
        return figure.draw(self)
