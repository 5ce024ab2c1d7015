import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import roi_score_pool
from support import (
    DTYPES,
    LAYOUTS,
    assert_rounded,
    assert_same_bits,
    lower_for,
    on_every_path,
    our_calls,
)

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases("NHWC-float32", "NHWC-bfloat16", "NHWC-float16", "NCHW-float64")
def test_sums_and_gradient(rng, layout, dtype):
    shapes = [(3, 7), (3, 6, 2), (3, 4, 5, 13), (3, 2, 2, 0), (3, 0, 4)]
    arrays = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    expected = np.zeros((3, 5))
    for array in arrays:
        for index in np.ndindex(array.shape):
            expected[index[0], index[-1] % 5] += float(array[index])
    axis = -1 if layout == "NHWC" else 1
    cotangent = rng.normal(size=(3, 5)).astype(dtype)

    @jax.jit
    def both(arrays):
        pooled, pull_back = jax.vjp(lambda x: roi_score_pool(x, 5, layout=layout), arrays)
        return pooled, pull_back(cotangent)[0]

    pooled, gradients = both([np.moveaxis(array, -1, axis) for array in arrays])
    assert pooled.dtype == dtype
    assert_rounded(pooled, expected)
    for gradient, shape in zip(gradients, shapes, strict=True):
        per_channel = cotangent[:, np.arange(shape[-1]) % 5]
        spread = np.expand_dims(per_channel, tuple(range(1, len(shape) - 1)))
        np.testing.assert_array_equal(
            np.moveaxis(gradient, axis, -1), np.broadcast_to(spread, shape)
        )


def test_one_array_or_a_nested_list():
    assert roi_score_pool([[1.0, 2.0, 4.0]], 2).tolist() == [[5, 2]]
    assert roi_score_pool(jnp.ones((1, 64, 64, 1), jnp.bfloat16), 1).item() == 4096


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 9000, 31), (2, 40, 7001), (700, 9, 50), (1, 1, 300_000)])
@pytest.mark.threads
@pytest.mark.default_cases("shape0-NHWC", "shape1-NCHW", "shape2-NHWC", "shape3-NHWC")
def test_long_rows_and_many_rows(rng, layout, shape):
    scores = rng.integers(-8, 8, shape).astype(np.float32)  # whose sums are exact
    expected = np.stack([scores[..., k::13].sum((1, 2)) for k in range(13)], 1)
    moved = scores if layout == "NHWC" else scores.swapaxes(1, 2)
    for pooled in on_every_path("native", lambda x: roi_score_pool(x, 13, layout=layout), moved):
        assert_same_bits(pooled, expected)


@pytest.mark.every_jax
def test_forward_mode_second_order_and_other_platforms():
    def pool(scores):
        return roi_score_pool(scores, 2)

    scores = jnp.ones((1, 3))
    assert jax.jvp(pool, (scores,), (jnp.array([[1.0, 2.0, 4.0]]),))[1].tolist() == [[5, 2]]
    hessian = jax.hessian(lambda x: (pool(x) ** 2).sum() / 2)(scores)
    assert hessian.reshape(3, 3).tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
    assert (
        our_calls(lower_for("tpu", pool, scores))
        == our_calls(lower_for("cuda", pool, scores))
        == []
    )
