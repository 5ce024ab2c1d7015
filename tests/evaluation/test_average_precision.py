"""`average_precision`. The evaluator's tests hold it to pycocotools."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jax_roipool import Matches, average_precision, export_checks
from support import host_mesh, lower_for, on_every_path
from support.oracles import evaluation as oracle


@pytest.fixture
def average(implementation):
    return functools.partial(average_precision, implementation=implementation)


def random_problem(rng, images, levels, detections, classes):
    outcomes = rng.choice(3, (images, levels, detections), p=[0.4, 0.5, 0.1])
    matches = Matches(np.zeros(outcomes.shape, "i4"), outcomes == 0, outcomes == 1)
    labels = rng.integers(-1, classes, (images, detections), "i4")
    counts = np.bincount(labels[labels >= 0], minlength=classes)
    return matches, np.float32(rng.integers(-20, 20, labels.shape)), labels, np.int32(counts)


def expected_for(matches, scores, classes, counts):
    return [
        [
            oracle.average_precision(*(x[classes == k] for x in (true, false, scores)), count)
            for k, count in enumerate(counts)
        ]
        for true, false in zip(*(np.moveaxis(x, -2, 0) for x in matches[1:]), strict=True)
    ]


@pytest.mark.kernels
@pytest.mark.threads
@pytest.mark.every_jax
@pytest.mark.rounding
def test_against_numpy(rng, implementation, average):
    """There are more thresholds than a byte has bits, and the last class has no truths."""
    *problem, counts = random_problem(rng, 10, 9, 64, 5)
    counts = np.pad(counts, (0, 1))
    expected = expected_for(*problem, counts)
    assert np.isnan(expected).sum() == 9
    for actual in on_every_path(implementation, average, *problem, counts):
        np.testing.assert_allclose(actual, expected, 0, 1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("classes", "counts", "has_meaning"),
    [
        ([0, 0, 1, 9], [2, 1], True),  # the last is neither positive nor negative
        ([0, -1, -5, 0], [1, 1], True),
        ([0, 2, 1, 0], [2, 1], False),
        ([0, 0, 2, 0], [2, 1], False),
        ([0, 0, 1, 0], [1, 1], False),
        ([0, 1, 1, 0], [1, 0], False),
        ([0, 0, 0, 0], [2, -1], False),
    ],
)
def test_a_mistake_spoils_the_whole_result(average, classes, counts, has_meaning):
    positive, negative = np.array(
        [[[1, 1, 0, 0], [0, 0, 0, 0]], [[0, 0, 1, 0], [1, 0, 0, 0]]], bool
    )
    actual = average(Matches(positive, positive, negative), [4, 3, 2, 1], classes, counts)
    assert np.isnan(actual).tolist() == [[not has_meaning] * 2] * 2


@pytest.mark.parametrize("dtype", [np.float64])
def test_a_wide_class_is_not_taken_for_another(average, dtype):
    one = np.ones((1, 1), bool)
    assert np.isnan(average(Matches(one, one, ~one), [1.0], [2**32], [1])).all()


@pytest.mark.rounding
def test_every_recall_that_is_on_a_step(average):
    """Each class has all its positives first, so its AP counts the steps that they reach."""
    positive = (np.arange(100) < np.arange(101)[:, None])[:, None]
    classes = np.arange(101).repeat(100).reshape(101, 100)
    problem = Matches(positive, positive, ~positive), -classes, classes, [100] * 101
    expected = np.array(expected_for(*problem))
    assert (np.round(101 * expected[0, 1:]) != np.arange(2, 102)).any()
    np.testing.assert_allclose(average(*problem), expected, 0, 1e-6)


def test_counts_whose_products_overflow(average):
    one = np.ones((1, 1), bool)
    actual = average(Matches(one, one, ~one), [1], [0], [2**31 - 1])
    np.testing.assert_allclose(actual, [[1 / 101]], 1e-6)


def test_transformations(rng, average):
    problems = [random_problem(rng, 2, 2, 9, 2) for _ in range(4)]
    expected = [expected_for(*problem) for problem in problems]
    stacked = jax.tree.map(lambda *x: np.stack(x), *problems)
    with host_mesh(AxisType.Explicit):
        sharded = jax.device_put(stacked, P("data"))
        np.testing.assert_allclose(jax.jit(jax.vmap(average))(*sharded), expected, 0, 1e-6)
        mapped = jax.shard_map(
            lambda *x: jax.lax.map(lambda own: average(*own), x), out_specs=P("data")
        )
        np.testing.assert_allclose(jax.jit(mapped)(*sharded), expected, 0, 1e-6)

    matches, scores, *others = problems[0]
    gradient = jax.grad(lambda x: jnp.nansum(average(matches, x, *others)))(scores)
    assert not gradient.any()
    shapes = jax.export.symbolic_args_specs(problems[0], ("b, t, d", "b, d", "b, d", "k"))
    saved = jax.export.export(jax.jit(average), disabled_checks=export_checks())(*shapes)
    actual = jax.export.deserialize(saved.serialize()).call(*problems[0])
    np.testing.assert_allclose(actual, expected[0], 0, 1e-6)


def test_the_plain_version_has_no_64_bit_arrays_and_nothing_for_each_detection_and_class():
    flags, rows = (20_000, 10, 300), (20_000, 300)
    matches = Matches(*(jax.ShapeDtypeStruct(flags, x) for x in ("i4", bool, bool)))
    others = [jax.ShapeDtypeStruct(*x) for x in [(rows, "f4"), (rows, "i4"), ((1203,), "i4")]]
    plain = functools.partial(average_precision, implementation="xla")
    program = lower_for("cpu", plain, matches, *others).compile()
    assert program.memory_analysis().temp_size_in_bytes < 10**9
    assert not any(f"{kind}64[{20_000 * 300}" in program.as_text() for kind in "su")


@pytest.mark.kernels
def test_no_detections(average):
    none = np.zeros((3, 2, 0), bool)
    actual = average(Matches(none, none, none), none[:, 0] * 1, none[:, 0] * 1, [4, 0])
    np.testing.assert_array_equal(actual, [[0, np.nan]] * 2)


def test_refusals(rng):
    matches, scores, classes, counts = random_problem(rng, 2, 3, 4, 2)
    for arguments, error, message in [
        (([matches], scores, classes, counts), TypeError, "jnp.concatenate"),
        ((matches, scores[0], classes, counts), ValueError, "scores must have shape"),
        ((matches, scores, classes / 1, counts), TypeError, "classes must hold integers"),
        ((matches, scores, classes, [counts] * 2), ValueError, "Sum them over the images"),
    ]:
        with pytest.raises(error, match=message):
            average_precision(*arguments)
