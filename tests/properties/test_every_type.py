"""Runs each CUDA kernel in every type, for packets and for single channels."""

import functools

import jax
import numpy as np
import pytest

import jax_roipool as ops
from support import (
    DTYPES,
    POSITION_ERROR,
    assert_rounded,
    assert_same_bits,
    indexed_boxes,
    random_boxes,
    runs_cpu_kernels,
    with_gradient,
)
from support.operators import OPERATORS, SIZE
from support.oracles import align, nms, pool, position_sensitive

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.cuda_grid,
    pytest.mark.skipif(runs_cpu_kernels(), reason="is about the CUDA kernels"),
]

# Single channels and packets, each in part of a warp and in more than one.
CHANNELS = [3, 8, 35, 264]


def with_index(boxes):
    return np.pad(boxes, [(0, 0), (1, 0)])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "channels"),
    [
        *(("pool", channels) for channels in [*CHANNELS, 136]),
        *(
            (name, channels)
            for name in ("pool_with_argmax", "align", "rotated")
            for channels in (3, 264)
        ),
        *((name, 131) for name in ("ps_align", "ps_pool")),
    ],
)
@pytest.mark.default_cases(
    "pool-3-float32",
    "pool-8-float64",
    "pool-35-bfloat16",
    "pool-264-float16",
    "pool-136-float32",
    "pool_with_argmax-3-float32",
    "pool_with_argmax-264-float32",
    "align-3-float32",
    "align-264-float32",
    "rotated-3-float32",
    "rotated-264-float32",
    "ps_align-131-float32",
    "ps_pool-131-float32",
)
def test_poolers(rng, dtype, name, channels):
    operator = OPERATORS[name]
    features = rng.integers(-9, 9, (1, 9, 10, channels)).astype(dtype)
    boxes = random_boxes(rng, (1, 5), 9, 10).round()
    cotangent = rng.normal(size=(1, 5, *SIZE, channels)).astype(dtype)
    expected = operator.per_image_oracle(features, boxes, cotangent)
    assert_rounded(operator.call(features, boxes), expected[0], POSITION_ERROR)
    if operator.direct:
        repeated = np.repeat(features, np.prod(SIZE), -1)
        gradient = jax.jit(with_gradient(operator.direct))(repeated, boxes, cotangent)[1]
        oracle = functools.partial(position_sensitive.by_bin, operator.oracle)
        assert_rounded(gradient, oracle(repeated, with_index(boxes[0]), cotangent[0])[1])
    else:
        gradient = jax.jit(with_gradient(operator.call))(features, boxes, cotangent)[1]
        assert_rounded(gradient, expected[1], POSITION_ERROR)


def features_of(rng, dtype, *shape):
    return rng.integers(2 if dtype is bool else 200, size=shape).astype(dtype)


@pytest.mark.parametrize("dtype", [*DTYPES, np.uint8, bool])
@pytest.mark.parametrize(("channels", "side"), [(1, 150), (7, 150), (9, 9), (12, 9)])
@pytest.mark.default_cases(
    "1-150-float32", "1-150-uint8", "1-150-bool", "7-150-float64", "9-9-bfloat16", "12-9-float16"
)
def test_crops_of_few_channels(rng, dtype, channels, side):
    """The large bins take several steps, down and across."""
    features = features_of(rng, dtype, 2, side, 2 * side, channels)
    boxes = indexed_boxes(rng, 6, 2, side, 2 * side)
    boxes[:3] = [1, -3, -2, 2 * side + 4, side], [-1, 0, 0, 9, 9], [0, np.nan, 0, 9, 9]
    cotangent = np.zeros((6, 1, 17, channels))
    expected, _ = align.roi_align(features, boxes, cotangent)
    assert_rounded(ops.roi_align(features, boxes, (1, 17)), expected)


def test_a_nan_in_a_large_crop_reaches_only_the_bins_that_read_it():
    features = np.zeros((1, 70, 70, 1), np.float32)
    features[0, 36, 33] = np.nan
    boxes = np.float32([[0, 0, 0, 70, 70], [0, 0, 0, 68, 36]])
    pooled = ops.roi_align(features, boxes, 2)
    assert np.argwhere(np.isnan(pooled[..., 0])).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("dtype", [*DTYPES, np.uint8, bool])
