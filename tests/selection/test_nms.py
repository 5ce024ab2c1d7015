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
from jax_roipool._ops.selection.exact_iou import iou_exceeds
from support import (
    ROOT,
    crowd,
    golden,
    on_every_path,
    python_in,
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
@pytest.mark.rounding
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


@pytest.mark.parametrize(("threshold", "height"), [(0.2, 2), (0.5, 5)])
@pytest.mark.default_cases("native-*", "xla-0.2-2")
@pytest.mark.rounding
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
@pytest.mark.rounding
def test_the_union_is_rounded_without_a_fused_multiply_add(implementation, rng):
    boxes = pairs_near_a_third(rng, np.float32)
    expected = [len(oracle.suppress(pair, [0, 1], 1 / 3)) for pair in boxes]
    assert set(expected) == {1, 2}
    selection = nms(boxes, np.ones((400, 2)), 1 / 3, implementation=implementation)
    assert selection.valid.sum(-1).tolist() == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("error", [-2, 2])
@pytest.mark.default_cases("-2-float32", "2-float64")
@pytest.mark.rounding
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
@pytest.mark.rounding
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


def test_groups_of_64_bits_export_with_a_symbolic_count():
    with jax.enable_x64():
        [rows] = jax.export.symbolic_shape("rows")
        shapes = [
            jax.ShapeDtypeStruct(*x) for x in [((rows, 4), "f4"), ((rows,), "f4"), ((rows,), "i8")]
        ]
        keep = jax.jit(lambda *x: nms(*x[:2], 0.5, groups=x[2], implementation="xla").indices)
        boxes, groups = np.float32([[0, 0, 1, 1]] * 3), np.int64([2**40, 0, 2**40])
        kept = jax.export.export(keep)(*shapes).call(boxes, np.float32([3, 2, 1]), groups)
        assert kept.tolist() == [0, 1, -1]
