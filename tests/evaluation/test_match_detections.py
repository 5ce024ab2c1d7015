"""`match_detections`."""

import jax
import numpy as np
import pytest

from jax_roipool import match_detections
from support import on_every_path, with_odd_values
from support.oracles import evaluation as oracle

pytestmark = pytest.mark.kernels

MASKS = "valid", "truth_valid", "truth_ignored", "truth_crowd"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.rounding
def test_against_numpy(rng, implementation, dtype):
    images, detections, truths = 12, 40, 9
    overlaps = with_odd_values(rng, dtype(rng.integers(11, size=(images, detections, truths)) / 10))
    scores = with_odd_values(rng, np.float32(rng.integers(-5, 5, (images, detections))))
    classes = [rng.integers(3, size=(images, count), dtype="i4") for count in (detections, truths)]
    shares = zip((detections, truths, truths, truths), (0.9, 0.8, 0.3, 0.1), strict=True)
    masks = [rng.random((images, count)) < share for count, share in shares]
    thresholds = dtype([0.7, 0, 0.3, 1, np.nan])

    def match(overlaps, scores, thresholds, classes, masks):
        options = dict(zip(("classes", "truth_classes", *MASKS), classes + masks, strict=True))
        return match_detections(
            overlaps, scores, thresholds, **options, implementation=implementation
        )

    expected = np.array(
        [
            [oracle.match_detections(*own[:2], x, *own[2:4], own[4:]) for x in thresholds]
            for own in zip(overlaps, scores, *classes, *masks, strict=True)
        ]
    )
    for matches in on_every_path(
        implementation, match, overlaps, scores, thresholds, classes, masks
    ):
        np.testing.assert_array_equal(matches.indices, expected[:, :, 0])
        np.testing.assert_array_equal(matches.positive, expected[:, :, 0] >= 0)
        np.testing.assert_array_equal(matches.negative, expected[:, :, 1])


def test_a_crowd_takes_many_and_an_ignored_truth_one(implementation):
    overlaps, options = [[0.6, 0.9]] * 4, {"implementation": implementation}
    for name, negative in ("truth_crowd", [0, 0, 0, 0]), ("truth_ignored", [1, 1, 0, 0]):
        matches = match_detections(overlaps, [1, 2, 3, 4], 0.5, **{name: [0, 1]}, **options)
        assert matches.indices.tolist() == [[-1, -1, -1, 0]]
        assert matches.negative.tolist() == [negative]


@jax.enable_x64()
def test_wide_classes_are_not_cut_short():
    classes = {"classes": np.int64([1, 1 + 2**32]), "truth_classes": np.int64([1 + 2**32])}
    assert match_detections([[1], [1]], [2, 1], [0.5], **classes).indices.tolist() == [[-1, 0]]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 2, 2)])
def test_empty_axes(implementation, shape):
    options = {"implementation": implementation}
    matches = match_detections(np.ones(shape), np.ones(shape[:-1]), [0.5, 0.75], **options)
    assert matches.negative.shape == (*shape[:-2], 2, shape[-2])
    assert matches.negative.all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"thresholds": [50, 75]}, "per cent"),
        ({"thresholds": []}, "at least one"),
        ({"overlaps": np.ones((2, 3))}, "detections come first"),
        ({"overlaps": np.ones(3)}, r"\[\.\.\., D, G\]"),
        ({"classes": [0, 0, 0]}, "got only classes"),
        ({"truth_crowd": [True] * 3}, "truth_crowd must have shape"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        match_detections(
            **{"overlaps": np.ones((3, 2)), "scores": [1, 2, 3], "thresholds": [0.5]} | changes
        )
