"""The values and gradients of RoI Align, against torchvision, ONNX and the oracle."""

import functools
import importlib
from unittest import mock

import jax
import numpy as np
import pytest

from jax_roipool import roi_align
from support import (
    DTYPES,
    LAYOUTS,
    POSITION_ERROR,
    assert_rounded,
    assert_same_bits,
    cpu_setting,
    golden,
    in_layout,
    indexed_boxes,
    needs_cpu_kernels,
    on_every_path,
    with_gradient,
)
from support.oracles import align as oracle

pytestmark = pytest.mark.kernels


def check_against_oracle(
    implementation, layout, features, boxes, size, scale=1.0, ratio=0, aligned=True
):
    shape = (len(boxes), *size, features.shape[-1])
    cotangent = np.random.default_rng(1).normal(size=shape).astype(features.dtype)
    expected = oracle.roi_align(features, boxes, cotangent, scale, ratio, aligned)
    align = functools.partial(
        in_layout(layout, roi_align),
        output_size=size,
        spatial_scale=scale,
        sampling_ratio=ratio,
        aligned=aligned,
        implementation=implementation,
    )
    tolerance = [POSITION_ERROR] if implementation == "xla" else []
    for results in on_every_path(implementation, with_gradient(align), features, boxes, cotangent):
        for actual, exact in zip(results, expected, strict=True):
            assert actual.dtype == features.dtype
            assert_rounded(actual, exact, *tolerance)


@pytest.mark.parametrize("name", golden("align_torchvision"))
@pytest.mark.every_jax
@pytest.mark.default_cases("native-*", "xla-ratio_0_aligned_True")
@pytest.mark.rounding
def test_equals_torchvision(implementation, name):
    case = golden("align_torchvision")[name]
    align = functools.partial(
        roi_align,
        output_size=case["size"],
        spatial_scale=case["scale"],
        sampling_ratio=case["ratio"],
        aligned=case["aligned"],
        layout="NCHW",
        implementation=implementation,
    )
    arguments = (case[key] for key in ("features", "boxes", "cotangent"))
    for result, gradient in on_every_path(implementation, with_gradient(align), *arguments):
        assert_rounded(result, case["result"], POSITION_ERROR)
        assert_rounded(gradient, case["gradient"], POSITION_ERROR)


@pytest.mark.extras
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.default_cases("native-*", "xla-False")
def test_the_onnx_standards_cases(implementation, aligned):
    module = importlib.import_module("onnx.backend.test.case.node.roialign")
    with mock.patch.object(module, "expect") as expect:
        getattr(module.RoiAlign, f"export_roialign_aligned_{str(aligned).lower()}")()
    [node], case = expect.call_args
    features, corners, images = case["inputs"]
    settings = {attribute.name: attribute for attribute in node.attribute}
    assert (settings["coordinate_transformation_mode"].s == b"half_pixel") == aligned
    result = roi_align(
        features,
        np.column_stack([images, corners]),
        (settings["output_height"].i, settings["output_width"].i),
        settings["spatial_scale"].f,
        sampling_ratio=settings["sampling_ratio"].i,
        aligned=aligned,
        layout="NCHW",
        implementation=implementation,
    )
    np.testing.assert_allclose(result, case["outputs"][0], atol=1e-4)  # given to four decimals


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("channels", "ratio"), [(3, 2), (88, 0)])
@pytest.mark.default_cases(
    "native-3-2-NHWC-float32",
    "native-3-2-NHWC-bfloat16",
    "native-3-2-NHWC-float16",
    "native-88-0-NCHW-float64",
    "xla-3-2-NHWC-float32",
)
@pytest.mark.rounding
def test_random_problems(implementation, layout, dtype, channels, ratio):
    rng = np.random.default_rng([channels, DTYPES.index(dtype), LAYOUTS.index(layout)])
    images, height, width = rng.integers([1, 5, 5], [4, 40, 40])
    features = rng.normal(size=(images, height, width, channels)).astype(dtype)
    scale = rng.choice([1, 0.25, 0.3])
    boxes = indexed_boxes(rng, 30, images, height / scale, width / scale)
    size = tuple(rng.integers(1, 8, 2).tolist())
    check_against_oracle(
        implementation, layout, features, boxes, size, scale, ratio, rng.random() < 0.5
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("size", "channels"), [((70, 65), 9), ((1, 1), 531)])
@pytest.mark.default_cases("native-size0-9-NHWC", "native-size1-531-NCHW", "xla-size0-9-NHWC")
def test_many_bins_or_channels(implementation, rng, layout, size, channels):
    features = rng.normal(size=(1, 19, 30, channels)).astype(np.float32)
    boxes = np.float32([[0, 1, 1, 29, 18], [0, -3.1, 2, 11, 12]])
    check_against_oracle(implementation, layout, features, boxes, size)


