"""The values, argmax and gradient of max pooling, against the peers and the oracle."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import roi_pool, roi_pool_with_argmax
from jax_roipool._ops.pool.xla import divide_whole_extent
from support import (
    DTYPES,
    LAYOUTS,
    assert_rounded,
    assert_same_bits,
    golden,
    in_layout,
    indexed_boxes,
    on_every_path,
    with_gradient,
)
from support.oracles import pool as oracle

pytestmark = pytest.mark.kernels


def check_against_oracle(implementation, layout, features, boxes, size, scale=1.0, inclusive=True):
    options = {
        "output_size": size,
        "spatial_scale": scale,
        "inclusive": inclusive,
        "implementation": implementation,
    }
    pool = functools.partial(in_layout(layout, roi_pool), **options)
    pooled, argmax = oracle.roi_pool(features, boxes, size, scale, inclusive)
    cotangent = np.random.default_rng(1).normal(size=pooled.shape).astype(features.dtype)
    gradient = oracle.scatter(cotangent, argmax, features.shape)

    def everything(features, boxes, cotangent):
        return (
            pool(features, boxes),
            *in_layout(layout, roi_pool_with_argmax)(features, boxes, **options),
            with_gradient(pool)(features, boxes, cotangent)[1],
        )

    for results in on_every_path(implementation, everything, features, boxes, cotangent):
        for actual, expected in zip(results[:3], (pooled, pooled, argmax), strict=True):
            assert_same_bits(actual, expected)
        assert results[3].dtype == features.dtype
        assert_rounded(results[3], gradient)


@pytest.mark.parametrize(("scale", "expected"), [(1, [14, 16, 26, 28]), (0.7, [7, 9, 19, 21])])
@pytest.mark.every_jax
@pytest.mark.default_cases("native-*", "xla-1-expected0")
def test_known_answer(implementation, scale, expected):
    features = np.arange(48, dtype=np.float32).reshape(8, 6, 1)
    pooled = roi_pool(features, [[0, 0, 4, 4]], 2, scale, implementation=implementation)
    assert pooled.ravel().tolist() == expected


@pytest.mark.parametrize("name", golden("pool_mxnet"))
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases(
    "native-NHWC-channels_1",
    "native-NHWC-channels_17",
    "native-NHWC-channels_81",
    "native-NHWC-ties",
    "native-NHWC-negative",
    "native-NHWC-odd_scale",
    "native-NHWC-half_pixels",
    "native-NHWC-inverted_and_off_map",
    "native-NHWC-rounded_steps",
    "native-NCHW-channels_3",
    "xla-NHWC-channels_1",
)
@pytest.mark.rounding
def test_equals_the_peers(implementation, layout, name):
    recorded = [golden(f"pool_{peer}")[name] for peer in ("mxnet", "torchvision")]
    case = recorded[0]
    pool = functools.partial(
        in_layout(layout, roi_pool),
        output_size=case["size"],
        spatial_scale=case["scale"],
        implementation=implementation,
    )
    features, cotangent = (np.moveaxis(case[key], 1, -1) for key in ("features", "cotangent"))

    def everything(features, boxes):
        return pool(features, boxes), *with_gradient(pool)(features, boxes, cotangent)

    for *values, gradient in on_every_path(implementation, everything, features, case["boxes"]):
        for peer in recorded:
            for pooled in values:
                assert_same_bits(np.moveaxis(pooled, -1, 1), peer["result"])
            assert_rounded(np.moveaxis(gradient, -1, 1), peer["gradient"])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [3, 24, 81])
@pytest.mark.default_cases(
    "native-3-NHWC-float32",
    "native-3-NHWC-float16",
    "native-24-NCHW-float64",
    "native-81-NHWC-bfloat16",
    "xla-3-NHWC-float32",
)
@pytest.mark.rounding
def test_random_problems(implementation, layout, dtype, channels):
    rng = np.random.default_rng([channels, DTYPES.index(dtype), LAYOUTS.index(layout)])
    images, height, width = rng.integers([1, 5, 5], [4, 40, 40])
    features = rng.normal(size=(images, height, width, channels)).round(1).astype(dtype)
    scale = rng.choice([1, 0.25, 0.3])
    boxes = indexed_boxes(rng, 30, images, height / scale, width / scale)
    size = tuple(rng.integers(1, 8, 2).tolist())
    check_against_oracle(implementation, layout, features, boxes, size, scale, channels != 24)


# Many boxes on one map share column maxima, and tall bins share bands of rows too.
@pytest.mark.parametrize(("height", "size"), [(12, (3, 4)), (90, (2, 3))], ids=["short", "tall"])
@pytest.mark.parametrize(
    "values",
    [
        lambda rng, shape: rng.normal(size=shape),
        lambda rng, shape: rng.random(shape) < 0.03,
        lambda rng, shape: rng.choice([-1, -0.0, 0.0], shape, p=[0.9, 0.05, 0.05]),
        lambda rng, shape: np.where(rng.random(shape) < 3e-4, np.nan, rng.normal(size=shape)),
        lambda rng, shape: rng.choice([-np.inf, -3e38, np.inf], shape, p=[0.98, 0.01, 0.01]),
        lambda rng, shape: rng.integers(-9, 9, shape) * 1e-44,
    ],
    ids=["distinct", "ties", "signed_zeros", "rare_nans", "infinities", "subnormal"],
)
@pytest.mark.default_cases(
    "native-distinct-short",
    "native-ties-tall",
    "native-signed_zeros-short",
    "native-rare_nans-short",
    "native-infinities-short",
    "native-subnormal-short",
    "xla-distinct-short",
)
def test_crowded_boxes(implementation, rng, values, height, size):
    features = values(rng, (2, height, 21, 44)).astype(np.float32)
    boxes = indexed_boxes(rng, 160, 2, height, 21)
    check_against_oracle(implementation, "NHWC", features, boxes, size)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("size", "channels"), [((70, 65), 9), ((1, 4096), 2), ((2, 2), 530)])
@pytest.mark.default_cases(
    "native-size0-9-NHWC", "native-size1-2-NCHW", "native-size2-530-NHWC", "xla-size0-9-NHWC"
)
def test_many_bins_or_channels(implementation, rng, layout, size, channels):
    features = rng.normal(size=(1, 9, 30, channels)).astype(np.float32)
    boxes = np.float32([[0, 1, 1, 29, 8], [0, -3, 2, 11, 12]])
    check_against_oracle(implementation, layout, features, boxes, size)


def test_shared_bands_stay_inside_the_array(rng):
    # No box holds the last cell, but the window around them does, and a band ends on its row.
    # AddressSanitizer is what sees a read past it.
    features = rng.normal(size=(1, 63, 64, 3)).astype(np.float32)
    boxes = np.float32([[0, 0, 0, 50 - i, 62] for i in range(20)] + [[0, 0, 0, 63, 10]])
    check_against_oracle("native", "NHWC", features, boxes, (1, 1))


@pytest.mark.every_jax
@pytest.mark.rounding
def test_nan_wins_at_its_first_place_and_minus_infinity_is_a_value(implementation):
    features = np.float32([[1, np.nan, -np.inf, -np.inf], [np.nan, np.inf, -np.inf, -np.inf]])
    pooled, argmax = roi_pool_with_argmax(
        features[..., None], [[0, 0, 3, 1]], (1, 2), implementation=implementation
    )
    np.testing.assert_array_equal(pooled.ravel(), [np.nan, -np.inf])
    assert argmax.ravel().tolist() == [1, 2]


def test_exclusive_boxes_tile_negative_features(implementation):
    features = -np.arange(1, 17, dtype=np.float32).reshape(4, 4, 1)
    boxes = [[0, 0, 4, 4], [2, 2, 2, 4]]
    pooled = roi_pool(features, boxes, 2, inclusive=False, implementation=implementation)
    assert pooled.reshape(2, 4).tolist() == [[-1, -3, -9, -11], [0, 0, 0, 0]]


def test_a_box_of_the_whole_float_range_is_clamped(implementation):
    features = np.arange(12, dtype=np.float32).reshape(3, 4, 1)
    boxes = [[-3e38, -3e38, 3e38, 3e38]]
    assert roi_pool(features, boxes, 1, implementation=implementation).item() == 11


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases("native-*", "xla-NHWC")
def test_argmax_above_2_to_the_24(implementation, layout):
    features = jnp.zeros((4097, 4097, 1), jnp.bfloat16).at[4096, 4095].set(1)
    pool = functools.partial(
        in_layout(layout, roi_pool_with_argmax),
        boxes=[[4090, 4090, 4096, 4096]],
        output_size=1,
        implementation=implementation,
    )
    _, pull_back, argmax = jax.vjp(pool, features, has_aux=True)
    assert argmax.item() == 4096 * 4097 + 4095
    assert jnp.array_equal(pull_back(jnp.ones((1, 1, 1, 1), jnp.bfloat16))[0], features)


@pytest.mark.parametrize("bins", [1, 3, 7, 14, 100, 4095, 4096])
@pytest.mark.every_jax
@pytest.mark.rounding
def test_plain_xla_divides_exactly(rng, bins):
    extents = np.float32([*range(1, 5000), *rng.integers(1, 2**25, 5000), 2**25, 2**24 - 1])
    quotients = jax.jit(divide_whole_extent, static_argnums=1)(extents, bins)
    assert_same_bits(quotients, extents / np.float32(bins))
    with jax.enable_x64():
        quotients = jax.jit(divide_whole_extent, static_argnums=1)(np.float64(extents), bins)
        assert_same_bits(quotients, np.float64(extents) / bins)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_plain_xla_with_few_boxes_on_a_large_map(rng, layout):
    """Such boxes are read cell by cell. Whole values tie, and the zeros have both signs."""
    features = np.float32(rng.normal(size=(2, 30, 41, 3)).round())
    features[0, 5, 7] = np.nan
    boxes = np.float32([[0, -3, -3, 50, 50], [1, 4, 9, 30, 13], [0, 5, 5, 5, 5], [7, 0, 0, 9, 9]])
    check_against_oracle("xla", layout, features, boxes, (2, 3))


def test_plain_xla_with_few_boxes_holds_no_tables_of_the_map():
    features, boxes = (jax.ShapeDtypeStruct(x, np.float32) for x in [(200, 336, 256), (8, 4)])
    pool = jax.jit(functools.partial(roi_pool, output_size=7, implementation="xla"))
    memory = pool.lower(features, boxes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2 * 4 * features.size
