"""The evaluator's numbers, against pycocotools, lvis-api and plain loops."""

import numpy as np
import pytest

import jax_roipool as ops
from jax_roipool import Evaluator
from support import cpu_setting, golden, needs_cpu_kernels
from support.oracles import evaluator as oracle
from support.peers import inputs
from support.validation import (
    as_arguments,
    assert_equal_results,
    evaluated,
    images_of,
    recorded_set,
)

pytestmark = pytest.mark.kernels
COCO, LVIS = golden("evaluation_pycocotools"), golden("evaluation_lvis")
BOX = [0, 0, 10, 10]


def assert_as_recorded(actual, recorded):
    """The peers have -1 where we have NaN."""
    np.testing.assert_allclose(actual, np.where(recorded < 0, np.nan, recorded), 0, 1e-6)


@pytest.mark.rounding
@pytest.mark.parametrize("name", COCO)
@pytest.mark.default_cases("native-*", "xla-bbox*")
def test_against_pycocotools(name, implementation):
    kind, arrays = recorded_set(name)
    result = evaluated(arrays, kind=kind, implementation=implementation)
    assert_as_recorded(list(result.numbers.values()), COCO[name]["numbers"])
    assert_as_recorded(result.average_precision, COCO[name]["precisions"][0])
    assert_as_recorded(result.precision, COCO[name]["curves"])
    assert_as_recorded(result.scores, COCO[name]["scores"])


def test_the_keys_of_the_numbers():
    def keys(**settings):
        return ", ".join(Evaluator(1, **settings).compute().numbers)

    precisions = "AP, AP50, AP75, AP small, AP medium, AP large"
    assert keys() == f"{precisions}, AR1, AR10, AR, AR small, AR medium, AR large"
    assert keys(protocol="lvis") == f"{precisions}, AR, AR small, AR medium, AR large"
    assert keys(protocol="voc") == keys(protocol="voc07") == "AP, AR"
    of_people = "AP, AP50, AP75, AP medium, AP large, AR, AR50, AR75, AR medium, AR large"
    assert keys(kind="keypoints") == of_people


@pytest.mark.rounding
@pytest.mark.parametrize("name", LVIS)
def test_against_lvis_api(name, implementation):
    subsets = {"r": [0, 3], "c": [1, 4], "f": [2, 5]}
    arrays = as_arguments(*inputs.federated(LVIS[name]["seed"]))
    result = evaluated(arrays, protocol="lvis", subsets=subsets, implementation=implementation)
    assert len(result.numbers) == 13
    for key, value in result.numbers.items():
        prefix, _, part = key.partition(" ")
        assert_as_recorded(value, LVIS[name][prefix + part[:1] + "@300" * (prefix == "AR")])
    assert_as_recorded(result.precision, LVIS[name]["curves"])


def crowded_set(rng, images=8, detections=25, truths=8, class_count=4):
    """Unsorted rows on a coarse grid, so that scores and overlaps tie. Some boxes are inverted."""

    def boxes(count):
        low = rng.integers(0, 4, (images, count, 2))
        return np.concatenate([low, low + rng.integers(-1, 8, low.shape)], -1)

    arrays = {"found": boxes(detections), "truth": boxes(truths)}
    arrays["scores"] = np.float32(rng.integers(-5, 20, (images, detections)) / 8)
    arrays["classes"] = rng.integers(class_count, size=(images, detections))
    arrays["truth_classes"] = rng.integers(class_count - 1, size=(images, truths))
    arrays["valid"] = rng.random((images, detections)) < 0.9
    for name, share in [("truth_valid", 0.9), ("truth_crowd", 0.1), ("truth_ignored", 0.2)]:
        arrays[name] = rng.random((images, truths)) < share
    return arrays


