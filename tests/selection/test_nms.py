"""Non-maximum suppression, against torchvision and the oracle."""

import functools
import importlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool as ops
from jax_roipool import nms
from jax_roipool._core.order import as_bits
from jax_roipool._ops.selection import by_group
from jax_roipool._ops.selection import xla as plain
from jax_roipool._ops.selection.exact_iou import iou_exceeds
from support import (
    ROOT,
    crowd,
    golden,
    megabytes_taken,
    needs_cpu_kernels,
    on_every_path,
    python_in,
    runs_cpu_kernels,
    with_odd_values,
)
from support.oracles import nms as oracle

pytestmark = pytest.mark.kernels

NAN, INF = np.nan, np.inf
SQUARE = [0, 0, 10, 10]


@pytest.fixture
def kept(implementation):
    def indices(*arguments, **options):
        selection = nms(*arguments, implementation=implementation, **options)
        assert selection.indices.dtype == jnp.int32
        np.testing.assert_array_equal(selection.valid, np.asarray(selection.indices) >= 0)
        return [index for index in selection.indices.tolist() if index >= 0]

    return indices


@pytest.mark.parametrize("threshold", [0, 0.2, 0.3, 0.5, 0.7])
@pytest.mark.default_cases("native-*", "xla-0")
def test_keeps_what_torchvision_keeps(kept, threshold):
    for case in golden("nms_torchvision").values():
        assert kept(case["boxes"], case["scores"], threshold) == case[f"kept_{threshold}"].tolist()


@pytest.mark.every_jax
def test_groups_equal_batched_nms(kept):
    for case in golden("nms_torchvision").values():
        indices = kept(case["boxes"], case["scores"], 0.3, groups=case["groups"])
        assert indices == case["kept_in_groups"].tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("count", "size"), [(1, 1), (65, 80), (700, 20), (1500, 1200)])
@pytest.mark.threads
@pytest.mark.default_cases(
    "native-1-1-float32",
    "native-65-80-float64",
    "native-700-20-float32",
    "native-1500-1200-float32",
    "xla-1-1-float32",
)
def test_random_problems(implementation, rng, dtype, count, size):
    boxes = crowd(rng, (3, count), dtype)
    scores = with_odd_values(rng, rng.normal(size=(3, count)).round(1).astype(dtype))
    groups, valid = rng.integers(-1, 2, scores.shape), rng.random(scores.shape) < 0.9
    takes_part = valid & ~(scores <= -1)
    expected = [
        oracle.nms(boxes[i], scores[i], 0.4, size, takes_part[i], groups[i]) for i in range(3)
    ]
    options = {"size": size, "score_threshold": -1, "implementation": implementation}

    def select(boxes, scores, groups, valid):
        return nms(boxes, scores, 0.4, groups=groups, valid=valid, **options).indices

    for indices in on_every_path(implementation, select, boxes, scores, groups, valid):
        assert indices.tolist() == expected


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


@pytest.mark.parametrize(("threshold", "height"), [(0.2, 2), (0.5, 5)])
@pytest.mark.default_cases("native-*", "xla-0.2-2")
def test_an_iou_equal_to_the_threshold_does_not_suppress(kept, threshold, height):
    boxes = [SQUARE, [0, 0, 10, height]]
    assert kept(boxes, [2, 1], threshold) == [0, 1]
    assert kept(boxes, [2, 1], np.nextafter(np.float32(threshold), np.float32(0))) == [0]


def pairs_near_a_third(rng, dtype):
    """The last bit of each pair's IoU decides."""
    width, height = rng.uniform(1, 100, (2, 400)).astype(dtype)
    left, right = ([start, 0 * width, start + 2 * width, height] for start in (0 * width, width))
    return np.array([left, right]).transpose(2, 0, 1)


@pytest.mark.every_jax
def test_the_union_is_rounded_without_a_fused_multiply_add(implementation, rng):
    boxes = pairs_near_a_third(rng, np.float32)
    expected = [len(oracle.suppress(pair, [0, 1], 1 / 3)) for pair in boxes]
    assert set(expected) == {1, 2}
    selection = nms(boxes, np.ones((400, 2)), 1 / 3, implementation=implementation)
    assert selection.valid.sum(-1).tolist() == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("error", [-2, 2])
