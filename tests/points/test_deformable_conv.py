"""`deformable_conv`, against torchvision and XLA's own convolution."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_roipool import deformable_conv
from support import (
    DTYPES,
    assert_all_rounded,
    assert_rounded,
    golden,
    lower_for,
    round_trip,
    with_all_gradients,
)

PEER = golden("points_torch")


@pytest.fixture(autouse=True)
def _float32_products():
    """A GPU's are TF32 by default."""
    with jax.default_matmul_precision("highest"):
        yield


def convolve(features, offsets, kernel, mask=None, **options):
    return deformable_conv(features, offsets, kernel, mask=mask, **options)


@pytest.mark.parametrize("name", ["conv", "conv_in_groups", "conv_without_mask"])
@pytest.mark.default_cases("native-*", "xla-conv")
@pytest.mark.rounding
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


@pytest.mark.parametrize("precision", [None, "highest"])
def test_every_product_has_the_precision_that_is_asked_for(precision):
    shapes = [np.zeros(shape, "f4") for shape in [(4, 4, 2), (4, 4, 18), (3, 3, 2, 2), (4, 4, 2)]]
    with jax.default_matmul_precision(precision):
        program = lower_for("cpu", with_all_gradients(convolve), *shapes).as_text()
    products = re.findall("stablehlo.dot_general.*", program)
    assert {"HIGHEST" in product for product in products} == {precision == "highest"}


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


@pytest.mark.parametrize(("padding", "stride"), [("VALID", 1), ("VALID", 2), ("SAME", 2)])
def test_export_with_a_symbolic_map(rng, padding, stride):
    kernel, to_offsets = (rng.random((3, 3, 2, n), np.float32) for n in (4, 18))

    def layer(x):
        layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
        offsets = jax.lax.conv_general_dilated(x, to_offsets / 9, (stride,) * 2, padding, **layout)
        return deformable_conv(x, offsets, kernel, strides=stride, padding=padding)

    shape = jax.export.symbolic_shape("1, h, w, 2", constraints=["h >= 3", "w >= 3"])
    features = rng.random((1, 7, 8, 2), np.float32)
    assert_all_rounded([round_trip(layer, shape)(features)], [layer(features)])


def test_export_with_the_results_size_written_out(rng):
    h, w = jax.export.symbolic_shape("h, w")
    valid = functools.partial(deformable_conv, padding="VALID")
    arrays = [rng.random(shape, np.float32) for shape in [(5, 6, 2), (3, 4, 18), (3, 3, 2, 1)]]
    saved = round_trip(valid, (h + 2, w + 2, 2), (h, w, 18), (3, 3, 2, 1))
    assert_all_rounded([saved(*arrays)], [valid(*arrays)])
    with pytest.raises(ValueError, match="offsets must have shape"):
        round_trip(valid, (h + 2, w + 2, 2), (h + 2, w, 18), (3, 3, 2, 1))


def test_the_widest_dilation_reads_the_right_cells():
    features, kernel = np.arange(9.0).reshape(1, 9, 1), np.ones((1, 3, 1, 1))
    result = deformable_conv(features, np.zeros((1, 9, 6)), kernel, dilation=2**23 - 1)
    np.testing.assert_array_equal(result, features)


def test_a_depthwise_convolution_exports_with_symbolic_channels(rng):
    arrays = [rng.random(shape, np.float32) for shape in [(4, 4, 6), (4, 4, 18), (3, 3, 1, 6)]]
    [channels] = jax.export.symbolic_shape("channels")
    saved = round_trip(deformable_conv, (4, 4, channels), (4, 4, 18), (3, 3, 1, channels))
    assert_all_rounded([saved(*arrays)], [deformable_conv(*arrays)])


def test_a_further_layer_keeps_no_columns_for_the_backward_pass():
    features, offsets = (jax.ShapeDtypeStruct((40, 40, n), "f4") for n in (64, 18))

    def temporaries(layers):
        def loss(x, offsets, kernels):
            return (
                functools.reduce(lambda x, k: deformable_conv(x, offsets, k), kernels, x) ** 2
            ).sum()

        kernels = [jax.ShapeDtypeStruct((3, 3, 64, 64), "f4")] * layers
        program = jax.jit(jax.grad(loss, (0, 1, 2))).lower(features, offsets, kernels).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert (temporaries(4) - temporaries(2)) / 2 < 3 * 4 * features.size  # the columns are 9 times
