"""The CPU's kernel for `deformable_conv`'s forward pass, against the oracle of points."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import deformable_conv
from support import (
    assert_rounded,
    assert_same_bits_on_every_path,
    needs_cpu_kernels,
    on_every_path,
    our_calls,
)
from support.oracles import points as oracle

pytestmark = [pytest.mark.kernels, needs_cpu_kernels]

TAPS, STRIDES, DILATION, PADDING = (3, 2), (2, 1), (1, 2), ((2, 1), (0, 2))


def convolve(features, offsets, kernel, mask):
    options = {"strides": STRIDES, "dilation": DILATION, "padding": PADDING}
    return deformable_conv(features, offsets, kernel, mask=mask, **options)


def layer(rng, channels, groups, outputs, width=7):
    """Two images of 6 rows. The offsets are whole eighths, which float32 adds exactly."""
    pixels = 2, 4, width
    return [
        np.float32(rng.normal(size=(2, 6, width, channels))),
        np.float32(rng.integers(-20, 20, (*pixels, groups * 12)) / 8),
        np.float32(rng.normal(size=(*TAPS, channels, outputs))),
        rng.random((*pixels, groups * 6), np.float32),
    ]


def of_one_image(features, offsets, kernel, mask):
    groups = mask.shape[-1] // 6
    row, column, _, down, across = np.indices((*mask.shape[:2], 1, *TAPS))
    y, x = 2 * row + down - 2, column + 2 * across
    points = (
        np.stack([x, y], -1) + 0.5 + offsets.reshape(*mask.shape[:2], groups, *TAPS, 2)[..., ::-1]
    )
    columns = []
    for group, own in enumerate(np.split(features, groups, -1)):
        places = points[:, :, group].reshape(-1, 2)
        read = oracle.sample(own, places, np.zeros((len(places), own.shape[-1])))[0]
        columns.append(read * mask.reshape(-1, groups, 6)[:, group].reshape(-1, 1))
    flat = np.concatenate(columns, -1).reshape(*mask.shape[:2], -1)
    return flat @ np.float64(kernel).reshape(-1, kernel.shape[-1])


@pytest.mark.threads
@pytest.mark.parametrize(
    ("channels", "groups", "outputs", "width"),
    [(1, 1, 1, 7), (6, 2, 115, 31), (35, 5, 16, 7), (300, 300, 3, 2), (330, 1, 64, 1)],
)
def test_it_equals_the_oracle(rng, channels, groups, outputs, width):
    features, offsets, kernel, mask = arrays = layer(rng, channels, groups, outputs, width)
    offsets[1, 2, 0, :2], offsets[0, 1, 0, -1] = (1e30, -3e9), np.inf
    expected = [of_one_image(features[i], offsets[i], kernel, mask[i]) for i in range(2)]
    assert np.isnan(expected).sum() == outputs
    for result in on_every_path("native", convolve, *arrays):
        assert_rounded(result, expected)


@pytest.mark.threads
def test_same_bits_on_any_number_of_threads(rng):
    assert_same_bits_on_every_path(convolve, *layer(rng, 40, 2, 70, 53))


def test_each_entry_may_have_weights_of_its_own(rng):
    features, offsets, kernel, mask = layer(rng, 4, 1, 5)
    kernels = np.stack([kernel, -kernel, 2 * kernel])
    each_kernel = jax.vmap(convolve, (None, None, 0, None))
    expected = np.multiply.outer([1, -1, 2], convolve(features, offsets, kernel, mask))
    assert_rounded(jax.jit(each_kernel)(features, offsets, kernels, mask), expected)
    each_image = jax.jit(jax.vmap(each_kernel, (0, 0, None, 0), 1))
    assert_rounded(each_image(features, offsets, kernels, mask), expected)


@pytest.mark.lowering
@pytest.mark.parametrize("style", ["leading axes", "vmap"])
def test_it_holds_neither_columns_nor_copies_of_the_weights(style):
    shapes = (8, 20, 20, 256), (8, 20, 20, 18), (3, 3, 256, 256)
    arrays = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    function = jax.vmap(deformable_conv, (0, 0, None)) if style == "vmap" else deformable_conv
    lowered = jax.jit(function).lower(*arrays)
    assert our_calls(lowered) == ["jax_roipool_deformable_conv_v1"]
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 4 * arrays[2].size


def test_the_features_and_the_kernel_keep_their_second_derivatives(rng):
    features, offsets, kernel, mask = layer(rng, 2, 1, 2)

    def second(implementation):
        options = {"strides": STRIDES, "dilation": DILATION, "padding": PADDING, "mask": mask}
        run = functools.partial(deformable_conv, implementation=implementation, **options)
        first = jax.grad(lambda x, k: (run(x, offsets, k) ** 2).sum())
        return jax.jit(jax.grad(lambda k: first(features, k).sum()))(kernel)

    assert_rounded(second("native"), second("xla"))