@pytest.mark.default_cases("-2-float32", "2-float64")
def test_plain_xla_does_not_rely_on_a_correctly_rounded_division(monkeypatch, rng, dtype, error):
    exact = jax.lax.div

    def as_on_a_gpu(a, b):
        quotient = exact(a, b)
        if quotient.dtype != dtype:
            return quotient
        return jax.lax.bitcast_convert_type(as_bits(quotient) + error, dtype)

    boxes = pairs_near_a_third(rng, dtype)
    expected = [len(oracle.suppress(pair, [0, 1], 1 / 3)) for pair in boxes]
    monkeypatch.setattr(jax.core.ShapedArray, "_truediv", staticmethod(as_on_a_gpu))
    monkeypatch.setattr(jax.lax, "div", as_on_a_gpu)
    assert jax.jit(lambda x: x / x)(dtype(3)) != 1
    jax.clear_caches()
    selection = nms(boxes, np.ones((400, 2)), 1 / 3, implementation="xla")
    jax.clear_caches()
    assert selection.valid.sum(-1).tolist() == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.every_jax
def test_plain_xla_decides_close_calls_as_the_rounded_quotient_does(rng, dtype):
    a, b = (rng.uniform(1, 2, (2, 20_000)) * 2.0 ** rng.integers(-50, 50, 20_000)).astype(dtype)
    shared = (np.minimum(a, b) * rng.choice([1, 0.5, 1e-9], a.shape) * rng.random(a.shape)).astype(
        dtype
    )
    a[:100] = b[:100] = shared[:100]
    iou = shared / (a + b - shared)
    for units in range(-6, 7):
        threshold = (iou.view(f"i{iou.itemsize}") + units).view(dtype)
        assert (jax.jit(iou_exceeds)(shared, a, b, threshold) == (units < 0)).all()


def test_ties_go_to_the_lower_index(kept):
    assert kept([SQUARE] * 3, [1, 2, 2], 0.5) == [1]
    assert kept([SQUARE] * 5, [-0.0, 0.0, INF, NAN, -INF], 1) == [2, 0, 1]
    assert kept([SQUARE] * 3, [0.5, NAN, 0.6], 1, score_threshold=0.5) == [2]
    assert kept([SQUARE] * 3, np.float32([-0.0, 1e-40, 0]), 1, score_threshold=0) == [1]


def test_degenerate_boxes_overlap_nothing(kept):
    odd = [
        [5, 5, 5, 5],
        [5, 5, 5, 5],
        [9, 9, 1, 1],
        [9, 1, 1, 9],
        [0, 0, NAN, 10],
        [NAN, 0, 10, 10],
    ]
    assert kept([*odd, SQUARE, *odd], np.ones(13), 0) == list(range(13))


def test_groups_are_compared_and_not_turned_into_offsets(kept):
    boxes = [[-20, -20, 1, 1], [-22, -22, -1, -1], [NAN] * 4, [-20, -20, 1, 1]]
    assert kept(boxes, [4, 3, 2, 1], 0.1, groups=[0, 1, 1, 0]) == [0, 1, 2]
    assert kept([SQUARE] * 3, [3, 2, 1], 0.5, groups=np.int64([1, 2**32 + 1, 1])) == [0, 1]
    with jax.enable_x64():
        assert kept([SQUARE] * 3, [3, 2, 1], 0.5, groups=jnp.array([1, 2**32 + 1, 1])) == [0, 1]


def test_integer_boxes_have_float32_geometry_in_64_bit_mode(kept):
    with jax.enable_x64():
        assert kept([[0, 0, 3, 1], [0, 0, 1, 1]], [2, 1], 0.33333333) == [0, 1]


def test_float16_areas_do_not_overflow(kept):
    boxes = np.float16([[0, 0, 400, 400], [2, 2, 400, 400]])
    assert kept(boxes, np.float16([1, 2]), 0.5) == [1]


def test_no_boxes_and_a_size_above_their_number(implementation):
    select = functools.partial(nms, iou_threshold=0.5, implementation=implementation)
    assert select([], []).indices.shape == (0,)
    assert select(np.zeros((2, 0, 4)), np.zeros((2, 0)), size=2).indices.tolist() == [[-1, -1]] * 2
    assert select(np.zeros((0, 3, 4)), np.zeros((0, 3))).indices.shape == (0, 3)
    assert select([SQUARE], [1], size=3).indices.tolist() == [0, -1, -1]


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


def test_a_chain_in_which_each_box_frees_the_next(kept):
    boxes = np.arange(700)[:, None] * [1, 0, 1, 0] + [0, 0, 2, 1]
    assert kept(boxes, -np.arange(700), 0.3) == list(range(0, 700, 2))