@pytest.mark.parametrize(
    ("channels", "layout", "size", "ratio"),
    [
        (1, "NHWC", (9, 60), 1),
        (3, "NHWC", (70, 21), 1),
        (4, "NCHW", (5, 40), 2),
        (5, "NHWC", (3, 2), 1),
        (9, "NHWC", (3, 5), 0),
        (16, "NHWC", (2, 2), 2),
        (27, "NHWC", (4, 30), 1),
    ],
)
def test_crops_of_narrow_maps(rng, channels, layout, size, ratio):
    """Bins have 2, 4 or any number of taps, near or far apart. Some read the map's last cell."""
    features = rng.normal(size=(2, 12, 150, channels)).astype(np.float32)
    boxes = indexed_boxes(rng, 9, 2, 12, 150)
    boxes[:3] = (1, 0, 0, 170, 13), (1, 149, 11, 150, 12), (0, np.nan, 0, 1, 1)
    check_against_oracle("native", layout, features, boxes, size, ratio=ratio)


@needs_cpu_kernels
@pytest.mark.threads
def test_crops_have_the_same_bits_on_any_number_of_threads(rng):
    features, cotangent = (rng.random(x, np.float32) for x in [(1, 90, 70, 3), (20, 16, 16, 3)])
    arrays = features, indexed_boxes(rng, 20, 1, 90, 70), cotangent
    crop, results = jax.jit(with_gradient(functools.partial(roi_align, output_size=16))), []
    for threads, tile_bytes in (1, 0), (5, 0), (3, 256):
        with cpu_setting(threads=threads, tile_bytes=tile_bytes):
            results.append(jax.device_get(crop(*arrays)))
            jax.tree.map(assert_same_bits, results[-1], results[0])


def test_more_taps_than_one_schedule_holds(rng):
    features = rng.normal(size=(1, 3, 700, 1)).astype(np.float32)
    boxes = np.float32([[0, 0, 0, 690, 2]]) + np.float32(rng.random((450, 5)) * [0, 1, 1, 1, 1])
    check_against_oracle("native", "NHWC", features, boxes, (1, 2))


@pytest.mark.parametrize("ratio", [0, 3])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.default_cases("native-False-0", "native-True-3", "xla-False-0")
@pytest.mark.rounding
def test_inverted_empty_and_whole_step_boxes(implementation, rng, ratio, aligned):
    features = rng.normal(size=(1, 9, 100, 2)).astype(np.float32)
    corners = [[7, 6, 2, 1], [2, 6, 7, 1], [3, 3, 3, 3], [3, 1, 3, 8], [120, 12, -9, -4]]
    corners += [[1, 1, 1 + 7 * step, 8] for step in range(1, 14)]
    boxes = np.float32([[0, *box] for box in corners])
    check_against_oracle(implementation, "NHWC", features, boxes, (2, 7), 1, ratio, aligned)


@pytest.mark.parametrize("low", [0, -4e5])
@pytest.mark.default_cases("native-*", "xla-0")
def test_a_box_of_a_million_pixels_follows_the_formula(implementation, rng, low):
    # Far out, "xla" rounds a sample's position its own way. With a power of two there is no
    # rounding.
    widths = [2**20, 1e6] if implementation == "native" else [2**20]
    features = rng.uniform(1, 2, (1, 6, 9, 1)).astype(np.float32)
    boxes = np.float32([[0, low, 1, low + width, 5] for width in widths])
    expected, _ = oracle.roi_align(features, boxes, np.zeros((len(boxes), 2, 2, 1)))
    assert expected.max() > 1e-5
    result = roi_align(features, boxes, 2, implementation=implementation)
    np.testing.assert_allclose(result, expected, rtol=1e-5)


@pytest.mark.rounding
def test_samples_that_round_to_one_place_all_count():
    # Positions near 2^25 are multiples of 4, so of these samples four land on each of 0, 4 and 8.
    features = np.arange(9, dtype=np.float32).reshape(1, 1, 9, 1)
    boxes = np.float32([[0, -(2**25), 0, 2**25, 1]])
    result = roi_align(features, boxes, 1, aligned=False, implementation="native")
    near = (np.arange(2**25 - 20, 2**25 + 20).astype(np.float32) + np.float32(0.5)) - 2**25
    assert result.item() * 2**26 == near[(near >= -1) & (near <= 9)].sum() > 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.default_cases("native-*", "xla-float32")
def test_boxes_of_any_size_finish(implementation, dtype):
    # Visiting every sample would take years.
    sizes = [1e10, 1e19, 1e38, np.finfo(dtype).max / 2.1]
    boxes = np.array(
        [[-s * centred, -s * centred, s, s] for s in sizes for centred in (0, 1)], dtype
    )
    result = roi_align(np.ones((20, 20, 1), dtype), boxes, 3, implementation=implementation)
    assert ((result >= 0) & (result < 1e-6)).all()


def test_a_nan_reaches_only_the_bins_that_weigh_it(implementation):
    features = np.ones((8, 8, 1), np.float32)
    features[0, 0] = np.nan
    boxes = [[-30, -30, -10, -10], [20, 0, 30, 4], [0, 0, 8, 8]]
    result = roi_align(features, boxes, 2, implementation=implementation)
    np.testing.assert_array_equal(result.reshape(3, 4), [[0] * 4, [0] * 4, [np.nan, 1, 1, 1]])


def test_float16_is_summed_in_float32(implementation):
    ones = np.ones((128, 128, 8), np.float16)
    assert (roi_align(ones, [[0, 0, 128, 128]], 1, implementation=implementation) == 1).all()
