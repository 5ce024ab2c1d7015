"""Input as it comes: any ids, order, padding and container; and what is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import Evaluator
from support.validation import assert_equal_results, evaluated, images_of, recorded_set

BOX = [0, 0, 10, 10]
ONE = {"found": [BOX], "scores": [1], "classes": [0], "truth": [BOX], "truth_classes": [0]}
_, ARRAYS = recorded_set()


@pytest.fixture(scope="module")
def clean():
    return evaluated(ARRAYS)


@pytest.mark.parametrize("ids", [[90, 1, 7, 3, 0, 44], [-1, 2**31 - 2, -7, 0, 10**9, 5]])
def test_a_data_sets_own_ids(clean, ids):
    own = {name: np.take(ids, ARRAYS[name]) for name in ("classes", "truth_classes")}
    result = evaluated(ARRAYS | own, dict(zip(ids, "abcdef", strict=True)))
    assert (result.classes.tolist(), result.names) == (ids, list("abcdef"))
    assert_equal_results(result, clean, but=("classes", "names"))


def test_an_unknown_class_is_named_unless_its_row_does_not_count():
    two = {"truth": [BOX, [20, 20, 30, 30]], "truth_classes": [1, 2], "classes": [1]}
    evaluator = Evaluator([1, 2])
    evaluator.update(**ONE | two)
    evaluator.update(**ONE | {"classes": [9], "truth_classes": [9]}, image_valid=False)
    evaluator.update(**ONE | {"classes": [9], "truth_classes": [-1]}, valid=[False])
    evaluator.update(**ONE | {"classes": [9], "scores": [np.nan]}, truth_valid=[False])
    assert evaluator.compute().numbers["AP"] == 0.5
    for wrong, message in [(two, "truth_classes has the class 2"), ({"classes": [7]}, "class 7")]:
        evaluator = Evaluator(2)
        evaluator.update(**ONE | wrong)
        with pytest.raises(ValueError, match=f"{message}, which is not among the 2 classes"):
            evaluator.compute()


def test_a_class_that_lvis_leaves_out_or_that_is_too_wide_is_unknown_too():
    for label in (5, 2**32):
        evaluator = Evaluator(2, protocol="lvis")
        evaluator.update(**ONE | {"classes": [label]}, absent=[], incomplete=[])
        with pytest.raises(ValueError, match="not among the 2 classes"):
            evaluator.compute()


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, jnp.asarray])
def test_images_one_at_a_time_without_padding(clean, form):
    evaluator = Evaluator(6)
    for index in range(24):
        image = images_of(ARRAYS, index)
        if form is not jnp.asarray:  # which would compile for each image
            is_real = {True: image["truth_valid"], False: image["scores"] > -np.inf}
            image = {name: x[is_real["truth" in name]] for name, x in image.items()}
        evaluator.update(**{name: form(array) for name, array in image.items()})
    assert_equal_results(evaluator.compute(), clean)


def test_any_padding_and_any_leading_axes(clean):
    evaluator = Evaluator(6)
    for first, more in [(0, 6), (8, 22), (16, 200)]:
        batch = images_of(ARRAYS, slice(first, first + 8))
        for name, array in batch.items():
            fill = {"classes": -1, "truth_classes": -1}.get(name, 1)
            widths = [(0, 0), (more, 0), *[(0, 0)] * (array.ndim - 2)]
            padded = np.pad(array, widths, constant_values=fill)
            batch[name] = padded.reshape(2, 4, *padded.shape[1:])
        if first:  # as a model's results beside a loader's labels
            batch |= {name: jnp.asarray(batch[name]) for name in ("found", "scores")}
        evaluator.update(**batch)
    assert_equal_results(evaluator.compute(), clean)


@pytest.mark.parametrize(
    "ids",
    [
        np.arange(24) * 2**40 - 2**44,
        np.arange(24, dtype=np.uint64) + (2**63 - 12),
        jnp.arange(-12, 12, dtype=np.int8),
    ],
    ids=["int64", "uint64", "on the device"],
)
def test_ids_decide_ties_and_a_repeated_image_counts_once(rng, clean, ids):
    order = np.concatenate([rng.permutation(24), rng.integers(24, size=8)])
    arrays = images_of(ARRAYS | {"image_ids": ids}, order)
    arrays["classes"][24:] = 99
    assert_equal_results(evaluated(arrays), clean)
    by_arrival = evaluated(images_of(ARRAYS, order[:24]))
    assert by_arrival.numbers["AP"] != clean.numbers["AP"]


def test_an_image_that_is_not_valid_does_not_use_up_its_id(clean):
    arrays = images_of(ARRAYS, np.r_[5, 5, :24])
    arrays |= {"image_ids": np.r_[0, 9, :24], "image_valid": np.arange(26) >= 2}
    assert_equal_results(evaluated(arrays), clean)


def test_masks_of_any_bytes_and_integers():
    _, arrays = recorded_set("segm 0")
    arrays = images_of(arrays, slice(4, 8))
    del arrays["truth_areas"]
    expected = evaluated(arrays, kind="masks")
    assert not np.isnan(list(expected.numbers.values())).any()
    for form in (
        lambda x: np.uint8(255) * x,
        lambda x: jnp.asarray(256 * x),
        lambda x: (np.uint8(2) * x).view(bool),
    ):
        masks = {name: form(arrays[name]) for name in ("found", "truth")}
        assert_equal_results(evaluated(arrays | masks, kind="masks"), expected)


@pytest.mark.parametrize("kind", ["boxes", "rotated", "masks", "keypoints"])
def test_no_detections_and_no_truths(kind):
    shape = {"boxes": BOX, "rotated": [*BOX, 0], "masks": [[1]], "keypoints": [[1, 1, 1]] * 17}[
        kind
    ]

    def update(found, truth):
        people = {"truth_boxes": [BOX] * truth, "truth_areas": [9] * truth}
        rows = [shape] * found, [0.5] * found, [0] * found, [shape] * truth, [0] * truth
        evaluator.update(*rows, **people if kind == "keypoints" else {})
        result = evaluator.compute()
        return result.numbers["AP"], result.score_threshold, result.f1, *result.confusion.ravel()

    evaluator, nan = Evaluator(1, kind=kind), np.nan
    np.testing.assert_equal(update(0, 0), (nan, nan, nan, 0, 0, 0, 0))
    np.testing.assert_equal(update(0, 1), (0, nan, 0, 0, 1, 0, 0))
    np.testing.assert_equal(update(1, 0), (0, 0.5, 0, 0, 1, 1, 0))
    np.testing.assert_equal(update(1, 1)[1:], (0.5, 0.5, 1, 1, 1, 0))
    evaluator.reset()
    np.testing.assert_equal(update(1, 0), (nan, nan, nan, 0, 0, 0, 0))


def test_a_batch_of_no_images(clean):
    evaluator = Evaluator(6)
    for batch in (slice(0), slice(24), slice(0)):
        evaluator.update(**images_of(ARRAYS, batch))
    assert_equal_results(evaluator.compute(), clean)


def test_the_caller_may_reuse_or_delete_its_arrays(clean):
    evaluator = Evaluator(6)
    for first in range(0, 24, 8):
        batch = images_of(ARRAYS | {"image_ids": np.arange(24)}, slice(first, first + 8))
        batch = jax.tree.map(jnp.array if first else np.array, batch)
        evaluator.update(**batch)
        for array in batch.values():
            array.delete() if first else array.fill(0)
    assert_equal_results(evaluator.compute(), clean)


def test_images_of_any_counts_compile_few_programs(rng, caplog):
    evaluator = Evaluator(3, thresholds=0.123)
    with jax.log_compiles():
        for found, truths in rng.integers(101, size=(300, 2)):
            rows = np.ones((found, 4)), np.ones(found), np.zeros(found, int)
            evaluator.update(*rows, np.ones((truths, 4)), np.zeros(truths, int))
        evaluator.compute()
    assert sum(text.startswith("Compiling") for text in caplog.messages) == 4


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"found": [[*BOX, 0]]}, ValueError, r"found must have shape \(1, 4\).*kind='boxes'"),
        ({"truth": [BOX, BOX]}, ValueError, r"truth must have shape \(1, 4\)"),
        ({"scores": 1}, ValueError, "scores must have shape"),
        ({"classes": [0, 0]}, ValueError, "classes must have shape"),
        ({"classes": [0.0]}, TypeError, "classes must hold integers"),
        ({"truth_classes": [[0]]}, ValueError, "truth_classes must have shape"),
        ({"truth_crowd": [0, 1]}, ValueError, "truth_crowd must have shape"),
        ({"truth": [BOX, BOX[:2]]}, ValueError, "truth must be rectangular"),
        ({"valid": np.ma.masked_array([True])}, ValueError, "masked array"),
        ({"image_ids": 3}, ValueError, "with every batch or with none"),
        ({"image_valid": [True]}, ValueError, "image_valid must have shape"),
        ({"absent": [1]}, ValueError, "absent is for protocol='lvis'"),
    ],
)
def test_a_wrong_batch_is_named_and_the_others_are_kept(changes, error, message):
    evaluator = Evaluator(1)
    evaluator.update(**ONE)
    with pytest.raises(error, match=message):
        evaluator.update(**ONE | changes)
    assert evaluator.compute().confusion.tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize(
    ("settings", "changes", "error", "message"),
    [
        ({"protocol": "lvis"}, {"absent": []}, ValueError, "needs incomplete"),
        ({"kind": "keypoints"}, {"truth_boxes": [BOX]}, ValueError, "needs truth_areas"),
        ({"kind": "masks"}, {"found": [[[0.5]]]}, TypeError, "found > 0.5"),
        (
            {"kind": "masks"},
            {"found": [[[1]]], "truth": [[[1, 1]]]},
            ValueError,
            "height and width",
        ),
        ({"kind": "masks"}, {}, ValueError, "found must have shape"),
        ({}, {"image_ids": "a.jpg"}, TypeError, "image_ids must be an array of numbers"),
    ],
)
def test_what_a_kind_or_a_protocol_needs(settings, changes, error, message):
    with pytest.raises(error, match=message):
        Evaluator(1, **settings).update(**ONE | changes)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"classes": 0}, ValueError, "classes must be between 1 and 30,000"),
        ({"classes": [1, 2, 1]}, ValueError, "id 1 more than once"),
        ({"classes": ["cat"]}, TypeError, r"dict\(enumerate\(names\)\)"),
        ({"classes": {"cat": 1}}, TypeError, "Each id in classes must be an int"),
        ({"kind": "bbox"}, ValueError, "kind must be 'boxes' or"),
        ({"thresholds": [50]}, ValueError, "per cent"),
        ({"thresholds": [0]}, ValueError, "above 0"),
        ({"area_bounds": (9, 1)}, ValueError, "two rising areas"),
        ({"sigmas": [0.1]}, ValueError, "sigmas are for kind='keypoints'"),
        ({"subsets": {"rare": [3]}}, ValueError, r"subsets\['rare'\] has the class 3"),
        ({"subsets": {"small": [0]}}, ValueError, "cannot have the name 'small'"),
    ],
)
def test_wrong_settings(settings, error, message):
    with pytest.raises(error, match=message):
        Evaluator(**{"classes": 2} | settings)


def test_it_cannot_be_traced():
    for update in (lambda x: {"scores": x}, lambda _: {}):
        with pytest.raises(TypeError, match="call update outside"):
            jax.jit(lambda x, f=update: Evaluator(1).update(**ONE | f(x)))(np.ones(1))
