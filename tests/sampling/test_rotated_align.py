"""RoI Align of rotated boxes, against OpenVINO and the oracle."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import rotated_roi_align
from support import (
    DTYPES,
    LAYOUTS,
    POSITION_ERROR,
    assert_rounded,
    assert_same_bits_on_every_path,
    golden,
    in_layout,
    on_every_path,
    with_gradient,
)
from support.oracles import rotated as oracle

pytestmark = pytest.mark.kernels


@pytest.mark.every_jax
def test_known_answer(implementation):
    ramp = np.add.outer(10 * np.arange(8), np.arange(8))[..., None].astype(np.float32)
    options = {"sampling_ratio": 2, "implementation": implementation}
    assert rotated_roi_align(ramp, [[4, 4, 4, 2, 90]], (1, 2), **options).ravel().tolist() == [
        48.5,
        28.5,
    ]


@pytest.mark.parametrize("name", ["ratio_0", "ratio_2"])
@pytest.mark.default_cases("native-*", "xla-ratio_0")
@pytest.mark.rounding
def test_equals_openvino(implementation, name):
    case = golden("rotated_align_openvino")[name]
    options = {"sampling_ratio": case["ratio"], "layout": "NCHW", "implementation": implementation}
    result = rotated_roi_align(case["features"], case["boxes"], (3, 4), 0.25, **options)
    assert_rounded(result, case["result"], POSITION_ERROR)


@pytest.mark.threads
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "channels", "ratio", "size", "count"),
    [
        (DTYPES[0], 152, 2, (3, 4), 100),
        (DTYPES[0], 3, 0, (1, 2), 20),
        (DTYPES[1], 9, 0, (12, 13), 9),
        (DTYPES[2], 24, 9, (2, 1), 9),
        (DTYPES[3], 17, 1, (5, 5), 30),
    ],
)
@pytest.mark.default_cases(
    "native-float32-152-2-size0-100-NHWC",
    "native-float32-3-0-size1-20-NCHW",
    "native-float64-9-0-size2-9-NHWC",
    "native-bfloat16-24-9-size3-9-NHWC",
    "native-float16-17-1-size4-30-NHWC",
    "xla-float32-152-2-size0-100-NHWC",
)
@pytest.mark.rounding
def test_random_problems(implementation, rng, layout, dtype, channels, ratio, size, count):
    features = rng.normal(size=(19, 26, channels)).astype(dtype)
    boxes = rng.uniform([-10, -10, -5, -5, -400], [60, 50, 90, 70, 400], (count, 5)).astype(
        np.float32
    )
    boxes[:4, 4], boxes[5, 2], boxes[6, 4] = [0, 90, 180, 270], np.inf, np.nan
    cotangent = rng.normal(size=(count, *size, channels)).astype(dtype)
    expected = oracle.roi_align(features, boxes, cotangent, 0.5, ratio)
    options = {"output_size": size, "spatial_scale": 0.5, "sampling_ratio": ratio}
    align = functools.partial(
        in_layout(layout, rotated_roi_align), implementation=implementation, **options
    )
    for results in on_every_path(implementation, with_gradient(align), features, boxes, cotangent):
        for actual, exact in zip(results, expected, strict=True):
            assert actual.dtype == dtype
            assert_rounded(actual, exact, POSITION_ERROR)
    if implementation == "native":
        assert_same_bits_on_every_path(with_gradient(align), features, boxes, cotangent)


def test_a_pyramid_goes_by_area_and_padding_gives_zero(implementation):
    maps = [np.full((2, 512 // s, 512 // s, 1), s, np.float32) for s in (4, 8, 16)]
    boxes = [[[256, 256, w, h, 30] for w, h in [(50, 50), (224, 56), (224, 224), (np.nan, 9)]]] * 2
    align = functools.partial(
        rotated_roi_align,
        boxes=boxes,
        output_size=1,
        spatial_scale=(1 / 4, 1 / 8, 1 / 16),
        implementation=implementation,
    )
    assert_rounded(align(maps, valid=[[1, 1, 1, 0]] * 2)[1].ravel(), [4, 8, 16, 0], POSITION_ERROR)
    pooled, pull_back = jax.vjp(functools.partial(align, levels=[[2, 0, 3, -1]] * 2), maps)
    assert_rounded(pooled[1].ravel(), [16, 4, np.nan, 0], POSITION_ERROR)
    assert_rounded([x.sum() for x in pull_back(pooled**0)[0]], [2, 0, 2], POSITION_ERROR)


@pytest.mark.tiny
@pytest.mark.parametrize("ratio", [0, 9])
@pytest.mark.default_cases("native-*", "xla-0")
def test_boxes_of_any_size_finish(implementation, ratio):
    sizes = [[9, 9, s, s, 30] for s in (3000, 2**20, 1e10, 3e38)]
    boxes = np.float32([*sizes, [3e38, -3e38, 9, 9, 1e30], [1e20, 9, 2e20, 9, 0], [9, 9, 0, 0, 0]])
    align = functools.partial(
        rotated_roi_align, output_size=2, sampling_ratio=ratio, implementation=implementation
    )
    arguments = np.ones((20, 20, 1), np.float32), boxes, np.ones((7, 2, 2, 1), np.float32)
    for result, gradient in on_every_path(implementation, with_gradient(align), *arguments):
        assert ((result >= 0) & (result < 1.001)).all()
        np.testing.assert_allclose(gradient.sum(), result.sum(), rtol=1e-4)
        # With the samples up to one cell off it, the map is 21 cells square.
        np.testing.assert_allclose(result[0].sum() * 1500**2, 21**2 * (ratio == 0), rtol=0.01)


@pytest.mark.parametrize("empty", range(5), ids=["batch", "H", "W", "C", "R"])
@pytest.mark.default_cases("native-*", "xla-batch")
def test_empty_axes(implementation, empty):
    *shape, count = (0 if axis == empty else 2 for axis in range(5))
    both = with_gradient(
        functools.partial(rotated_roi_align, output_size=2, implementation=implementation)
    )
    arrays = (
        np.ones(x, np.float32)
        for x in [shape, (shape[0], count, 5), (shape[0], count, 2, 2, shape[3])]
    )
    assert not any(result.any() for result in jax.jit(both)(*arrays))


def test_large_boxes_far_from_the_map_cost_nothing(implementation):
    # Visiting their rows of samples would take minutes.
    boxes = np.tile(np.float32([[1e12, 4, 1e6, 1e6, 0], [4, -1e12, 1e6, 1e6, 30]]), (1000, 1))
    boxes[0] = [4, 4, 8, 8, 0]
    pooled = rotated_roi_align(
        np.ones((8, 8, 1), np.float32), boxes, 7, implementation=implementation
    )
    np.testing.assert_allclose(pooled.mean((1, 2, 3)), np.arange(2000) == 0, atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [3, 20])
@pytest.mark.parametrize("dtype", [np.uint8, bool])
@pytest.mark.cuda_grid
@pytest.mark.default_cases("native-uint8-3-NHWC", "native-bool-20-NCHW", "xla-uint8-3-NHWC")
def test_images_of_bytes(implementation, rng, layout, channels, dtype):
    image = rng.integers(2 if dtype is bool else 256, size=(14, 15, channels)).astype(dtype)
    boxes = rng.uniform([0, 0, 1, 1, -180], [15, 14, 12, 12, 180], (9, 5)).astype(np.float32)
    expected, _ = oracle.roi_align(image, boxes, np.zeros((9, 2, 3, channels)))
    crop = functools.partial(
        in_layout(layout, rotated_roi_align), output_size=(2, 3), implementation=implementation
    )
    for result in on_every_path(implementation, crop, image, boxes):
        assert result.dtype == np.float32
        assert_rounded(result, expected, POSITION_ERROR)
