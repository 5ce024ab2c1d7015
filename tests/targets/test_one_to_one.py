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
def test_totals_equal_scipys(name, implementation):
    problems, recorded = inputs.assignments(name), golden("assignments_scipy")[name]
    if ON_HOST:  # where each step of a search takes a millisecond
        problems = [x[: 1 if name == "large" else 24] for x in problems]
    costs, valid = problems
    matches = match_one_to_one(costs, truth_valid=valid, implementation=implementation)
    rounding = 1e-12 if implementation == "native" else 1e-6
    for i, indices in enumerate(np.asarray(matches.indices)):
        chosen = chosen_costs(costs[i], valid[i], indices)
        assert len(chosen) == recorded["pairs"][i]
        if not np.isnan(recorded["totals"][i]):
            assert abs(chosen.sum() - recorded["totals"][i]) <= rounding * abs(chosen).sum()
    np.testing.assert_array_equal(matches.positive, np.asarray(matches.indices) >= 0)
    np.testing.assert_array_equal(matches.negative, ~matches.positive)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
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
        assert pairs < min(4, is_valid.sum()) or chosen.sum() == total


def test_tiny_costs_count_and_those_of_padding_do_not(implementation):
    costs = np.float32([[1, 2, 0], [1, 9, 0], [5, 5, 0]]) * 1e-35 + np.float32([0, 0, -3e38])
    matches = match_one_to_one(costs, truth_valid=[1, 1, 0], implementation=implementation)
    assert matches.indices.tolist() == [1, 0, -1]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 2, 2)])
def test_empty_problems(shape, implementation):
    matches = match_one_to_one(np.zeros(shape), implementation=implementation)
    np.testing.assert_array_equal(matches.negative, np.ones(shape[:-1], bool), strict=True)


def test_layers_share_their_valid_truths(rng):
    costs, valid = rng.random((3, 2, 5, 4), np.float32), rng.random((2, 4)) < 0.6
    each = jax.vmap(functools.partial(match_one_to_one, truth_valid=valid))(costs)
    np.testing.assert_array_equal(match_one_to_one(costs, truth_valid=valid).indices, each.indices)