@pytest.mark.parametrize(("channels", "size"), [(3, (18, 1)), (264, (2, 3))])
@pytest.mark.default_cases(
    "3-size0-float32",
    "3-size0-bfloat16",
    "3-size0-float16",
    "3-size0-uint8",
    "3-size0-bool",
    "264-size1-float64",
)
def test_derivatives_in_the_boxes(rng, dtype, channels, size):
    """Several blocks share each box, and with one bin across, its taps overflow shared memory."""
    features, boxes = features_of(rng, dtype, 12, 40, channels), random_boxes(rng, (3,), 12, 40)
    boxes[0] = 1.3, 2.2, 37.6, 9.9
    boxes = boxes.astype(np.float64 if dtype is np.float64 else np.float32)

    @functools.partial(jax.jit, static_argnums=2)
    def derivatives(features, boxes, implementation):
        def crop(boxes):
            return ops.roi_align(features, boxes, size, implementation=implementation)

        pooled, tangent = jax.jvp(crop, [boxes], [boxes % 1])
        cotangent = np.arange(pooled.size).reshape(pooled.shape) % 5 - 2
        return tangent, *jax.vjp(crop, boxes)[1](cotangent.astype(pooled.dtype))

    expected = derivatives(features.astype(boxes.dtype), boxes, "xla")
    for actual, exact in zip(derivatives(features, boxes, "native"), expected, strict=True):
        assert_rounded(actual, exact, POSITION_ERROR)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rotated_suppression(rng, dtype):
    boxes, scores = rng.uniform(1, 40, (300, 5)).astype(dtype), rng.random(300).astype(dtype)
    expected = ops.rotated_nms(boxes, scores, 0.4, implementation="xla")
    np.testing.assert_array_equal(ops.rotated_nms(boxes, scores, 0.4).indices, expected.indices)


def call(name, shape, dtype, *operands, **attributes):
    result = jax.ShapeDtypeStruct(shape, dtype)
    return jax.ffi.ffi_call(f"jax_roipool_{name}", result)(*operands, **attributes)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_kernels_behind_the_first_releases_calls(rng, dtype):
    real = np.float64 if dtype is np.float64 else np.float32
    features = rng.normal(size=(2, 6, 7, 3)).astype(dtype)
    indexed = indexed_boxes(rng, 5, 2, 6, 7).astype(real)
    per_box, level = (indexed[:, 1:], indexed[:, 0].astype("i4")), np.zeros(5, "i4")
    cotangent = rng.normal(size=(5, *SIZE, 3)).astype(dtype)

    def in_nchw(name, like, dtype, *operands, **attributes):
        moved = [np.moveaxis(x, -1, 1) if x.ndim == 4 else x for x in (like, *operands)]
        result = call(name, moved[0].shape, dtype, *moved[1:], channels_last=False, **attributes)
        return np.moveaxis(result, 1, -1)

    pooled, argmax = pool.roi_pool(features, indexed, SIZE)
    argmax, options = argmax.astype("i4"), {"scale": np.float64(1), "inclusive": True}
    assert_same_bits(in_nchw("pool_v1", pooled, dtype, features, *per_box, **options), pooled)
    assert_same_bits(in_nchw("gather_v1", pooled, dtype, features, argmax), pooled)
    gradient = pool.scatter(cotangent, argmax, features.shape)
    assert_rounded(in_nchw("scatter_v1", features, real, cotangent, argmax), gradient)

    pooled, gradient = align.roi_align(features, indexed, cotangent)
    options = {"scales": np.float64([1]), "sampling_ratio": np.int64(0), "aligned": True}
    assert_rounded(in_nchw("align_v1", pooled, dtype, features, *per_box, level, **options), pooled)
    actual = in_nchw("align_adjoint_v1", features, real, cotangent, *per_box, level, **options)
    assert_rounded(actual, gradient)

    boxes, order = random_boxes(rng, (40,), 9, 9).astype(real), np.arange(40, dtype="i4")
    options = {"threshold": np.float64(0.25), "inclusive": False}
    kept = np.asarray(call("suppress_v1", (40,), "i4", boxes, 0 * order, order, **options))
    assert kept[kept >= 0].tolist() == nms.suppress(boxes, order, 0.25)