@pytest.mark.every_jax
def test_traced_thresholds(implementation):
    def count(*thresholds):
        boxes = [SQUARE, [0, 0, 10, 5], [20, 20, 30, 30]]
        options = {"score_threshold": thresholds[1], "implementation": implementation}
        return nms(boxes, [3, 2, 1], thresholds[0], **options).valid.sum()

    thresholds = np.float32([[0.5, 0], [0.49, 0], [-1, 0], [NAN, NAN], [1, 1], [INF, -INF]])
    assert jax.jit(jax.vmap(count))(*thresholds.T).tolist() == [3, 2, 2, 3, 2, 3]


@pytest.mark.extras
def test_the_manuals_recipe_passes_the_onnx_standards_cases():
    recipe = python_in(ROOT / "docs" / "porting.md")["onnx_nms"]
    module = importlib.import_module("onnx.backend.test.case.node.nonmaxsuppression")
    with mock.patch.object(module, "expect") as expect:
        for name in vars(module.NonMaxSuppression):
            if name.startswith("export"):
                getattr(module.NonMaxSuppression, name)()
    assert expect.call_count >= 9
    for [node], case in expect.call_args_list:
        settings = {attribute.name: attribute.i for attribute in node.attribute}
        boxes, scores, *limits = case["inputs"]
        rows = recipe(boxes, scores, *(limit.item() for limit in limits), **settings)
        assert rows.tolist() == case["outputs"][0].tolist(), case["name"]


def test_take_refuses_integers_that_it_would_cut_short():
    kept = nms([SQUARE], [1], 0.5)
    assert kept.take([2**31 - 1]).tolist() == [2**31 - 1]
    with pytest.raises(ValueError, match="array holds integers that do not fit in int32"):
        kept.take([2**40])


def test_take_of_one_row_of_a_result():
    boxes = np.float32([SQUARE, [1, 1, 10, 10]])
    kept = nms(boxes, [1, 2], 0.5)
    assert jax.tree.map(lambda x: x[0], kept).take(boxes).tolist() == [1, 1, 10, 10]
    np.testing.assert_array_equal(
        jax.vmap(lambda row: row.take(boxes, -1))(kept), kept.take(boxes, -1)
    )


@pytest.mark.parametrize("size", [2100, 9000])
def test_plain_xla_tests_only_as_many_pairs_as_its_size_calls_for(size):
    """Of 40,000 boxes in 4 groups, none of which overlap. All pairs in them are 200 million."""
    tiles = []

    def counting(a, b, threshold):
        jax.debug.callback(lambda _: tiles.append(1), a)
        return plain.overlaps(a, b, threshold)

    order = jnp.arange(40_000, dtype="i4")
    operands = jnp.zeros((40_000, 4)), order % 4, jnp.float32(0.5), order
    [kept] = jax.jit(lambda *x: plain.keep_in_groups(counting, x, size))(*operands)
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


@pytest.mark.kernels
def test_nan_and_minus_infinity_take_no_part(implementation):
    boxes, how = [[0, 0, 9, 9], [0, 0, 9, 8], [20, 0, 29, 9]], {"implementation": implementation}
    scores = np.float32([[np.nan, 0.9, 0.8], [0.9, np.nan, -np.inf]])
    boxes, expected = np.float32([boxes] * 2), [[1, 2, -1], [0, -1, -1]]
    turned = ops.convert_boxes(boxes, "xyxy", "cxcywhr")
    for kept in [
        ops.nms(boxes, scores, 0.5, **how),
        ops.nms(boxes, scores, 0.5, score_threshold=0.05, **how),
        ops.rotated_nms(turned, scores, 0.5, **how),
        ops.soft_nms(boxes, scores, size=3, score_threshold=None, **how),
        ops.multiclass_nms(boxes, scores[..., None], 0.5, size=3, best_class_only=True, **how),
        found := ops.multiclass_nms(boxes, scores[..., None], 0.5, size=3, pre_nms_size=2, **how),
    ]:
        assert kept.indices.tolist() == expected
    assert ops.nms(found.boxes, found.scores, 0.5, **how).valid.tolist() == found.valid.tolist()
    level = scores[:, None, None], 0 * boxes[:, None, None], boxes[:1, None], 99
    proposals = ops.generate_proposals(*level, pre_nms_size=2, size=3, **how)
    np.testing.assert_array_equal(proposals.boxes, found.boxes)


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
