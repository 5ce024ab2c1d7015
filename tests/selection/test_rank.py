"""Putting scores in order, which every NMS and both proposal functions begin with."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import multiclass_nms, sample_boxes
from jax_roipool._ops.selection.rank import rank
from support import on_every_path, with_odd_values

pytestmark = pytest.mark.kernels


def in_order(scores, takes_part, size):
    """NaN first, then by falling score, and of equals the lower index."""
    is_nan = np.isnan(scores)
    order = np.lexsort((-np.where(is_nan, 0, scores), ~is_nan))
    return np.pad(order[takes_part[order]], (0, size), constant_values=-1)[:size]


def rows_of_scores(rng, count, dtype):
    """One row for each way in which a GPU's search for the cut can end."""
    spread = with_odd_values(rng, rng.normal(size=count).astype(dtype))
    tiny = np.finfo(dtype).smallest_subnormal
    last_bits = 1 + rng.integers(3, size=count) * np.finfo(dtype).eps
    zeros = rng.choice(np.array([0.0, -0.0, tiny, -tiny], dtype), count, p=[0.48, 0.48, 0.02, 0.02])
    rows = spread, 1 + rng.random(count) / 9, last_bits, zeros, np.full(count, np.nan), spread
    takes_part = rng.random((len(rows), count)) < [[0.9], [1], [1], [0.8], [1], [0.01]]
    return np.array(rows, dtype), takes_part


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("count", "size"), [(5, 9), (1024, 1024), (1025, 1025), (2050, 1), (9000, 300), (9000, 4500)]
)
@pytest.mark.cuda_grid
@pytest.mark.default_cases(
    "native-5-9-float32",
    "native-1024-1024-float64",
    "native-1025-1025-float32",
    "native-2050-1-float32",
    "native-9000-300-float32",
    "native-9000-4500-float32",
    "xla-5-9-float32",
)
def test_the_order(implementation, rng, dtype, count, size):
    scores, takes_part = rows_of_scores(rng, count, dtype)
    expected = [in_order(*row, size) for row in zip(scores, takes_part, strict=True)]
    function = functools.partial(rank, size=size, implementation=implementation)
    for order in on_every_path(implementation, function, scores, takes_part):
        np.testing.assert_array_equal(order, expected)


def test_equal_scores_beyond_what_one_digit_of_the_index_tells_apart(implementation):
    count = 2**22 + 5000
    takes_part = (np.arange(count) < 3) | (np.arange(count) > 2**22 - 9)
    order = rank(np.ones(count, np.float32), takes_part, 2000, implementation)
    np.testing.assert_array_equal(order, np.flatnonzero(takes_part)[:2000])


@pytest.mark.parametrize("valid_shape", [(2, 700), (2, 700, 9)])
@pytest.mark.parametrize("threshold", [None, -0.5, 0.0, 2.5, np.inf])
@pytest.mark.default_cases(
    "native-None-valid_shape0",
    "native--0.5-valid_shape1",
    "native-0.0-valid_shape0",
    "native-2.5-valid_shape0",
    "native-inf-valid_shape0",
    "xla-None-valid_shape0",
)
def test_a_table_drops_nan_and_low_scores_before_the_cut(
    implementation, rng, valid_shape, threshold
):
    scores = with_odd_values(rng, rng.normal(size=(2, 700, 9)).round(1).astype(np.float32))
    valid = rng.random(valid_shape) < 0.9
    options = {"valid": valid, "score_threshold": threshold, "implementation": implementation}
    # Boxes without area suppress nothing, which leaves the ranking.
    found = multiclass_nms(
        np.zeros((2, 700, 4)), scores, 0.5, size=250, pre_nms_size=200, **options
    )
    takes_part = valid.reshape(2, 700, -1) & (scores > -np.inf)
    takes_part &= True if threshold is None else scores > threshold
    for i in range(2):
        order = np.asarray(np.where(found.valid, 9 * found.indices + found.classes, -1))[i]
        expected = in_order(scores[i].ravel(), takes_part[i].ravel(), 200)
        assert order.tolist() == [*expected, *[-1] * 50]


@pytest.mark.parametrize(("count", "fraction"), [(40, 0.5), (6000, 0.5), (6000, 0)])
def test_a_key_draws_the_same_boxes_in_both_implementations(rng, count, fraction):
    positive, negative = rng.random((2, 3, count)) < np.reshape([0.01, 0.6], (2, 1, 1))
    draw = jax.jit(functools.partial(sample_boxes, size=64, positive_fraction=fraction))
    arguments = jax.random.key(5), positive, negative
    plain = jax.jit(functools.partial(draw.__wrapped__, implementation="xla"))
    np.testing.assert_array_equal(draw(*arguments).indices, plain(*arguments).indices)
