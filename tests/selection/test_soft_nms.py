"""Soft-NMS, against OpenVINO and the oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import soft_nms
from support import crowd, golden, on_every_path
from support.oracles import nms as oracle

pytestmark = pytest.mark.kernels

NESTED = [[0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 5, 5]]


@pytest.mark.every_jax
def test_known_answer(implementation):
    found = soft_nms(NESTED, [0.9, 0.8, 0.7], size=4, implementation=implementation)
    assert found.indices.tolist() == [0, 2, 1, -1]
    np.testing.assert_allclose(found.scores, [0.9, 0.617748, 0.294304, -np.inf], atol=1e-6)
    assert found.take([5, 6, 7], fill=9).tolist() == [5, 7, 6, 9]


@pytest.mark.rounding
def test_equals_openvino(implementation):
    case = golden("detections_openvino")["crowd"]
    options = {"sigma": 0.3, "score_threshold": 0.01, "implementation": implementation}
    found = soft_nms(case["boxes"], case["scores"][:, 0], size=100, **options)
    np.testing.assert_array_equal(found.indices[found.valid], case["soft_indices"])
    np.testing.assert_allclose(found.scores[found.valid], case["soft_scores"], rtol=1e-5)


@pytest.mark.threads
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("count", "size", "lowest"), [(4300, 60, 0.001), (70, 80, -0.3)])
@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.default_cases(
    "native-False-4300-60-0.001-float32",
    "native-True-70-80--0.3-float64",
    "xla-False-4300-60-0.001-float32",
)
@pytest.mark.rounding
def test_random_problems(implementation, rng, dtype, count, size, lowest, linear):
    boxes, groups = crowd(rng, (2, count), dtype), rng.integers(-1, 2, (2, count))
    scores = rng.uniform(-0.5, 1, (2, count)).round(2).astype(dtype)
    scores[:, ::31], valid = np.nan, rng.random((2, count)) < 0.9

    def factor(iou):
        return np.where(iou > dtype(0.2), 1 - iou, 1) if linear else np.exp(-iou * iou / 0.4)

    entries = zip(boxes, np.where(valid, scores, np.nan), groups, strict=True)
    expected = [oracle.soft_nms(b, s, size, factor, dtype(lowest), g) for b, s, g in entries]
    options = {"score_threshold": lowest} | ({"iou_threshold": 0.2} if linear else {"sigma": 0.4})

    def rescore(*arrays):
        masks = {"groups": groups, "valid": valid}
        return soft_nms(*arrays, size=size, implementation=implementation, **masks, **options)

    for found in on_every_path(implementation, rescore, boxes, scores):
        assert found.indices.tolist() == [indices for indices, _ in expected]
        np.testing.assert_allclose(found.scores, [x for _, x in expected], 20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("odd_box", [[1e9, 1e9, 2e9, 2e9], [5, 5, 5, 5], [0, 0, np.inf, 9]])
@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.default_cases("1-odd_box0", "1-odd_box2", "100-odd_box1")
def test_stray_and_empty_boxes_in_the_sort_by_place(rng, odd_box, every):
    boxes, scores = crowd(rng, (300,), np.float32), rng.random(300, np.float32)
    boxes[::every] = odd_box
    found, expected = (soft_nms(boxes, scores, size=40, implementation=x) for x in (None, "xla"))
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-5)


def test_thresholds_are_exclusive_and_empty_input_works(implementation):
    options = {"size": 2, "iou_threshold": 0.5, "implementation": implementation}
    assert soft_nms(NESTED[:2], [1, 0.5], **options).scores.tolist() == [1, 0.5]
    above_half = soft_nms(NESTED[:2], [1, 0.5], score_threshold=0.5, **options)
    assert above_half.indices.tolist() == [0, -1]
    assert soft_nms([], [], **options).scores.tolist() == [-np.inf] * 2


@pytest.mark.rounding
def test_slopes_across_several_tiles_of_winners_and_padding(rng):
    low = rng.uniform(0, 60, (2, 300, 2))
    boxes, scores = np.concatenate([low, low + rng.uniform(5, 9, low.shape)], -1), low[..., 0] / 60
    scores[1, 100:] = np.nan
    moved = rng.normal(size=boxes.shape), rng.normal(size=scores.shape)

    @jax.jit
    def rescore(boxes, scores):
        found = jax.vmap(lambda *x: soft_nms(*x, size=330, score_threshold=None))(boxes, scores)
        return jnp.where(found.valid, found.scores, 0)

    with jax.enable_x64():
        ahead, behind = (
            rescore(boxes + h * moved[0], scores + h * moved[1]) for h in (1e-8, -1e-8)
        )
        _, tangent = jax.jvp(rescore, (boxes, scores), moved)
        assert np.count_nonzero(tangent, axis=1).tolist() == [300, 100]
        np.testing.assert_allclose(tangent, (ahead - behind) / 2e-8, atol=1e-6)
        gradients = jax.grad(lambda *x: rescore(*x).sum(), (0, 1))(boxes, scores)
        np.testing.assert_allclose(sum(map(np.vdot, gradients, moved)), tangent.sum())


@pytest.mark.long
def test_second_derivatives_in_both_modes():
    boxes, step = np.float64(NESTED) + np.linspace(0, 1, 12).reshape(3, 4), np.eye(3, 4)
    gradient = jax.grad(lambda x: soft_nms(x, [0.9, 0.8, 0.7], size=3).scores.sum())
    with jax.enable_x64():
        expected = (gradient(boxes + 1e-6 * step) - gradient(boxes - 1e-6 * step)) / 2e-6
        assert abs(expected).max() > 1e-3
        for second in jax.jvp(gradient, [boxes], [step])[1], *jax.vjp(gradient, boxes)[1](step):
            np.testing.assert_allclose(second, expected, atol=1e-8)