def assert_as_the_loops(result, images, protocol, thresholds, limit):
    expected = [oracle.precision_and_recall(images, 4, protocol, x, limit) for x in thresholds]
    np.testing.assert_allclose(result.average_precision, np.array(expected)[:, 0], 0, 1e-12)
    np.testing.assert_allclose(result.recall, np.array(expected)[:, 1], 0, 1e-12)
    assert 0 < result.numbers["AP"] == pytest.approx(np.nanmean(np.array(expected)[:, 0]))
    at_first = images, 4, protocol, thresholds[0], limit
    f1 = oracle.f1_by_score(*at_first)
    best = max(f1, key=lambda score: (round(f1[score], 12), score))
    assert (result.score_threshold, result.f1) == (best, pytest.approx(f1[best]))
    np.testing.assert_array_equal(result.confusion, oracle.confusion(*at_first, best))


@pytest.mark.parametrize("limit", [2, 100])
@pytest.mark.parametrize("protocol", ["coco", "voc", "voc07"])
def test_against_plain_loops(rng, protocol, limit, implementation):
    thresholds = 0.4, 0.25, 1
    settings = {"protocol": protocol, "thresholds": thresholds, "max_detections": limit}
    for _ in range(4):
        arrays = crowded_set(rng)
        result = evaluated(arrays, 4, implementation=implementation, **settings)
        images = [images_of(arrays, i) for i in range(8)]
        assert_as_the_loops(result, images, protocol, thresholds, limit)
        for most in (1, 10) if protocol == "coco" else ():
            recalls = [oracle.precision_and_recall(images, 4, "coco", x, most) for x in thresholds]
            assert result.numbers[f"AR{most}"] == pytest.approx(np.nanmean(np.array(recalls)[:, 1]))


@pytest.mark.parametrize("count", [16, 33])
def test_more_levels_than_a_word_has_bits(rng, count, implementation):
    arrays, thresholds = crowded_set(rng), rng.permutation(np.linspace(0.1, 0.7, count))
    result = evaluated(arrays, 4, thresholds=thresholds, implementation=implementation)
    assert_as_the_loops(result, [images_of(arrays, i) for i in range(8)], "coco", thresholds, 100)
    all_large = evaluated(
        arrays | {"truth_areas": np.full((8, 8), 1e5)},
        4,
        thresholds=thresholds,
        implementation=implementation,
    )
    assert all_large.numbers["AR large"] == all_large.numbers["AR"] > 0
    assert np.isnan(result.numbers["AP50"]) == (not np.isclose(thresholds, 0.5).any())


@pytest.mark.parametrize("protocol", ["coco", "voc07"])
def test_rotated_boxes(rng, protocol):
    arrays = crowded_set(rng, detections=12, truths=5)
    for name in ("found", "truth"):
        arrays[name] = np.float32(
            rng.uniform([0, 0, 3, 3, 0], [3, 3, 8, 8, 180], (*arrays[name].shape[:2], 5))
        )
    images = [images_of(arrays, i) for i in range(8)]
    for image in images:
        iou = np.float64(ops.rotated_box_iou(image["found"], image["truth"])) + 1e-30
        own, theirs = image["found"][:, 2:4].prod(1)[:, None], image["truth"][:, 2:4].prod(1)
        image["overlaps"] = np.where(
            image["truth_crowd"], (own + theirs) / (1 / iou + 1) / own, iou
        )
    result = evaluated(arrays, 4, kind="rotated", protocol=protocol, thresholds=[0.5, 0.3])
    assert_as_the_loops(result, images, protocol, [0.5, 0.3], 100)


@needs_cpu_kernels
@pytest.mark.parametrize("protocol", ["coco", "voc"])
def test_boxes_that_are_not_finite_match_nothing_but_a_boundless_crowd(rng, protocol):
    arrays = crowded_set(rng, images=32)
    for name in ("found", "truth"):
        odd = rng.choice([np.nan, np.inf, -np.inf, 3e38], arrays[name].shape)
        arrays[name] = np.where(rng.random(odd.shape) < 0.05, odd, arrays[name])
    results = [evaluated(arrays, 4, protocol=protocol, implementation=x) for x in ("native", "xla")]
    assert_equal_results(*results)
    assert results[0].numbers["AP"] > 0


