"""R-FCN's poolers, against MXNet, torchvision and the oracle."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import ps_roi_align, ps_roi_pool
from support import (
    DTYPES,
    LAYOUTS,
    POSITION_ERROR,
    assert_rounded,
    assert_same_bits_on_every_path,
    golden,
    in_layout,
    indexed_boxes,
    on_every_path,
    with_gradient,
)
from support.oracles import align
from support.oracles import position_sensitive as oracle

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("name", ["three", "seven"])
@pytest.mark.parametrize("peer", ["ps_pool_mxnet", "ps_align_torchvision"])
@pytest.mark.default_cases(
    "native-ps_pool_mxnet-three", "native-ps_align_torchvision-seven", "xla-ps_pool_mxnet-three"
)
@pytest.mark.rounding
def test_equals_the_peers(implementation, peer, name):
    case = golden(peer)[name]
    pooler = (
        ps_roi_pool
        if "pool" in peer
        else functools.partial(ps_roi_align, sampling_ratio=case["ratio"])
    )
    options = {"output_size": case["size"], "spatial_scale": case["scale"], "layout": "NCHW"}
    both = with_gradient(functools.partial(pooler, implementation=implementation, **options))
    result, gradient = jax.jit(both)(case["features"], case["boxes"], case["cotangent"])
    assert_rounded(result, case["result"], POSITION_ERROR)
    assert_rounded(gradient, case["gradient"], POSITION_ERROR)


@pytest.mark.threads
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("pooler", "dtype", "size", "channels", "count"),
    [
        (ps_roi_pool, DTYPES[0], (5, 4), 21, 150),
        (ps_roi_align, DTYPES[0], (1, 1), 19, 9),
        (ps_roi_align, DTYPES[1], (3, 7), 9, 40),
        (ps_roi_pool, DTYPES[2], (7, 3), 2, 1),
        (ps_roi_align, DTYPES[3], (2, 2), 35, 30),
    ],
)
@pytest.mark.default_cases(
    "native-ps_roi_pool-float32-size0-21-150-NHWC",
    "native-ps_roi_align-float32-size1-19-9-NCHW",
    "native-ps_roi_align-float64-size2-9-40-NHWC",
    "native-ps_roi_pool-bfloat16-size3-2-1-NHWC",
    "native-ps_roi_align-float16-size4-35-30-NHWC",
    "xla-ps_roi_pool-float32-size0-21-150-NHWC",
)
def test_random_problems(implementation, rng, layout, pooler, dtype, size, channels, count):
    features = rng.normal(size=(2, 9, 19, channels * size[0] * size[1])).astype(dtype)
    boxes = indexed_boxes(rng, count, 2, 36, 76)
    cotangent = rng.normal(size=(count, *size, channels)).astype(dtype)
    ordinary = oracle.average_pool if pooler is ps_roi_pool else align.roi_align
    expected = oracle.by_bin(ordinary, features, boxes, cotangent, 0.25)
    options = {"output_size": size, "spatial_scale": 0.25, "implementation": implementation}
    both = with_gradient(functools.partial(in_layout(layout, pooler), **options))
    for results in on_every_path(implementation, both, features, boxes, cotangent):
        for actual, exact in zip(results, expected, strict=True):
            assert actual.dtype == dtype
            assert_rounded(actual, exact, *[POSITION_ERROR] * (implementation == "xla"))
    if implementation == "native":
        assert_same_bits_on_every_path(both, features, boxes, cotangent)


@pytest.mark.parametrize("bins", [3, 7, 49])
@pytest.mark.every_jax
@pytest.mark.default_cases("native-*", "xla-3")
@pytest.mark.rounding
def test_bin_edges_on_whole_cells(implementation, bins):
    ramp = np.arange(300, dtype=np.float32).reshape(1, 1, 300, 1)
    boxes = np.float32([[0, 3, 0, 3 + width, 0] for width in range(280)])
    expected, _ = oracle.average_pool(ramp, boxes, np.zeros((280, 1, bins, 1)))
    assert_rounded(
        ps_roi_pool(ramp.repeat(bins, -1), boxes, (1, bins), implementation=implementation),
        expected,
    )


def test_a_box_without_width_gives_zero(implementation):
    assert not ps_roi_align(
        np.ones((4, 4, 4)), [[2, 0, 2, 4]], 2, implementation=implementation
    ).any()
