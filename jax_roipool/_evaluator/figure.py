"""An `Evaluation` as a Matplotlib figure."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jax_roipool._evaluator.protocols import CURVE_RECALLS
from jax_roipool._evaluator.table import short_name

if TYPE_CHECKING:
    from jax_roipool._evaluator.evaluation import Evaluation

_MOST_CURVES = 10
_MOST_CONFUSED = 12
_LONGEST_NAME = 16


def draw(result: "Evaluation") -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Evaluation.plot needs Matplotlib: pip install matplotlib") from error
    figure, (curves, f1, confusion) = pyplot.subplots(1, 3, figsize=(15, 5), layout="constrained")
    # Unless the figure is closed, pyplot keeps every epoch's, and a notebook shows it twice.
    pyplot.close(figure)
    _draw_curves(curves, result)
    _draw_f1(f1, result)
    _draw_confusion(confusion, result)
    return figure


def _draw_curves(axes: Any, result: "Evaluation") -> None:
    places = np.flatnonzero(~np.isnan(result.average_precision[0]))
    curves, averages = result.precision[0, places], result.average_precision[0, places]
    if len(places) <= _MOST_CURVES:
        for place, curve, average in zip(places, curves, averages, strict=True):
            name = short_name(result.names[place], _LONGEST_NAME)
            axes.plot(CURVE_RECALLS, curve, label=f"{name}: AP {average:.3f}")
    else:
        for low, share in [(10, "four fifths"), (25, "half")]:
            band = np.percentile(curves, [low, 100 - low], axis=0)
            style = {"color": "C0", "alpha": low / 70, "linewidth": 0}
            axes.fill_between(CURVE_RECALLS, *band, label=f"the middle {share} of them", **style)
    if len(places) > 1:
        label = f"mean of {len(places):,} classes: AP {averages.mean():.3f}"
        axes.plot(CURVE_RECALLS, curves.mean(0), "k", linewidth=2.5, label=label)
    if len(places):
        axes.legend(fontsize="small", reverse=len(places) > _MOST_CURVES)
    title = f"Precision by recall, at an overlap of {result._thresholds[0]:g}"
    axes.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)


def _draw_f1(axes: Any, result: "Evaluation") -> None:
    axes.plot(*result._f1_by_score, "k", drawstyle="steps-post")
    if not np.isnan(result.score_threshold + result.f1):
        label = f"F1 {result.f1:.3f} at a score of {result.score_threshold:.3g}"
        axes.plot(result.score_threshold, result.f1, "o", color="C3", label=label)
        axes.legend(fontsize="small")
    axes.set(title="F1 by score", xlabel="lowest score kept", ylabel="mean F1", ylim=(0, 1.02))
    axes.grid(alpha=0.3)


def _most_confused(confusion: NDArray[np.int64]) -> NDArray[np.intp]:
    """The classes most often mixed up with another class, and then those with other mistakes."""
    right, between = confusion.diagonal()[:-1], confusion[:-1, :-1]
    swaps = between.sum(0) + between.sum(1) - 2 * right
    worst_first = np.lexsort((-confusion[-1, :-1] - confusion[:-1, -1], -swaps))
    return np.sort(worst_first[:_MOST_CONFUSED])


def _draw_confusion(axes: Any, result: "Evaluation") -> None:
    shown, class_count = _most_confused(result.confusion), len(result.names)
    names = [short_name(result.names[place], _LONGEST_NAME) for place in shown]
    groups = [[place] for place in shown]
    title = "Confusion at that score"
    if class_count > len(shown):
        title += f",\nof the {len(shown)} most confused classes"
        names.append(f"{class_count - len(shown):,} others")
        groups.append(list(np.setdiff1d(np.arange(class_count), shown)))
    names.append("none")
    groups.append([class_count])
    rows = np.stack([result.confusion[group].sum(0) for group in groups])
    counts = np.stack([rows[:, group].sum(1) for group in groups], 1)

    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)  # of each row
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    size = "medium" if len(names) <= 6 else "x-small"
    for row, column in np.argwhere(counts):
        count = counts[row, column]
        text = str(count) if count < 10_000 else f"{count / 1000:.0f}k"
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, text, color=colour, fontsize=size, ha="center", va="center")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(title=title, xlabel="detected as", ylabel="truth")
