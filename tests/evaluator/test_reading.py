"""The table, the figure and the pickle."""

import pickle
import sys

import numpy as np
import pytest

from jax_roipool import Evaluator
from support import ROOT, python_in
from support.validation import assert_equal_results, evaluated, recorded_set


def of_many_classes(count):
    """Class `k` has one truth, and `k % 50` better false detections. The last has no truth."""
    evaluator = Evaluator({k: f"thing {k}" for k in range(count)})
    classes = np.arange(count)[:, None].repeat(50, 1)
    is_true = np.arange(50) == classes % 50
    boxes = np.where(is_true[..., None], [0, 0, 9, 9], [20, 20, 29, 29])
    truth_classes = np.append(np.arange(count - 1), -1)[:, None]
    scores = np.broadcast_to(np.linspace(1, 0.02, 50), classes.shape)
    evaluator.update(boxes, scores, classes, np.tile([0, 0, 9, 9], (count, 1, 1)), truth_classes)
    return evaluator.compute()


def test_the_table():
    evaluator = Evaluator({5: "cat", 2: "dog", 9: "x" * 40}, protocol="voc")
    boxes = [[0, 0, 9, 9], [20, 20, 29, 29]]
    evaluator.update(boxes, [0.75, 0.5], [5, 5], boxes, [5, 2])
    assert str(evaluator.compute(0.5)).splitlines() == [
        "   AP     AR",
        "0.500  0.500",
        "",
        "With scores from 0.5 and overlaps from 0.5, the mean F1 is 0.333.",
        "",
        "class                            AP     AR  truths  right  wrong",
        "cat                           1.000  1.000       1      1      1",
        "dog                           0.000  0.000       1      0      0",
        "xxxxxxxxxxxxxxxxxxxxxxxxx...      -      -       0      0      0",
    ]


def test_a_table_of_many_classes_has_the_best_and_the_worst():
    lines = str(of_many_classes(51)).splitlines()
    shown = [int(line.split()[1]) for line in lines if line.startswith("thing")]
    assert shown == [*range(10), *range(40, 50)]
    assert "... 30 more, between the best and the worst" in lines
    assert lines[-1].endswith("not shown: 1.")


def test_a_pickle():
    result = evaluated(recorded_set()[1])
    assert all(
        type(x) is float for x in [*result.numbers.values(), result.f1, result.score_threshold]
    )
    loaded = pickle.loads(pickle.dumps(result))
    assert_equal_results(loaded, result)
    assert str(loaded) == str(result)


@pytest.mark.extras
@pytest.mark.parametrize("count", [1, 3, 80])
def test_the_figure(tmp_path, count):
    result = of_many_classes(count)
    figure = result.plot()
    figure.savefig(tmp_path / "figure.png", dpi=30)
    curves, f1, confusion = figure.axes
    assert sum(int(text.get_text()) for text in confusion.texts) == result.confusion.sum()
    if count > 1:
        np.testing.assert_allclose(curves.lines[-1].get_ydata(), np.nanmean(result.precision[0], 0))
        assert f1.lines[0].get_ydata().max() == result.f1


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        Evaluator(1).compute().plot()


def test_the_manual_shows_the_table_that_its_example_prints():
    page = ROOT / "docs/evaluation.md"
    assert f"```text\n{python_in(page)['result']}\n```" in page.read_text()