@needs_cpu_kernels
@pytest.mark.threads
def test_any_number_of_threads():
    _, arrays = recorded_set()
    with cpu_setting(threads=3):
        assert_as_recorded(evaluated(arrays).precision, COCO["bbox 0"]["curves"])


@pytest.mark.parametrize("dtype", [np.float64])
def test_float64_tells_apart_what_float32_cannot(dtype):
    evaluator = Evaluator(1, thresholds=0.5)
    evaluator.update([[0, 0, 10, 5 - 1e-9], BOX], [0.5, 0.5 + 1e-12], [0, 0], [BOX, BOX], [0, 0])
    result = evaluator.compute()
    assert (result.numbers["AR"], result.score_threshold) == (0.5, 0.5 + 1e-12)


def test_a_given_score_threshold():
    evaluator = Evaluator(2)
    far = [20, 20, 30, 30]
    evaluator.update([BOX, far, far], [0.9, 0.7, 0.2], [0, 0, 1], [BOX, far], [0, 1])
    assert (evaluator.compute().score_threshold, evaluator.compute().f1) == pytest.approx(
        (0.2, 5 / 6)
    )
    result = evaluator.compute(0.7)  # which is above float32(0.7)
    assert (result.score_threshold, result.f1) == (0.7, pytest.approx(1 / 3))
    assert result.confusion.tolist() == [[1, 0, 0], [1, 0, 0], [0, 0, 0]]
    assert evaluator.compute(1e300).f1 == 0
    assert evaluator.compute(1).confusion.tolist() == [[0, 0, 1], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(("limit", "precision", "recall"), [(None, 67 / 101, 2 / 3), (300, 1, 1)])
def test_one_limit_holds_for_precision_and_recall(limit, precision, recall):
    boxes, classes = np.arange(150)[:, None] * 20 + BOX, np.zeros(150, int)
    evaluator = Evaluator(1, max_detections=limit)
    evaluator.update(boxes, np.linspace(1, 0, 150), classes, boxes, classes)
    numbers = evaluator.compute().numbers
    assert (numbers["AP"], numbers["AR"]) == pytest.approx((precision, recall))


def test_ar1_takes_the_best_score_and_not_the_first_row():
    evaluator = Evaluator(1)
    evaluator.update([[50, 50, 60, 60], BOX], [0.1, 0.9], [0, 0], [BOX], [0])
    assert evaluator.compute().numbers["AR1"] == 1


def test_lvis_leaves_an_unchecked_class_out_of_the_confusion():
    evaluator = Evaluator(3, protocol="lvis")
    far = [20, 20, 30, 30]
    lists = {"absent": [2], "incomplete": [0]}
    evaluator.update([BOX, BOX, far], [0.9, 0.8, 0.7], [1, 2, 0], [BOX], [0], **lists)
    assert np.argwhere(evaluator.compute(0).confusion).tolist() == [[0, 2]]


def test_it_agrees_with_the_operators():
    _, arrays = recorded_set()
    del arrays["truth_crowd"]
    arrays["valid"] = ops.box_area(arrays["found"]) >= 0
    labels = {x: arrays[x] for x in ("classes", "valid", "truth_classes", "truth_valid")}
    overlaps = ops.box_iou(arrays["found"], arrays["truth"])
    matches = ops.match_detections(overlaps, arrays["scores"], [0.6], **labels)
    counts = np.bincount(arrays["truth_classes"][arrays["truth_valid"]], minlength=6)
    expected = ops.average_precision(matches, arrays["scores"], arrays["classes"], counts)
    np.testing.assert_allclose(evaluated(arrays, thresholds=0.6).average_precision, expected, 1e-6)
