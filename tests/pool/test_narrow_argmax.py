"""`roi_pool` keeps a 16-bit argmax for its gradient where the map allows it."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import roi_pool, roi_pool_with_argmax
from support import (
    LAYOUTS,
    assert_same_bits,
    in_layout,
    indexed_boxes,
    on_every_path,
    with_gradient,
)

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [3, 52])
@pytest.mark.default_cases("native-3-NHWC", "native-52-NCHW", "xla-3-NHWC")
def test_the_gradient_has_the_bits_that_a_wide_argmax_gives(implementation, rng, layout, channels):
    features = rng.normal(size=(3, 9, 11, channels)).astype("f4")
    boxes = indexed_boxes(rng, 40, 4, 9, 11)  # the fourth image is padding
    cotangent = rng.normal(size=(40, 2, 3, channels)).astype("f4")
    if implementation == "xla":  # On a GPU it adds in any order, so its sums must be exact.
        cotangent = np.round(cotangent * 2**12)
    options = {"output_size": (2, 3), "implementation": implementation}

    def both(*arrays):
        narrow = functools.partial(in_layout(layout, roi_pool), **options)
        wide = functools.partial(in_layout(layout, roi_pool_with_argmax), **options)
        return with_gradient(narrow)(*arrays), with_gradient(lambda *x: wide(*x)[0])(*arrays)

    for narrow, wide in on_every_path(implementation, both, features, boxes, cotangent):
        jax.tree.map(assert_same_bits, narrow, wide)


@pytest.mark.parametrize(("width", "dtype"), [(65_534, np.uint16), (65_535, np.int32)])
@pytest.mark.default_cases("native-*", "xla-65534-uint16")
def test_the_last_cell_of_the_largest_map(implementation, width, dtype):
    features = np.zeros((2, 1, width, 1), "f4")
    boxes = [[1, width - 1, 0, width, 0], [0, -9, 0, -5, 0], [0, 40_000, 0, 40_000, 0]]
    pool = functools.partial(roi_pool, boxes=boxes, output_size=1, implementation=implementation)
    pooled, pull_back = jax.vjp(pool, features)
    assert [x.dtype for x in jax.tree.leaves(pull_back) if x.shape == pooled.shape] == [dtype]
    [gradient] = pull_back(pooled + 1)
    assert np.flatnonzero(gradient).tolist() == [40_000, 2 * width - 1]
