import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import roi_score_pool
from support import DTYPES, LAYOUTS, assert_rounded


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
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
        np.testing.assert_array_equal(np.moveaxis(gradient, axis, -1), np.broadcast_to(spread, shape))


def test_one_array_or_a_nested_list():
    assert roi_score_pool([[1.0, 2.0, 4.0]], 2).tolist() == [[5, 2]]
    assert roi_score_pool(jnp.ones((1, 64, 64, 1), jnp.bfloat16), 1).item() == 4096
