"""An `Evaluation` as text."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jax_roipool._evaluator.evaluation import Evaluation

# With more classes than this, half of the table's rows go to the best and half to the worst.
_MOST_ROWS = 20
_NUMBERS_IN_A_LINE = 6
_LONGEST_NAME = 28


def short_name(name: str, longest: int = _LONGEST_NAME) -> str:
    return name if len(name) <= longest else f"{name[: longest - 3]}..."


def as_text(result: "Evaluation") -> str:
    return "\n".join([*_numbers(result), "", _working_point(result), "", *_by_class(result)])


def _fraction(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}"


def _aligned(rows: list[list[str]], left: int = 0) -> list[str]:
    """The first `left` columns are aligned to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust] * left + [str.rjust] * (len(widths) - left)
    return [
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))
        for row in rows
    ]


def _numbers(result: "Evaluation") -> Iterator[str]:
    """Names above their values."""
    names = list(result.numbers)
    in_a_line = 5 if "AR50" in names else _NUMBERS_IN_A_LINE
    if len(names) > in_a_line:  # precisions and recalls then have lines of their own
        groups = [[name for name in names if name.startswith(x)] for x in ("AP", "AR")]
    else:
        groups = [names]
    for group in groups:
        for first in range(0, len(group), in_a_line):
            line = group[first : first + in_a_line]
            yield from _aligned([line, [_fraction(result.numbers[name]) for name in line]])


def _working_point(result: "Evaluation") -> str:
    if math.isnan(result.score_threshold):
        return "There is no best score, as there are no detections or no truths."
    return (
        f"With scores from {result.score_threshold:.3g} and overlaps from "
        f"{result._thresholds[0]:g}, the mean F1 is {_fraction(result.f1)}."
    )


def _by_class(result: "Evaluation") -> list[str]:
    confusion, first = result.confusion, result._thresholds[0]
    truths, right = confusion[:-1].sum(1), confusion.diagonal()[:-1]
    precision = result.average_precision.mean(0)
    fractions = {"AP": precision, f"AP{100 * first:g}": result.average_precision[0]}
    if len(result._thresholds) == 1:
        fractions = {"AP": precision}
    fractions["AR"] = result.recall.mean(0)
    counts = {"truths": truths, "right": right, "wrong": confusion[:, :-1].sum(0) - right}

    def row(place: int) -> list[str]:
        return [
            short_name(result.names[place]),
            *(_fraction(column[place]) for column in fractions.values()),
            *(f"{column[place]:,}" for column in counts.values()),
        ]

    shown, footnotes = np.arange(len(truths)), []
    if len(shown) > _MOST_ROWS:
        shown = np.argsort(-precision, kind="stable")[: np.count_nonzero(truths)]
        if without_truths := len(truths) - len(shown):
            footnotes = [f"Classes without truths, which are not shown: {without_truths:,}."]
    half, hidden = _MOST_ROWS // 2, len(shown) - _MOST_ROWS
    if hidden > 0:
        shown = np.concatenate([shown[:half], shown[-half:]])
    lines = _aligned([["class", *fractions, *counts], *map(row, shown.tolist())], left=1)
    if hidden > 0:
        lines.insert(1 + half, f"... {hidden:,} more, between the best and the worst")
    return lines + footnotes
