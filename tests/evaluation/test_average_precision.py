"""`average_precision`, and the manual's recipe for COCO's twelve numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jax_roipool import Matches, average_precision
from support import ROOT, collectives, golden, host_mesh, needs_cpu_kernels, python_in
from support.oracles import evaluation as oracle
from support.peers import inputs

RECORDED = golden("evaluation_pycocotools")
SIZES = [" small", " medium", " large"]
IN_COCOS_ORDER = ["AP", "AP50", "AP75", *(f"AP{x}" for x in SIZES), "AR1", "AR10", "AR"]
IN_COCOS_ORDER += [f"AR{x}" for x in SIZES]


@pytest.fixture
def recipe():
    return python_in(ROOT / "docs/evaluation.md")


def validation_set(name):
    found, truth = inputs.validation_set(RECORDED[name]["seed"])
    if name.startswith("segm"):
        return [x | {"shapes": inputs.masks_in(x["shapes"])} for x in (found, truth)]
    return found, truth


def random_problem(rng, images, levels, detections, classes):
    outcomes = rng.choice(3, (images, levels, detections), p=[0.4, 0.5, 0.1])
    matches = Matches(np.zeros(outcomes.shape, "i4"), outcomes == 0, outcomes == 1)
    labels = rng.integers(-1, classes + 1, (images, detections), "i4")
    counts = np.bincount(labels[labels >= 0], minlength=classes)[:classes] // 2
    return matches, np.float32(rng.integers(-20, 20, labels.shape)), labels, np.int32(counts)


def expected_for(matches, scores, classes, counts):
    return [
        [
            oracle.average_precision(*(x[classes == k] for x in (true, false, scores)), count)
            for k, count in enumerate(counts)
        ]
        for true, false in zip(*(np.moveaxis(x, -2, 0) for x in matches[1:]), strict=True)
    ]


@needs_cpu_kernels
@pytest.mark.parametrize("name", RECORDED)
def test_the_recipe_equals_pycocotools(recipe, name):
    arrays = validation_set(name)
    parts = [jax.tree.map(lambda x, i=i: x[i : i + 8], arrays) for i in (0, 8, 16)]
    batches = [recipe["match_batch"](*part) for part in parts]
    numbers = recipe["summarise"](batches, inputs.COCO_CLASSES)
    actual = [numbers[key] for key in IN_COCOS_ORDER]
    np.testing.assert_allclose(actual, RECORDED[name]["numbers"], 0, 1e-6)

    matches, counts, scores, classes, labels = jax.tree.map(lambda *x: np.concatenate(x), *batches)
    for area, expected in enumerate(RECORDED[name]["precisions"]):
        totals = np.bincount(labels[counts[:, area]], minlength=inputs.COCO_CLASSES)
        actual = average_precision(
            jax.tree.map(lambda x, i=area: x[:, i], matches), scores, classes, totals
        )
        np.testing.assert_allclose(actual, np.where(expected < 0, np.nan, expected), 0, 1e-6)


@pytest.mark.parametrize(
    ("name", "axis_type"), [("bbox 0", AxisType.Auto), ("segm 0", AxisType.Explicit)]
)
def test_four_devices_exchange_nothing_before_the_average(recipe, name, axis_type):
    arrays = validation_set(name)
    with host_mesh(axis_type):
        sharded = jax.device_put(arrays, P("data"))
        assert collectives(recipe["match_batch"].lower(*sharded)) == []
        matches, counts, scores, classes, labels = recipe["match_batch"](*sharded)
        totals = np.bincount(np.array(labels)[np.array(counts)[:, 0]], minlength=6)
        actual = average_precision(
            jax.tree.map(lambda x: x[:, 0], matches), scores, classes, totals
        )
    assert np.nanmean(np.array(actual)) == pytest.approx(RECORDED[name]["numbers"][0], abs=1e-6)


@pytest.mark.every_jax
@pytest.mark.rounding
def test_against_numpy(rng):
    """More are positive than one turn visits. One class has too few truths, and one none."""
    *problem, counts = random_problem(rng, 50, 3, 128, 5)
    counts[:2] = 0, 10
    expected = expected_for(*problem, counts)
    assert np.isnan(expected).sum() == 6
    np.testing.assert_allclose(average_precision(*problem, counts), expected, 0, 1e-6)


@pytest.mark.rounding
def test_every_recall_that_is_on_a_step():
    """Each class has all its positives first, so its AP counts the steps that they reach."""
    positive = (np.arange(100) < np.arange(101)[:, None])[:, None]
    classes = np.arange(101).repeat(100).reshape(101, 100)
    problem = Matches(positive, positive, ~positive), -classes, classes, [100] * 101
    expected = np.array(expected_for(*problem))
    assert (np.round(101 * expected[0, 1:]) != np.arange(2, 102)).any()
    np.testing.assert_allclose(average_precision(*problem), expected, 0, 1e-6)


def test_counts_whose_products_overflow():
    one = np.ones((1, 1), bool)
    actual = average_precision(Matches(one, one, ~one), [1], [0], [2**31 - 1])
    np.testing.assert_allclose(actual, [[1 / 101]], 1e-6)


def test_transformations(rng):
    problems = [random_problem(rng, 2, 2, 9, 2) for _ in range(4)]
    expected = [expected_for(*problem) for problem in problems]
    stacked = jax.tree.map(lambda *x: np.stack(x), *problems)
    with host_mesh(AxisType.Explicit):
        sharded = jax.device_put(stacked, P("data"))
        np.testing.assert_allclose(
            jax.jit(jax.vmap(average_precision))(*sharded), expected, 0, 1e-6
        )
        mapped = jax.shard_map(
            lambda *x: jax.lax.map(lambda own: average_precision(*own), x), out_specs=P("data")
        )
        np.testing.assert_allclose(jax.jit(mapped)(*sharded), expected, 0, 1e-6)

    matches, scores, *others = problems[0]
    gradient = jax.grad(lambda x: jnp.nansum(average_precision(matches, x, *others)))(scores)
    assert not gradient.any()
    shapes = jax.export.symbolic_args_specs(problems[0], ("b, t, d", "b, d", "b, d", "k"))
    saved = jax.export.export(jax.jit(average_precision))(*shapes).serialize()
    actual = jax.export.deserialize(saved).call(*problems[0])
    np.testing.assert_allclose(actual, expected[0], 0, 1e-6)


def test_lvis_needs_nothing_for_each_detection_and_class():
    flags, rows = (20_000, 10, 300), (20_000, 300)
    matches = Matches(*(jax.ShapeDtypeStruct(flags, x) for x in ("i4", bool, bool)))
    others = (jax.ShapeDtypeStruct(*x) for x in [(rows, "f4"), (rows, "i4"), ((1203,), "i4")])
    program = jax.jit(average_precision).lower(matches, *others).compile()
    assert program.memory_analysis().temp_size_in_bytes < 10**9


def test_no_detections():
    none = np.zeros((3, 2, 0), bool)
    actual = average_precision(Matches(none, none, none), none[:, 0] * 1, none[:, 0] * 1, [4, 0])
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
