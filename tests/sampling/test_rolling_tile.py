"""The CPU's tile that holds a few rows of a tall map at a time."""

import jax
import numpy as np
import pytest

from support import (
    LAYOUTS,
    PACKED,
    POSITION_ERROR,
    assert_rounded,
    cpu_setting,
    in_layout,
    needs_cpu_kernels,
)
from support.operators import OPERATORS, SIZE

pytestmark = [needs_cpu_kernels, pytest.mark.kernels]


@pytest.mark.parametrize("name", ["align", "rotated"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.default_cases("NHWC-align", "NCHW-rotated")
def test_short_boxes_down_a_tall_map(name, layout, rng):
    features = rng.normal(size=(1, 120, 18, 20)).astype(np.float32)
    low = rng.uniform([-2, -4], [14, 90], (1, 150, 2))
    low[..., 1] += 30 * (low[..., 1] > 40)  # rows that no box reads
    boxes = np.concatenate([low, low + rng.uniform(1, [12, 7], low.shape)], -1, dtype=np.float32)
    boxes[0, :5] += 500
    operator = OPERATORS[name]
    expected, _ = operator.per_image_oracle(features, boxes, np.zeros((1, 150, *SIZE, 20)))
    call = jax.jit(in_layout(layout, operator.using("native")))
    for threads in (1, 3):
        # Room for the tallest box's rows, but not for a quarter of the map.
        with cpu_setting(None, threads, PACKED, 32768):
            assert_rounded(call(features, boxes), expected, POSITION_ERROR)
