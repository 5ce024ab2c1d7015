"""RoI Align across a feature pyramid, and the choice of levels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import assign_levels, multilevel_roi_align
from support import (
    LAYOUTS,
    POSITION_ERROR,
    assert_rounded,
    call_names,
    golden,
    in_layout,
    indexed_boxes,
    on_every_path,
    our_calls,
    with_gradient,
)
from support.oracles import align as oracle

pytestmark = pytest.mark.kernels

SCALES = (1 / 4, 1 / 8, 1 / 16, 1 / 32)


def channels_last(array):
    return np.moveaxis(array, 1, -1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases("native-*", "xla-NHWC")
def test_equals_multi_scale_roi_align(implementation, layout):
    case = golden("pyramid_torchvision")["four_levels"]
    np.testing.assert_array_equal(assign_levels(case["boxes"], SCALES), case["levels"])
    assert set(case["levels"].ravel()) == {0, 1, 2, 3}
    align = functools.partial(
        in_layout(layout, multilevel_roi_align),
        output_size=3,
        spatial_scales=SCALES,
        sampling_ratio=2,
        aligned=False,
        implementation=implementation,
    )
    maps = [channels_last(case[f"features_{level}"]) for level in range(4)]
    cotangent = channels_last(case["cotangent"]).reshape(2, -1, 3, 3, 1)
    both = with_gradient(align)
    for result, gradients in on_every_path(implementation, both, maps, case["boxes"], cotangent):
        assert_rounded(result.reshape(-1, 3, 3, 1), channels_last(case["result"]), POSITION_ERROR)
        for level, gradient in enumerate(gradients):
            assert_rounded(gradient, channels_last(case[f"gradient_{level}"]), POSITION_ERROR)


@pytest.fixture
def pyramid(rng):
    return [rng.normal(size=(2, side, side + 3, 5)).astype(np.float32) for side in (16, 8, 4)]


def test_given_levels_and_those_out_of_range(implementation, rng, pyramid):
    boxes = indexed_boxes(rng, 7, 2, 64, 64)
    boxes[3] = np.nan
    levels = np.array([0, 2, 1, -1, 3, 1e10, np.nan])
    cotangent = rng.normal(size=(7, 2, 2, 5)).astype(np.float32)
    align = functools.partial(
        multilevel_roi_align,
        output_size=2,
        spatial_scales=SCALES[:3],
        levels=levels,
        implementation=implementation,
    )
    result, gradients = jax.jit(with_gradient(align))(pyramid, boxes, cotangent)
    assert (result[3::3] == 0).all()
    assert np.isnan(result[4:6]).all()
    for level, features in enumerate(pyramid):
        rows = levels == level
        expected = oracle.roi_align(features, boxes[rows], cotangent[rows], SCALES[level])
        assert_rounded(result[rows], expected[0], POSITION_ERROR)
        assert_rounded(gradients[level], expected[1], POSITION_ERROR)


@pytest.mark.parametrize("dtype", [np.float64])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.every_jax
@pytest.mark.default_cases("native-*", "xla-0-float64")
def test_the_adjoint_is_the_transpose(implementation, rng, pyramid, ratio, dtype):
    x = [features.astype(dtype) for features in pyramid]
    y = rng.normal(size=(50, 3, 3, 5))
    forward = functools.partial(
        multilevel_roi_align,
        boxes=indexed_boxes(rng, 50, 2, 64, 64),
        output_size=3,
        spatial_scales=SCALES[:3],
        levels=rng.integers(3, size=50),
        sampling_ratio=ratio,
        implementation=implementation,
    )
    [transposed] = jax.linear_transpose(forward, x)(y)
    np.testing.assert_allclose(np.vdot(forward(x), y), sum(map(np.vdot, x, transposed)), rtol=1e-12)


@pytest.mark.every_jax
def test_a_gradient_for_only_some_levels(pyramid, rng):
    boxes, levels = indexed_boxes(rng, 9, 2, 64, 64), np.arange(9) % 3

    def loss(*maps):
        return (multilevel_roi_align(maps, boxes, 2, SCALES[:3], levels=levels) ** 2).sum()

    assert_rounded(jax.grad(loss, 1)(*pyramid), jax.grad(loss, (0, 1, 2))(*pyramid)[1])


@pytest.mark.lowering
def test_a_pyramid_step_is_two_calls_and_keeps_only_the_boxes():
    maps = [jax.ShapeDtypeStruct((2, 200 >> i, 336 >> i, 256), jnp.float32) for i in range(4)]
    boxes = jax.ShapeDtypeStruct((2, 512, 4), jnp.float32)
    cotangent = jax.ShapeDtypeStruct((2, 512, 7, 7, 256), jnp.float32)
    align = functools.partial(multilevel_roi_align, output_size=7, spatial_scales=SCALES)
    lowered = jax.jit(with_gradient(align)).lower(maps, boxes, cotangent)
    assert our_calls(lowered) == call_names("align", "align_adjoint")
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 1e6
    residuals = jax.eval_shape(lambda x, b: jax.vjp(lambda x: align(x, b), x)[1], maps, boxes)
    assert all(
        leaf.shape[:2] == (2, 512) and leaf.size <= boxes.size
        for leaf in jax.tree.leaves(residuals)
    )


@pytest.mark.every_jax
@pytest.mark.rounding
def test_assign_levels():
    sides = [0, 111.9, 112, 223.9, 224, 448, 1e10, np.inf, np.nan]
    boxes = [[0, 0, side, side] for side in sides] + [[0, 0, -5, 500]]
    assert assign_levels(boxes, SCALES).tolist() == [0, 0, 1, 1, 2, 3, 3, 3, 0, 0]
    options = {"canonical_size": 32, "canonical_scale": 1 / 8}
    assert assign_levels([[7, 0, 0, 64, 64]], SCALES[1:], **options).tolist() == [1]


@pytest.mark.parametrize(
    ("strides", "side", "level"),
    [
        ((32, 16, 8, 4), 40, 3),
        ((4, 8, 16, 16, 32), 500, 4),
        ((4, 8, 16, 16, 32), 224, 2),
        ((4, 16, 64), 224, 1),
        ((4, 16, 64), 112, 0),
        ((64, 4, 16), np.inf, 0),
        ((64, 4, 16), 0, 1),
        ((6, 12, 24), 224, 1),
    ],
)
def test_levels_in_any_order_and_spacing(strides, side, level):
    assert assign_levels([[0, 0, side, side]], 1 / np.array(strides)).tolist() == [level]


def test_a_pyramid_from_coarsest_to_finest(implementation):
    maps = [np.full((256 // s, 256 // s, 1), s, np.float32) for s in (32, 16, 8, 4)]
    pooled = multilevel_roi_align(
        maps, [[0, 0, 40, 40]], 1, SCALES[::-1], implementation=implementation
    )
    assert_rounded(pooled.ravel(), [4])


@pytest.mark.parametrize("scales", [(4, 8, 16), SCALES[2::-1]], ids=["strides", "reversed"])
def test_scales_that_contradict_the_maps(pyramid, scales):
    boxes = [[0, 0, 0, 9, 9]]
    with pytest.raises(ValueError, match=r"spatial_scales.*not strides.*same order"):
        multilevel_roi_align(pyramid, boxes, 1, scales)
    assert multilevel_roi_align(pyramid, boxes, 1, scales, levels=[0]).shape == (1, 1, 1, 5)
