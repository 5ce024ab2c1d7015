"""`deformable_conv`, against torchvision and XLA's own convolution."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_roipool import deformable_conv
from support import DTYPES, assert_all_rounded, assert_rounded, golden, with_all_gradients

PEER = golden("points_torch")


def convolve(features, offsets, kernel, mask=None, **options):
    return deformable_conv(features, offsets, kernel, mask=mask, **options)


@pytest.mark.parametrize("name", ["conv", "conv_in_groups", "conv_without_mask"])
def test_equals_torchvision(implementation, name):
    case = PEER[name]
    count = 3 + ("input_3" in case)
    settings = {key: case[key] for key in ("strides", "padding", "dilation")}
    function = functools.partial(convolve, implementation=implementation, **settings)
    inputs = [case[f"input_{i}"] for i in range(count)]
    results = jax.jit(with_all_gradients(function))(*inputs, case["cotangent"])
    assert_all_rounded(results, [case["result"], *(case[f"gradient_{i}"] for i in range(count))])


@pytest.mark.parametrize(
    ("strides", "padding", "dilation", "groups"),
    [
        ((1, 1), "SAME", (1, 1), 1),
        ((2, 3), "SAME", (2, 1), 2),
        ((2, 1), "VALID", (1, 2), 4),
        ((1, 2), ((0, 3), (2, -1)), (1, 1), 1),
    ],
)
def test_zero_offsets_give_the_usual_convolution(rng, strides, padding, dilation, groups):
    features, kernel = rng.random((2, 8, 7, 4), "f4"), rng.random((3, 2, 4 // groups, 8), "f4")
    layouts = "NHWC", "HWIO", "NHWC"
    expected = lax.conv_general_dilated(
        features, kernel, strides, padding, None, dilation, layouts, groups, precision="highest"
    )
    offsets = np.zeros((*expected.shape[:3], 12), int)
    options = {"strides": strides, "padding": padding, "dilation": dilation}
    assert_rounded(deformable_conv(features, offsets, kernel, **options), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_offsets_are_not_narrowed_to_the_features_type(dtype):
    features = (np.arange(600) % 2).reshape(1, 600, 1).astype(dtype)
    offsets = np.tile([0, 0.25], (1, 600, 1))
    result = deformable_conv(features, offsets, np.ones((1, 1, 1, 1), np.float32))
    assert result.dtype == dtype
    assert result[0, 596:598, 0].tolist() == [0.25, 0.75]


def test_an_offset_that_is_not_finite_spoils_only_what_it_feeds(rng):
    features, kernel = rng.random((4, 4, 4), "f4"), rng.random((3, 3, 2, 6), "f4")
    offsets, cotangent = rng.random((4, 4, 36), "f4"), jnp.ones((4, 4, 6))
    everything = jax.jit(with_all_gradients(convolve))
    offsets[1, 2, 20] = 1e9  # off the map, in the second group
    expected, *gradients = map(np.array, everything(features, offsets, kernel, cotangent))
    expected[1, 2, 3:] = np.nan
    for odd in (np.nan, np.inf):
        offsets[1, 2, 20] = odd
        assert_all_rounded(everything(features, offsets, kernel, cotangent), [expected, *gradients])
