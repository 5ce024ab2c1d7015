"""The ways in which a GPU shares out a backward pass, and that its bits repeat."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import multilevel_roi_align
from support import (
    ON_HOST,
    POSITION_ERROR,
    assert_all_rounded,
    assert_rounded,
    assert_same_bits,
    indexed_boxes,
    random_boxes,
    runs_cpu_kernels,
    schedule,
    with_gradient,
)
from support.operators import OPERATORS, SIZE, every_kernel
from support.oracles import align

pytestmark = pytest.mark.kernels

# Images, height, width, channels and boxes.
SHAPES = {
    "one_part": (2, 19, 37, 36, 60),
    "small_map_many_boxes": (1, 5, 9, 4, 1500),
    "many_boxes_odd_channels": (2, 6, 5, 35, 300),
    "many_shuffled_images": (150, 3, 4, 2, 700),
}


def problem_of(rng, shape, dtype=np.float32):
    images, height, width, channels, count = SHAPES[shape]
    boxes = indexed_boxes(rng, count, images, height, width)
    boxes[::17, 0], boxes[5::19, 0] = -1, images
    features = rng.normal(size=(images, height, width, channels)).astype(dtype)
    return features, boxes, rng.normal(size=(count, *SIZE, channels)).astype(dtype)


def in_several_runs(function, *arguments):
    """On the host check, each in another order of blocks and threads."""
    for seed in range(3):
        with schedule(seed) if ON_HOST else contextlib.nullcontext():
            yield jax.block_until_ready(function(*arguments))


@every_kernel
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.default_cases(
    "float32-one_part-pool",
    "float32-many_boxes_odd_channels-pool",
    "float32-many_shuffled_images-pool",
    "bfloat16-small_map_many_boxes-align",
)
def test_gradients_have_the_same_bits_in_any_order_of_blocks(operator, rng, shape, dtype):
    problem = problem_of(rng, shape, dtype)
    first, *others = in_several_runs(jax.jit(with_gradient(operator.call)), *problem)
    assert_all_rounded(first, operator.oracle(*problem))
    for other in others:
        jax.tree.map(assert_same_bits, other, first)


@pytest.mark.skipif(not ON_HOST, reason="is about the host check")
def test_the_order_of_blocks_does_change_atomic_sums(rng):
    cotangent = rng.normal(size=(500, 2, 2, 8)).astype(np.float32)
    scatter = jax.ffi.ffi_call("jax_roipool_scatter_v1", jax.ShapeDtypeStruct((1, 1, 1, 8), "f4"))
    scatter = functools.partial(scatter, channels_last=True)
    runs = in_several_runs(scatter, cotangent, np.zeros(cotangent.shape, np.int32))
    assert len({run.tobytes() for run in runs}) == 3


@pytest.mark.parametrize("name", ["pool", "align", "rotated", "ps_align", "ps_pool"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.cuda_grid
@pytest.mark.default_cases(
    "float32-pool", "float32-rotated", "float32-ps_align", "float32-ps_pool", "float64-align"
)
def test_a_crowded_tile_is_split_the_same_way_in_any_order_of_blocks(rng, name, dtype):
    """The first image is padded with boxes of zeros, and the second with a crowd."""
    features, boxes = rng.normal(size=(2, 20, 21, 5)), random_boxes(rng, (2, 330), 20, 21)
    boxes[0, 20:], boxes[1, 20:] = 0, 12 + rng.integers(3, size=(310, 4)) + [0, 0, 3, 3]
    if name == "rotated":
        boxes[0, 20:] = 0, 0, 1, 1  # without `sampling_ratio`, a point has no samples
    cotangent = rng.normal(size=(2, 330, *SIZE, 5))
    problem, operator = [dtype(x) for x in (features, boxes, cotangent)], OPERATORS[name]
    first, *others = in_several_runs(jax.jit(with_gradient(operator.call)), *problem)
    assert_rounded(first[1], operator.per_image_oracle(*problem)[1], POSITION_ERROR)
    for other in others:
        jax.tree.map(assert_same_bits, other, first)


@pytest.mark.parametrize("name", ["align", "rotated"])
def test_one_small_box_of_many_bins(rng, name):
    """Its bins are shared out among the parts of its tile."""
    features, boxes = np.zeros((1, 9, 9, 2), np.float32), np.float32([[[2, 1, 6, 7]]])
    cotangent = rng.normal(size=(1, 1, 70, 50, 2)).astype(np.float32)
    both = with_gradient(functools.partial(OPERATORS[name].call, output_size=(70, 50)))
    _, expected = OPERATORS[name].per_image_oracle(features, boxes, cotangent)
    assert_rounded(jax.jit(both)(features, boxes, cotangent)[1], expected, POSITION_ERROR)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_parts_of_a_batch_of_pyramids(rng, dtype):
    scales = (1, 0.5, 0.25)
    maps = [rng.normal(size=(2, 2, side, side + 1, 4)).astype(dtype) for side in (12, 6, 3)]
    boxes = indexed_boxes(rng, 400, 2, 12, 13).reshape(2, 200, 5)
    levels = rng.integers(3, size=(2, 200))
    cotangent = rng.normal(size=(2, 200, *SIZE, 4)).astype(dtype)
    both = with_gradient(lambda x, b: multilevel_roi_align(x, b, SIZE, scales, levels=levels))
    _, gradients = jax.jit(both)(maps, boxes, cotangent)
    for entry, level in np.ndindex(2, 3):
        rows = levels[entry] == level
        arguments = maps[level][entry], boxes[entry, rows], cotangent[entry, rows], scales[level]
        assert_rounded(gradients[level][entry], align.roi_align(*arguments)[1])


@pytest.mark.parametrize("ratio", [0, 1, 40])
@pytest.mark.parametrize("size", [(1, 2), (2, 300), (40, 3)], ids=str)
@pytest.mark.default_cases("(1, 2)-0", "(2, 300)-1", "(40, 3)-40")
def test_long_and_mirrored_boxes_cross_many_tiles(rng, ratio, size):
    features = rng.normal(size=(1, 20, 400, 1)).astype(np.float32)
    boxes = np.float32([[0, -7, -2, 410, 23], [0, 390.5, 18, 3, 1], [0, 63, 7, 65.5, 9]])
    cotangent = rng.normal(size=(3, *size, 1)).astype(np.float32)
    both = with_gradient(lambda x, b: multilevel_roi_align([x], b, size, 1, sampling_ratio=ratio))
    expected = align.roi_align(features, boxes, cotangent, 1, ratio)
    assert_all_rounded(jax.jit(both)(features, boxes, cotangent), expected)


@every_kernel
@pytest.mark.skipif(runs_cpu_kernels(), reason="is about the CUDA kernels")
def test_more_channels_than_a_grid_has_slabs(operator, rng):
    features = rng.normal(size=(1, 1, 2, 2**21 + 1)).astype(np.float32)
    boxes = np.float32([[0, 0, 0, 2, 1]])
    result = operator.call(features, boxes, output_size=1)
    reduce = np.max if operator.calls[0].startswith("pool") else np.mean
    assert_rounded(result, reduce(features, 2, keepdims=True))
