"""NMS that keeps thousands of boxes, where each implementation takes other paths."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool as ops
from jax_roipool import nms
from jax_roipool._ops.selection import by_group
from jax_roipool._ops.selection import xla as plain
from support import (
    megabytes_taken,
    needs_cpu_kernels,
    on_every_path,
    runs_cpu_kernels,
    with_odd_values,
)
from support.oracles import nms as oracle

pytestmark = pytest.mark.kernels

SQUARE = [0, 0, 10, 10]


@needs_cpu_kernels
@pytest.mark.threads
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outlier", [0, 1e30])
@pytest.mark.default_cases("0-float32", "1e+30-float64")
def test_the_grid_of_kept_boxes_misses_no_pair(rng, dtype, outlier):
    """Sides from tiny to the whole scene, each object several times, and moved by up to a side."""
    sides = np.repeat(np.exp(rng.uniform(0, 5, (600, 2))), 4, 0) * rng.uniform(0.6, 1, (2400, 2))
    sides[::50] *= 9
    low = (
        np.repeat(rng.uniform(0, 900, (600, 2)), 4, 0) + sides * rng.uniform(-1, 1, (2400, 2)) ** 5
    )
    boxes = with_odd_values(rng, np.concatenate([low, low + sides], -1).astype(dtype))
    boxes[1] = outlier, -outlier, 2 * outlier, 1 - outlier
    order = np.append([0, 1], 2 + rng.permutation(2398))
    thresholds = np.array([0, 0.1, 0.45, 0.5, 0.6, 0.8], dtype)
    expected = [oracle.suppress(boxes, order, threshold) for threshold in thresholds]
    select = jax.vmap(lambda threshold: nms(boxes, -np.argsort(order), threshold).indices)
    for indices in on_every_path("native", select, thresholds):
        assert [row[row >= 0].tolist() for row in indices] == expected


@needs_cpu_kernels
@pytest.mark.parametrize("threshold", [0.05, 0.6])
def test_boxes_of_three_scales_get_a_grid_each(rng, threshold):
    """So many are kept that the cells are also prefetched. Large boxes touch many small cells."""
    sides = rng.choice([1, 50, 3000], (20_000, 1), p=[0.8, 0.14, 0.06]) * rng.uniform(
        1, 2, (20_000, 2)
    )
    low = rng.uniform(0, 90_000, sides.shape)
    boxes = np.float32(np.concatenate([low, low + sides], -1))
    boxes[-4000:] = boxes[rng.integers(16_000, size=4000)] + np.float32(0.1)
    scores = -np.arange(20_000, dtype="f4")
    # Within a scale, as no box overlaps one of another scale by the threshold.
    scale = np.digitize(boxes[:, 2] - boxes[:, 0], [10, 1000])
    pairs = [np.flatnonzero(scale == k) for k in (1, 2)]
    expected = [
        rows[oracle.suppress(boxes[rows], np.arange(len(rows)), threshold)] for rows in pairs
    ]
    expected.append(np.flatnonzero(scale[:16_000] == 0))
    for select in (nms, functools.partial(ops.merge_boxes, kind="iou")):
        kept = select(boxes, scores, threshold)
        np.testing.assert_array_equal(
            np.array(kept.indices)[kept.valid], np.sort(np.hstack(expected))
        )


@needs_cpu_kernels
@pytest.mark.process
def test_100_000_boxes_need_no_quadratic_memory():
    setup = (
        "boxes = np.arange(100_000)[:, None] % 5000 * 2 + [0, 0, 1, 1]\n"
        "ops.nms(boxes[:9], np.ones(9), 0.5).valid.sum()"
    )
    call = "assert ops.nms(boxes, np.ones(100_000), 0.5).valid.sum() == 5000"
    assert megabytes_taken(setup, call) < 300  # a bit for each pair would be 1,250


@pytest.mark.parametrize("ids", [[0], [-(2**31), -1, 7, 2**31 - 1], range(-200, 200)], ids=len)
@pytest.mark.default_cases("native-*", "xla-1")
def test_keeping_thousands_in_groups(implementation, rng, ids):
    low = rng.uniform(0, 150, (2, 2500, 2))
    boxes = np.concatenate([low, low + rng.uniform(5, 60, low.shape)], -1).astype(np.float32)
    scores, groups = rng.random((2, 2500), np.float32), rng.choice(np.int32(ids), (2, 2500))
    valid = np.arange(2500) < [[2500], [300]]
    options = {"size": 2100, "groups": groups, "valid": valid, "implementation": implementation}
    expected = [oracle.nms(boxes[i], scores[i], 0.3, 2100, valid[i], groups[i]) for i in (0, 1)]
    assert nms(boxes, scores, 0.3, **options).indices.tolist() == expected


def sparse_boxes(rng, *shape):
    """Most survive, so that a CUDA block finds several rounds of kept boxes before it."""
    low = rng.uniform(0, 400, (*shape, 2))
    return np.concatenate([low, low + rng.uniform(5, 30, low.shape)], -1).astype(np.float32)


@pytest.mark.parametrize("ids", [2, 3, 7])
def test_plain_xla_keeps_the_rivals_of_a_group_that_spans_its_windows(rng, ids):
    boxes, scores = sparse_boxes(rng, 4, 4500), rng.random((4, 4500), np.float32)
    groups, valid = rng.integers(ids, size=scores.shape), np.ones(4500, bool)
    expected = [oracle.nms(boxes[i], scores[i], 0.3, 4500, valid, groups[i]) for i in range(4)]
    actual = nms(boxes, scores, 0.3, groups=groups, implementation="xla").indices
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "runs",
    [
        pytest.param({"ids": [-3, 0, 1, 9], "lengths": [600, 100, 900, 448]}, id="in order"),
        pytest.param({"ids": [1, 0, 1], "lengths": [512, 768, 768]}, id="back between rounds"),
        pytest.param({"ids": [1, 0, 1], "lengths": [300, 980, 768]}, id="back within a round"),
        pytest.param({"ids": [0, 1, 0], "lengths": [900, 1100, 48]}, id="back in the last round"),
    ],
)
@pytest.mark.default_cases("native-*", "xla-in order")
def test_groups_that_follow_the_scores(implementation, rng, runs):
    groups, scores = np.repeat(runs["ids"], runs["lengths"]), -np.arange(2048)
    boxes = sparse_boxes(rng, 2048)
    expected = oracle.nms(boxes, scores, 0.3, 2048, np.ones(2048, bool), groups)
    boxes, scores, groups = (np.stack([x] * 6) for x in (boxes, scores, groups))
    selection = nms(boxes, scores, 0.3, groups=groups, implementation=implementation)
    assert selection.indices.tolist() == [expected] * 6


@pytest.mark.skipif(runs_cpu_kernels(), reason="is about the CUDA kernels")
@pytest.mark.parametrize("size", [700, 1300])
@pytest.mark.parametrize("function", ["nms", "rotated_nms", "multiclass_nms"])
@pytest.mark.default_cases("nms-700", "rotated_nms-1300", "multiclass_nms-700")
def test_cuda_sorts_by_group_to_keep_many(monkeypatch, rng, function, size):
    boxes, scores = sparse_boxes(rng, 2, 1200), rng.random((2, 1200), np.float32)
    groups = rng.choice(np.int32([-(2**31), 7, 2**31 - 1]), scores.shape)
    options = {"groups": groups, "valid": np.arange(1200) < [[1200], [300]]}
    if function == "rotated_nms":
        boxes = np.concatenate(
            [boxes[..., :2], boxes[..., 2:] - boxes[..., :2], boxes[..., :1]], -1
        )
    if function == "multiclass_nms":
        boxes, scores, options = boxes[:, :400], scores.reshape(2, 400, 3), {"score_threshold": 0.1}

    def sorts_and_results():
        jax.clear_caches()
        select = functools.partial(getattr(ops, function), size=size, **options)
        lowered = jax.jit(select).lower(boxes, scores, 0.3)
        return lowered.as_text().count("stablehlo.sort"), lowered.compile()(boxes, scores, 0.3)

    sorts, expected = sorts_and_results()
    monkeypatch.setattr(by_group, "_FEW_KEPT", 699)
    more_sorts, actual = sorts_and_results()
    jax.clear_caches()
    assert (sorts, more_sorts) == (0, 1)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def test_more_rounds_in_a_batch_than_a_gpu_gets_blocks(implementation, rng):
    """Each of the 520 entries then has two blocks for its three rounds."""
    boxes, scores = sparse_boxes(rng, 520, 530), rng.random((520, 530), np.float32)
    valid = np.arange(530) < np.where(np.arange(520) < 4, 530, 2)[:, None]
    expected = [
        oracle.nms(*row, 0.3, 530, ok, 0 * ok)
        for *row, ok in zip(boxes, scores, valid, strict=True)
    ]
    actual = nms(boxes, scores, 0.3, valid=valid, implementation=implementation).indices
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("size", [2100, 9000])
def test_plain_xla_tests_only_as_many_pairs_as_its_size_calls_for(size):
    """Of 40,000 boxes in 4 groups, none of which overlap. All pairs in them are 200 million."""
    tiles = []

    def counting(a, b, threshold):
        jax.debug.callback(lambda _: tiles.append(1), a)
        return plain.overlaps(a, b, threshold)

    order = jnp.arange(40_000, dtype="i4")
    boxes, threshold = jnp.zeros((40_000, 4)), jnp.float32(0.5)
    kept = jax.jit(lambda x: plain.keep(counting, boxes, 1, lambda i: i % 4, threshold, x, size))(
        order
    )
    assert kept.tolist() == list(range(size))
    jax.effects_barrier()
    assert size < len(tiles) * 128**2 < 2 * size**2


def test_plain_xla_looks_further_when_the_best_boxes_keep_too_few(rng):
    boxes, scores = sparse_boxes(rng, 2, 9000), -np.tile(np.arange(9000), (2, 1))
    boxes[0, :5000] = SQUARE
    options = {"size": 2100, "groups": rng.integers(9, size=(2, 9000))}
    expected = nms(boxes, scores, 0.3, implementation="native", **options)
    assert expected.valid.all()
    actual = nms(boxes, scores, 0.3, implementation="xla", **options)
    np.testing.assert_array_equal(actual.indices, expected.indices)


@needs_cpu_kernels
@pytest.mark.kernels
@pytest.mark.parametrize("threshold", [0.1, 0.7, 1])
def test_far_clusters_and_boxes_without_area_among_many(rng, threshold):
    low = rng.uniform(0, 600, (3000, 2)) + rng.choice([0, 0, 0, -3e3, 1e6], (3000, 2))
    boxes = np.float32(np.concatenate([low, low + rng.uniform(5, 40, low.shape)], -1))
    boxes[::7], boxes[::11] = 0, np.nan
    scores = rng.random(3000, np.float32)
    expected = oracle.nms(boxes, scores, threshold, 3000, scores >= 0, None)
    assert ops.nms(boxes, scores, threshold).indices.tolist() == expected
