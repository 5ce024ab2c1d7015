"""multi_proposal against MXNet and the oracle, and generate_proposals against torchvision."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool as ops
from jax_roipool import generate_proposals, grid_anchors, multi_proposal
from support import LAYOUTS, golden, on_every_path
from support.oracles import nms as oracle

pytestmark = pytest.mark.kernels


def check_against_mxnet(implementation, layout, name):
    case = golden("proposal_mxnet")[name]
    maps = [np.moveaxis(case[key], 1, layout.index("C")) for key in ("cls_prob", "bbox_pred")]
    options = json.loads(case["options"].item()) | {"implementation": implementation}
    propose = functools.partial(multi_proposal, layout=layout, **options)
    for boxes, scores, valid in on_every_path(implementation, propose, *maps, case["im_info"]):
        np.testing.assert_array_equal(scores, case["scores"])
        np.testing.assert_allclose(boxes, case["boxes"], atol=1e-3, rtol=0)
        assert (scores[valid] >= 0).all()


@pytest.mark.parametrize("name", golden("proposal_mxnet"))
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases(
    "native-NHWC-defaults",
    "native-NHWC-corner_deltas",
    "native-NHWC-tied_scores",
    "native-NHWC-few_anchors",
    "native-NHWC-few_survivors",
    "native-NHWC-small_boxes",
    "native-NHWC-other_anchors",
    "native-NCHW-different_sizes",
    "xla-NHWC-defaults",
)
@pytest.mark.rounding
def test_multi_proposal_gives_mxnets_rows(implementation, layout, name):
    check_against_mxnet(implementation, layout, name)


@pytest.mark.rounding
def test_plain_xla_moves_corners_as_mxnet_does():
    """A path of its own, which the default cover of the grid above leaves out."""
    check_against_mxnet("xla", "NCHW", "corner_deltas")


@pytest.mark.parametrize("dtype", [np.float64])
@pytest.mark.parametrize("iou_loss", [False, True])
@pytest.mark.parametrize(("pre", "post"), [(0, 1500), (900, 30)])
@pytest.mark.threads
@pytest.mark.default_cases(
    "native-0-1500-False-float64", "native-900-30-True-float64", "xla-0-1500-False-float64"
)
def test_random_problems_with_odd_values(implementation, rng, dtype, iou_loss, pre, post):
    cls_prob = rng.normal(size=(3, 16, 18, 8)).round(1).astype(dtype)  # some are -1 and below
    bbox_pred = rng.normal(0, 8 if iou_loss else 0.4, (3, 16, 18, 16)).astype(dtype)
    cls_prob[rng.random(cls_prob.shape) < 0.003] = np.nan
    odd = rng.random(bbox_pred.shape) < 0.02
    bbox_pred[odd] = rng.choice([np.nan, 1000, -1000], odd.sum())
    im_info = np.array([[128, 144, 1], [5000, 9000, 1], [70, 99, 1.5]], dtype)
    settings = {"scales": (3, 5), "ratios": (0.5, 1.5), "iou_loss": iou_loss}
    propose = functools.partial(
        multi_proposal,
        feature_stride=8,
        rpn_pre_nms_top_n=pre,
        rpn_post_nms_top_n=post,
        implementation=implementation,
        **settings,
    )
    images = zip(cls_prob, bbox_pred, im_info, strict=True)
    expected = [oracle.multi_proposal(*x, stride=8, pre=pre, post=post, **settings) for x in images]
    boxes, scores, valid = map(np.stack, zip(*expected, strict=True))
    for found in on_every_path(implementation, propose, cls_prob, bbox_pred, im_info):
        np.testing.assert_array_equal(found.scores, scores)
        np.testing.assert_allclose(found.boxes, boxes, atol=1e-9)
        np.testing.assert_array_equal(found.valid, valid)


@pytest.mark.every_jax
def test_deltas_that_overflow_exp_fill_the_image(implementation):
    cls_prob, bbox_pred = jnp.ones((1, 1, 2), jnp.bfloat16), jnp.bfloat16([[[0, 0, 99, 99]]])
    found = multi_proposal(
        cls_prob, bbox_pred, [500, 600, 1], scales=1, ratios=1, implementation=implementation
    )
    assert (found.boxes.dtype, found.scores.dtype) == (jnp.float32, jnp.bfloat16)
    assert found.boxes[0].tolist() == [0, 0, 599, 499]


def test_an_empty_map_gives_no_valid_rows(implementation):
    maps = np.zeros((0, 3, 24)), np.zeros((0, 3, 48))
    found = multi_proposal(*maps, [9, 9, 1], rpn_post_nms_top_n=2, implementation=implementation)
    assert [x.tolist() for x in found] == [[[0] * 4] * 2, [-1, -1], [False, False]]
    levels = np.zeros((0, 3, 1)), np.zeros((0, 3, 1, 4)), np.zeros((0, 3, 1, 4))
    found = generate_proposals(
        *levels, (9, 9), pre_nms_size=5, size=1, implementation=implementation
    )
    assert [x.tolist() for x in found] == [[[0] * 4], [-np.inf], [False]]


@pytest.mark.every_jax
@pytest.mark.rounding
def test_generate_proposals_gives_torchvisions_boxes(implementation):
    case = golden("rpn_torchvision")["pyramid"]
    scores = [np.moveaxis(case[f"scores_{level}"], 1, -1) for level in range(3)]
    deltas = [
        np.moveaxis(case[f"deltas_{level}"], 1, -1).reshape(*scores[level].shape, 4)
        for level in range(3)
    ]
    anchors = [
        grid_anchors(scores[level].shape[1:3], 8 << level, sizes=16 << level) for level in range(3)
    ]
    options = {"pre_nms_size": 100, "size": 150, "implementation": implementation}
    found = generate_proposals(scores, deltas, anchors, case["image_size"], **options)
    for image, (boxes, found_scores, valid) in enumerate(zip(*map(np.asarray, found), strict=True)):
        np.testing.assert_allclose(boxes[valid], case[f"proposals_{image}"], atol=1e-3)
        assert np.isin(
            found_scores[valid], np.concatenate([x[image].ravel() for x in scores])
        ).all()
        assert (boxes[~valid] == 0).all()
        assert (found_scores[~valid] == -np.inf).all()
    assert not found.valid.all()


def test_generate_proposals_takes_the_best_of_a_large_level(implementation, rng):
    # The anchors do not overlap, so the result is the ranking.
    anchors = grid_anchors((70, 90), 8, sizes=4, ratios=1, offset=0.5)
    scores = rng.normal(size=(70, 90, 1)).round(2).astype(np.float32)
    deltas = np.zeros((70, 90, 1, 4), np.float32)
    best = oracle.ranked(scores.ravel())[:300]
    deltas.reshape(-1, 4)[best[5]] = np.nan
    found = generate_proposals(
        scores,
        deltas,
        anchors,
        (999, 999),
        pre_nms_size=300,
        size=299,
        implementation=implementation,
    )
    np.testing.assert_array_equal(found.boxes, np.reshape(anchors, (-1, 4))[np.delete(best, 5)])


@pytest.mark.parametrize(("threshold", "expected"), [(None, [2, 1]), (1, [2]), (0.99, [2, 1])])
@pytest.mark.default_cases("native-*", "xla-None-expected0")
def test_nan_and_low_scores_are_dropped(implementation, threshold, expected):
    anchors = np.float32([[[[0, 0, 20, 20], [1, 0, 21, 20], [40, 40, 60, 60]]]])
    options = {"score_threshold": threshold, "implementation": implementation}
    found = generate_proposals(
        [[[np.nan, 2, 1]]], 0 * anchors, anchors, (99, 99), pre_nms_size=3, size=3, **options
    )
    assert found.scores[found.valid].tolist() == expected


@pytest.mark.default_cases("native")
def test_proposals_with_traced_thresholds(rng, implementation):
    cls_prob, bbox_pred = (rng.random((3, 4, n), np.float32) for n in (4, 8))

    anchors = np.asarray(ops.grid_anchors((3, 4), 8, sizes=[12, 20], ratios=[1]))

    def both(threshold):
        options = {"implementation": implementation}
        first = ops.multi_proposal(
            cls_prob,
            bbox_pred,
            [48, 64, 1],
            scales=[1, 2],
            ratios=1,
            threshold=threshold,
            **options,
        )
        level = cls_prob[..., :2], bbox_pred.reshape(3, 4, 2, 4), anchors, (30, 40)
        options |= {"iou_threshold": threshold, "score_threshold": threshold / 2}
        return first, ops.generate_proposals(*level, pre_nms_size=20, size=20, **options)

    thresholds = np.float32([0.1, 0.6])
    expected = jax.tree.map(lambda *rows: np.stack(rows), *map(both, thresholds))
    assert all(len(set(stage.valid.sum(-1))) == 2 for stage in expected)
    mapped = jax.jit(jax.vmap(both))(thresholds)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), mapped, expected)
