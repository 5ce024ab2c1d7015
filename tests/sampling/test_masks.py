"""Pasting masks, and RoI Align of bytes and of a few channels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import multilevel_roi_align, paste_masks, roi_align
from support import (
    LAYOUTS,
    POSITION_ERROR,
    assert_rounded,
    golden,
    host_mesh,
    in_layout,
    indexed_boxes,
    on_every_path,
    random_boxes,
    with_odd_values,
)
from support.oracles import align as oracle

CASES = golden("masks_torchvision")


@pytest.mark.parametrize("name", ["square", "oblong"])
@pytest.mark.parametrize(("aligned", "key"), [(True, "sampled"), (False, "pasted")])
@pytest.mark.default_cases(
    "native-True-sampled-square", "native-False-pasted-oblong", "xla-True-sampled-square"
)
@pytest.mark.rounding
def test_pasting_equals_the_peers(implementation, name, aligned, key):
    case, options = CASES[name], {"aligned": aligned, "implementation": implementation}
    paste = functools.partial(paste_masks, case["masks"], case["boxes"], (30, 40), **options)
    expected = np.nan_to_num(case[key])  # of the box without width
    assert_rounded(paste(), expected, POSITION_ERROR)
    np.testing.assert_array_equal(paste(threshold=0.51), expected >= 0.51, strict=True)


@pytest.mark.kernels
@pytest.mark.threads
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.default_cases("native-True-float32", "native-False-float64", "xla-True-float32")
@pytest.mark.rounding
def test_a_threshold_cuts_what_is_pasted_without_one(implementation, rng, dtype, aligned):
    masks = with_odd_values(rng, rng.normal(size=(30, 5, 6)).astype(dtype))
    boxes = with_odd_values(rng, random_boxes(rng, (30,), 33, 47))
    boxes[:3] = [[0, 0, 6, 5], [3, 3, 5, 4], [-300, -200, 400, 90]]  # on the cells, small, large
    paste = functools.partial(paste_masks, boxes=boxes, image_size=(33, 47), aligned=aligned)
    values = np.asarray(paste(masks))
    is_clear = ~(np.abs(values - 0.1) < 1e-5)
    cut = functools.partial(paste, threshold=0.1, implementation=implementation)
    for pasted in on_every_path(implementation, cut, masks):
        np.testing.assert_array_equal(pasted[is_clear], values[is_clear] >= 0.1, strict=True)
        assert pasted.view(np.uint8).max() == 1


@pytest.mark.parametrize(("aligned", "pixels"), [(True, 16), (False, 36)])
def test_pasting_padding_and_odd_boxes(aligned, pixels):
    boxes = [
        [2, 2, 6, 6],
        [np.nan] * 4,
        [20, 2, 30, 6],
        [2, 2, np.inf, 6],
        [-1e30, -1e30, 1e30, 1e30],
    ]
    masks = np.ones((5, 28, 28), np.float32)
    masks[1:3] = np.nan
    paste = functools.partial(
        paste_masks, boxes=boxes, image_size=9, aligned=aligned, valid=[1, 0, 1, 1, 1]
    )
    assert paste(masks, threshold=0.5).sum((1, 2)).tolist() == [pixels, 0, 0, 0, 81]
    pasted, pull_back = jax.vjp(paste, masks)
    np.testing.assert_array_equal(pasted[1:4].sum((1, 2)), [0, 0, np.nan])
    gradients = pull_back(jnp.ones_like(pasted))[0].sum((1, 2))
    np.testing.assert_allclose(gradients, [pasted[0].sum(), 0, 0, 0, 81], rtol=1e-5)


def test_pasting_keeps_the_type_and_takes_empty_arrays():
    assert paste_masks(np.ones((1, 2, 2), jnp.bfloat16), [[0, 0, 2, 2]], 3).dtype == jnp.bfloat16
    assert paste_masks(np.ones((1, 2, 2), bool), [[0, 0, 2, 2]], 3).sum() == 4
    assert paste_masks(np.ones((0, 2, 2)), [], (3, 4)).shape == (0, 3, 4)
    for threshold in (None, -1):
        assert not paste_masks(
            np.ones((1, 0, 0)), [[0, 0, 2, 2]], 3, threshold=threshold, aligned=False
        ).any()


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.default_cases("native-*", "xla-True")
def test_pasting_with_a_threshold_holds_no_float_image(implementation, aligned):
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(2, 50, 28, 28), (2, 50, 4)]]
    options = {"threshold": 0.5, "aligned": aligned, "implementation": implementation}
    paste = jax.jit(lambda *x: paste_masks(*x, (800, 1344), **options))
    memory = paste.lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < memory.output_size_in_bytes / 2


@pytest.mark.kernels
def test_mask_targets_equal_torchvisions(implementation):
    case = CASES["targets"]
    targets = roi_align(
        case["masks"][..., None],
        case["boxes"][:, None],
        5,
        aligned=False,
        implementation=implementation,
    )
    assert_rounded(targets[:, 0, ..., 0], case["projected"], POSITION_ERROR)


@pytest.mark.kernels
@pytest.mark.threads
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "channels", "ratio"),
    [
        (bool, 1, 0),
        (np.uint8, 3, 2),
        (np.uint8, 2, 1),
        (np.float32, 4, 0),
        (np.uint8, 36, 0),
        (bool, 7, 2),
    ],
)
@pytest.mark.default_cases(
    "native-bool-1-0-NHWC",
    "native-uint8-3-2-NCHW",
    "native-uint8-2-1-NHWC",
    "native-float32-4-0-NHWC",
    "native-uint8-36-0-NHWC",
    "native-bool-7-2-NHWC",
    "xla-bool-1-0-NHWC",
)
def test_images_of_bytes_or_few_channels(implementation, rng, layout, dtype, channels, ratio):
    features = rng.integers(2 if dtype is bool else 256, size=(2, 21, 333, channels)).astype(dtype)
    boxes = indexed_boxes(rng, 20, 3, 21, 333)
    boxes[:3] = [[1, 0, 0, 333, 21], [1, 328, 18, 333, 21], [0, 0, np.nan, 5, 5]]
    expected, _ = oracle.roi_align(features, boxes, np.zeros((20, 3, 4, channels)), 1, ratio)
    align = functools.partial(
        in_layout(layout, roi_align),
        output_size=(3, 4),
        sampling_ratio=ratio,
        implementation=implementation,
    )
    for result in on_every_path(implementation, align, features, boxes):
        assert result.dtype == np.float32
        # "xla" rounds positions of up to 333 its own way.
        assert_rounded(result, expected, *[4 * POSITION_ERROR] * (implementation == "xla"))


def test_bytes_are_not_converted_and_pass_no_gradient():
    masks = jax.ShapeDtypeStruct((2, 100, 800, 1344, 1), jnp.uint8)
    align = jax.jit(lambda x, boxes: multilevel_roi_align([x, x], boxes, 28, [1, 1]))
    compiled = align.lower(masks, jax.ShapeDtypeStruct((2, 128, 5), jnp.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1e6
    image = np.ones((4, 4, 1), np.uint8)
    assert (
        jax.grad(lambda x: (x * roi_align(image, x + np.float32([[0, 0, 1, 1]]), 1)).sum())(1.0)
        == 1
    )


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("threshold", [0, -9])
@pytest.mark.default_cases("native-0-True", "native--9-False", "xla-0-True")
def test_pixels_that_no_cell_reaches_are_false_at_any_threshold(implementation, aligned, threshold):
    paste = functools.partial(paste_masks, boxes=[[4, 5, 12, 9]], image_size=16, aligned=aligned)
    logits = np.full((1, 3, 3), -5, np.float32)
    expected = (paste(logits) < 0) & (threshold < -5)
    assert expected.any() == (threshold < -5)
    np.testing.assert_array_equal(
        paste(logits, threshold=threshold, implementation=implementation), expected
    )


def test_on_a_whole_coordinate_the_slope_is_that_of_the_pair_that_it_starts():
    def pixels(shift):
        boxes = jnp.array([[1.0, 0, 4, 1]]) + shift * jnp.array([[1.0, 0, 1, 0]])
        return paste_masks([[[1.0, 2, 4]]], boxes, (1, 5)).ravel()

    for derivative in (jax.jacfwd, jax.jacrev):
        np.testing.assert_allclose(derivative(pixels)(0.0), [-1, -1, -2, 4, 0], 1e-6)


def gradients_of_pasting(size):
    return jax.jit(jax.grad(lambda *x: (paste_masks(*x, size) ** 2).sum(), (0, 1)))


def test_the_gradients_of_pasting_take_under_four_times_the_result():
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(100, 28, 28), (100, 4)]]
    memory = gradients_of_pasting((800, 1333)).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * (4 * 100 * 800 * 1333)


def test_the_gradients_of_a_tall_image_are_those_of_its_pieces(rng):
    """A tall image is differentiated a band of rows at a time, also on an Explicit mesh."""
    masks = rng.random((4, 5, 6), np.float32)
    boxes = np.float32(rng.uniform([0, 0, 5, 200], [3, 90, 9, 320], (4, 4)))
    pieces = [gradients_of_pasting((101, 9))(masks, boxes - [0, y, 0, y]) for y in (0, 101, 202)]
    with host_mesh(jax.sharding.AxisType.Explicit):
        whole = gradients_of_pasting((303, 9))(*jax.device_put((masks, boxes), jax.P("data")))
    jax.tree.map(lambda x, *parts: assert_rounded(x, sum(parts), 1e-5), whole, *pieces)
