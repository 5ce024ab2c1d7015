"""Values that cannot be checked under jit never crash, and never disturb other rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import multilevel_roi_align, roi_pool_with_argmax, rotated_roi_align
from support import LAYOUTS, assert_rounded, in_layout, on_every_path, with_gradient
from support.operators import SIZE, every_indexed_kernel, every_kernel

pytestmark = pytest.mark.kernels

GOOD = [1, 1, 2, 7, 6]
NAN, INF = np.nan, np.inf
PADDING = [[index, 1, 2, 7, 6] for index in (-1, 2, 1e9, -1e20, NAN, INF)] + [[-1, NAN, 0, INF, 1]]
NOT_FINITE = [[0, NAN, 2, 7, 6], [1, 1, -INF, 7, 6], [0, 1, 2, INF, 6], [1, 1, 2, 7, NAN]]
# As when the score is last, and x1 is taken for the image.
NOT_FINITE += [[index, 1, 2, 7, 6] for index in (-0.9, 0.9, 37.5)]


def between_good_rows(rows):
    return np.float32([GOOD, *(row for bad in rows for row in (bad, GOOD))])


@pytest.fixture
def features(rng):
    return rng.normal(size=(2, 8, 9, 11)).astype(np.float32)


@every_indexed_kernel
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases(
    "native-NHWC-pool",
    "native-NHWC-ps_align",
    "native-NHWC-ps_pool",
    "native-NCHW-align",
    "xla-NHWC-pool",
)
def test_padding_gives_zero_and_bad_corners_give_nan(operator, implementation, layout, features):
    boxes = between_good_rows(PADDING + NOT_FINITE)
    # NaN cotangents show any gradient that a bad row passes on.
    cotangent = np.ones((len(boxes), *SIZE, 11), np.float32)
    cotangent[1::2] = NAN
    expected, gradient = operator.oracle(features, boxes[::2], cotangent[::2])
    both = with_gradient(in_layout(layout, operator.using(implementation)))
    for result, actual_gradient in on_every_path(implementation, both, features, boxes, cotangent):
        assert_rounded(result[::2], expected)
        assert (result[1::2][: len(PADDING)] == 0).all()
        assert np.isnan(result[1::2][len(PADDING) :]).all()
        assert_rounded(actual_gradient, gradient)


def test_bad_rows_have_no_argmax(implementation, features):
    boxes = between_good_rows(PADDING + NOT_FINITE)
    _, argmax = roi_pool_with_argmax(features, boxes, 2, implementation=implementation)
    assert (argmax[1::2] == -1).all()
    assert (argmax[::2] >= 0).all()


@every_kernel
@pytest.mark.default_cases("native-*", "xla-pool")
def test_valid_marks_padding_whatever_the_corners(operator, implementation, features):
    call = operator.using(implementation)
    boxes = np.float32([GOOD, GOOD, NOT_FINITE[0]])
    result = call(features, boxes, valid=[True, False, False])
    np.testing.assert_array_equal(result[0], call(features, boxes)[0])
    assert (result[1:] == 0).all()


@pytest.mark.parametrize("pooler", [multilevel_roi_align, rotated_roi_align])
@pytest.mark.default_cases("native-*", "xla-multilevel_roi_align")
def test_a_level_past_the_last_map_gives_nan(pooler, implementation):
    boxes = np.full((6, 4 if pooler is multilevel_roi_align else 5), 2.0)
    options = {"levels": [1, 2, INF, -1, NAN, 2], "valid": np.arange(6) < 5}
    options |= {"sampling_ratio": 1, "implementation": implementation}
    pooled = pooler([np.ones((4, 4, 1))] * 2, boxes, 1, (1, 1), **options)
    np.testing.assert_array_equal(pooled.ravel(), [1, NAN, NAN, 0, 0, 0])


@every_kernel
@pytest.mark.default_cases("native-*", "xla-pool")
def test_a_corner_that_overflows_when_scaled_gives_nan(operator, implementation, features):
    result = operator.using(implementation)(features, [[0, 0, 0, 3e38, 5]], spatial_scale=2)
    assert np.isnan(result).all()


@every_indexed_kernel
@pytest.mark.tiny
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases(
    "native-NHWC-pool",
    "native-NHWC-ps_align",
    "native-NHWC-ps_pool",
    "native-NCHW-align",
    "xla-NHWC-pool",
)
def test_huge_and_distant_boxes(operator, implementation, layout, features):
    boxes = between_good_rows(
        [
            [0, 0, 0, 1e10, 1e10],
            [1, -1e10, 2, 5, 6],
            [0, 1e10, 1e10, 2e10, 2e10],
            [1, -3e38, -3e38, 3e38, 3e38],
            [0, 3e38, 3e38, -3e38, -3e38],
            [1, -50, -50, -20, -20],
        ]
    )
    cotangent = np.ones((len(boxes), *SIZE, 11), np.float32)
    expected = operator.oracle(features, boxes, cotangent)
    both = with_gradient(in_layout(layout, operator.using(implementation)))
    for results in on_every_path(implementation, both, features, boxes, cotangent):
        jax.tree.map(assert_rounded, results, expected)


@every_indexed_kernel
@pytest.mark.parametrize("empty", range(6), ids=["batch", "N", "H", "W", "C", "R"])
@pytest.mark.default_cases(
    "native-batch-pool",
    "native-N-align",
    "native-H-ps_align",
    "native-W-ps_pool",
    "native-C-pool",
    "native-R-pool",
    "xla-batch-pool",
)
def test_empty_axes(operator, implementation, empty):
    layout = LAYOUTS[empty % 2]
    *shape, boxes = (0 if axis == empty else 2 for axis in range(6))
    result_shape = (shape[0], boxes, *SIZE, shape[-1])
    both = jax.jit(with_gradient(in_layout(layout, operator.using(implementation))))
    rows = jnp.broadcast_to(jnp.array([0.0, 0, 0, 1, 1]), (shape[0], boxes, 5))
    result, gradient = both(jnp.ones(shape), rows, jnp.ones(result_shape))
    np.testing.assert_array_equal(result, np.zeros(result_shape, np.float32), strict=True)
    np.testing.assert_array_equal(gradient, np.zeros(shape, np.float32), strict=True)


@every_kernel
@pytest.mark.default_cases("native-*", "xla-pool")
def test_boxes_keep_their_precision_beside_bfloat16_features(operator, implementation):
    features = np.zeros((1, 4, 520, 1), jnp.bfloat16)
    features[0, :, 513] = 1
    boxes = np.float32([[0, 513.25, 0, 513.45, 2]])
    expected, _ = operator.oracle(features, boxes, np.zeros((1, *SIZE, 1)))
    assert expected.astype(np.float32).min() > 0.5
    assert_rounded(operator.using(implementation)(features, boxes), expected)


@every_kernel
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases(
    "native-NHWC-bfloat16-pool", "native-NCHW-float16-align", "xla-NHWC-bfloat16-pool"
)
def test_half_precision_gradients_are_summed_in_float32(operator, implementation, layout, dtype):
    boxes = np.tile(np.float32([0, 0, 0.25, 0.25]), (4096, 1))
    both = with_gradient(in_layout(layout, operator.using(implementation)))
    cotangent = np.ones((4096, *SIZE, 8), dtype)
    _, gradient = jax.jit(both)(np.ones((1, 1, 8), dtype), boxes, cotangent)
    assert (gradient == 4096 * SIZE[0] * SIZE[1]).all()


@every_kernel
@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases("NHWC-pool", "NCHW-align")
def test_features_of_over_2_to_the_31_elements(operator, layout, rng):
    corner = rng.normal(size=(1, 8, 8, 520)).astype(jnp.bfloat16)
    boxes = np.float32([[0, 1, 1, 7, 7]])
    cotangent = np.ones((1, *SIZE, 520), jnp.bfloat16)
    expected = operator.oracle(corner, boxes, cotangent)
    axes = (0, 1, 2, 3) if layout == "NHWC" else (0, 3, 1, 2)
    padding = [[(1, 0), (2040, 0), (1016, 0), (0, 0)][axis] for axis in axes]
    features = jax.jit(lambda x: jnp.pad(x.transpose(axes), padding))(corner)
    assert features.size > 2**31
    both = jax.jit(with_gradient(lambda f, b: operator.call(f, b, layout=layout)))
    moved = boxes + np.float32([1, 1016, 2040, 1016, 2040])
    result, gradient = both(features, moved, cotangent.transpose(axes))
    gradient = np.asarray(gradient)
    inside = gradient[tuple(slice(before, None) for before, _ in padding)]
    assert_rounded(result, expected[0].transpose(axes))
    assert_rounded(inside, expected[1].transpose(axes))
    assert np.count_nonzero(gradient.view(np.uint16)) == np.count_nonzero(inside.view(np.uint16))
