"""The assignment problem, against SciPy's recorded totals and against trying everything."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import match_one_to_one
from support import ON_HOST, golden, on_every_path
from support.oracles.targets import best_pairing
from support.peers import inputs

pytestmark = pytest.mark.kernels


def chosen_costs(costs, valid, indices):
    """Checks that the pairs are allowed, and that no truth is used twice."""
    [rows] = np.nonzero(indices >= 0)
    truths = indices[rows]
    assert len(set(truths)) == len(truths)
    assert valid[truths].all()
    assert np.isfinite(costs[rows, truths]).all()
    return np.float64(costs[rows, truths])


@pytest.mark.threads
@pytest.mark.parametrize("name", inputs.ASSIGNMENT_SHAPES)
@pytest.mark.default_cases("native-*", "xla-tall")
def test_totals_equal_scipys(name, implementation):
    problems, recorded = inputs.assignments(name), golden("assignments_scipy")[name]
    if ON_HOST:  # where each step of a search takes a millisecond
        problems = [x[: 1 if name == "large" else 24] for x in problems]
    costs, valid = problems
    matches = match_one_to_one(costs, truth_valid=valid, implementation=implementation)
    for i, indices in enumerate(np.asarray(matches.indices)):
        chosen = chosen_costs(costs[i], valid[i], indices)
        assert len(chosen) == recorded["pairs"][i]
        assert abs(chosen.sum() - recorded["totals"][i]) <= 1e-12 * abs(chosen).sum()
    np.testing.assert_array_equal(matches.positive, np.asarray(matches.indices) >= 0)
    np.testing.assert_array_equal(matches.negative, ~matches.positive)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.default_cases("native-*", "xla-float32")
@pytest.mark.rounding
def test_any_costs(rng, dtype, implementation):
    """The largest numbers would overflow in any sum, and a pair would then seem forbidden."""
    most = np.finfo(dtype).max
    values = [np.nan, np.inf, -np.inf, most, -most, most / 2, 0, -0.0]
    costs = rng.choice(values, (40, 4, 5)).astype(dtype)
    costs[:3] = np.reshape([np.nan, most, 0], (3, 1, 1))
    valid = rng.random((40, 5)) < 0.8
    match = functools.partial(match_one_to_one, truth_valid=valid, implementation=implementation)
    first, *others = on_every_path(implementation, match, costs)
    for other in others:
        np.testing.assert_array_equal(other.indices, first.indices)
    for table, is_valid, indices in zip(costs / most, valid, first.indices, strict=True):
        pairs, total = best_pairing(table[:, is_valid])
        chosen = chosen_costs(table, is_valid, indices)
        assert len(chosen) == pairs
        assert chosen.sum() == total


def test_a_cost_limit_equals_laps(implementation):
    costs, valid, truth_valid = (x[: 24 if ON_HOST else None] for x in inputs.frames())
    options = {"valid": valid, "truth_valid": truth_valid, "implementation": implementation}
    match = jax.jit(functools.partial(match_one_to_one, **options))
    matches = match(costs, max_cost=inputs.COST_LIMIT)
    expected = golden("tracking_lap")["frames"]["indices"][: len(costs)]
    np.testing.assert_array_equal(matches.indices, expected)
    np.testing.assert_array_equal(matches.negative, valid & (expected < 0))


@pytest.mark.every_jax
@pytest.mark.parametrize(
    ("dtype", "cases"),
    [
        (
            np.float32,
            [
                ([[5, 1], [np.inf, np.inf]], [1, -1]),
                ([[5, np.inf], [1, np.inf]], [-1, 0]),
                ([[0.05, 0.75], [0.75, np.inf]], [1, 0]),
                *(([[0.02, 0.01], [big, big]], [1, 0]) for big in (1e6, 1e18, 3e38)),
                *(([[0.01, 0.02], [big, big]], [0, 1]) for big in (1e6, 1e18, 3e38)),
                ([[2e-35, 1e-35], [3e38, 3e38]], [1, 0]),
            ],
        ),
        (np.float64, [([[2e-300, 1e-300], [1.7e308, 1.7e308]], [1, 0])]),
        (np.int32, [(2**30 + np.eye(2), [1, 0]), (2**30 - np.eye(2), [0, 1])]),
        (bool, [(np.eye(2), [1, 0]), (1 - np.eye(2), [0, 1])]),
    ],
    ids=["float32", "float64", "int32", "bool"],
)
@pytest.mark.default_cases("native-*", "xla-float32")
def test_known_answers(implementation, dtype, cases):
    costs, expected = zip(*cases, strict=True)
    matches = match_one_to_one(np.array(costs, dtype), implementation=implementation)
    assert matches.indices.tolist() == list(expected)


def test_a_pair_must_cost_less_than_the_limit(implementation):
    def match(costs, limit):
        return match_one_to_one(costs, max_cost=limit, implementation=implementation).indices

    limits = np.float32([0.05, 0.75, 0.8, 1.5, 1e30, np.inf, np.nan])
    indices = jax.vmap(match, (None, 0))(np.float32([[0.05, 0.75], [0.75, np.inf]]), limits)
    assert indices.tolist() == [[-1, -1], [0, -1], [0, -1], *[[1, 0]] * 3, [-1, -1]]
    assert match([[2**30 + 1], [2**30 + 2]], 2**30 + 2).tolist() == [0, -1]


def test_tiny_costs_count_and_those_of_padding_do_not(implementation):
    costs = np.float32([[1, 2, 0], [1, 9, 0], [5, 5, 0]]) * 1e-35 + np.float32([0, 0, -3e38])
    matches = match_one_to_one(costs, truth_valid=[1, 1, 0], implementation=implementation)
    assert matches.indices.tolist() == [1, 0, -1]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 2, 2)])
@pytest.mark.default_cases("native-*", "xla-shape0")
def test_empty_problems(shape, implementation):
    matches = match_one_to_one(np.zeros(shape), implementation=implementation)
    np.testing.assert_array_equal(matches.negative, np.ones(shape[:-1], bool), strict=True)


def test_layers_share_their_valid_truths(rng):
    costs, valid = rng.random((3, 2, 5, 4), np.float32), rng.random((2, 4)) < 0.6
    each = jax.vmap(functools.partial(match_one_to_one, truth_valid=valid))(costs)
    np.testing.assert_array_equal(match_one_to_one(costs, truth_valid=valid).indices, each.indices)
