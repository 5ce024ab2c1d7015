"""`sample_points` and `deformable_attention`: values and all their derivatives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import deformable_attention, grid_points, sample_points
from support import (
    DTYPES,
    assert_all_rounded,
    assert_rounded,
    assert_same_bits,
    assert_same_bits_on_every_path,
    golden,
    on_every_path,
    our_calls,
    with_all_gradients,
)
from support.oracles import points as oracle

pytestmark = pytest.mark.kernels

PEER = golden("points_torch")
SIZES = [(5, 7), (3, 4), (1, 2)]


def attend(implementation, sizes=SIZES):
    return lambda values, *others: deformable_attention(
        values, sizes, *others, implementation=implementation
    )


def attention_problem(rng, dtype=np.float32, channels=4, queries=6, heads=2, points=3):
    """Values, points, weights and a cotangent, of one image."""
    real = np.float64 if dtype is np.float64 else np.float32
    shape = (queries, heads, len(SIZES), points)
    return (
        rng.normal(size=(49, heads, channels)).astype(dtype),
        rng.uniform(-0.3, 1.3, (*shape, 2)).astype(real),
        rng.normal(size=shape).astype(real),
        rng.normal(size=(queries, heads, channels)).astype(dtype),
    )


def check_attention(implementation, values, *others):
    expected = oracle.attention(values, SIZES, *others)
    everything = with_all_gradients(attend(implementation))
    for results in on_every_path(implementation, everything, values, *others):
        assert [x.dtype for x in results] == [x.dtype for x in (values, values, *others[:2])]
        assert_all_rounded(results, expected)


@pytest.mark.threads
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [1, 3, 8, 30, 72])
@pytest.mark.cuda_grid
@pytest.mark.default_cases(
    "native-1-float32",
    "native-3-float64",
    "native-8-bfloat16",
    "native-30-float16",
    "native-72-float32",
    "xla-1-float32",
)
@pytest.mark.rounding
def test_attention_equals_the_oracle(implementation, rng, dtype, channels):
    check_attention(implementation, *attention_problem(rng, dtype, channels))


@pytest.mark.parametrize(("queries", "heads", "points"), [(2, 2, 200), (150, 1, 1), (25, 3, 5)])
@pytest.mark.default_cases("native-*", "xla-2-2-200")
def test_rows_that_are_longer_than_a_block_or_share_one(
    implementation, rng, queries, heads, points
):
    check_attention(implementation, *attention_problem(rng, np.float32, 5, queries, heads, points))


def test_points_that_are_huge_or_not_finite(implementation, rng):
    values, points, weights, cotangent = attention_problem(rng)
    points[:, 0, 1, 0, 0] = np.nan, np.inf, -np.inf, 1e30, -3e9, 2**31
    points[0, 1, 0, 2, 1] = np.nan
    check_attention(implementation, values, points, weights, cotangent)


@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.default_cases("native-NHWC-zeros", "native-NCHW-border", "xla-NHWC-zeros")
@pytest.mark.rounding
def test_sampling_equals_the_oracle(implementation, rng, padding, layout):
    features, cotangent = (rng.normal(size=x).astype("f4") for x in [(2, 5, 6, 3), (2, 99, 3)])
    points = np.float32(rng.integers(-8, 30, (2, 99, 2)))  # at quarters of a cell
    points[0, :4, 0] = np.nan, np.inf, -1e38, 1e38

    def sample(features, points):
        options = {"padding": padding, "layout": layout, "implementation": implementation}
        if layout == "NHWC":
            return sample_points(features, points, 0.25, **options)
        return sample_points(jnp.moveaxis(features, -1, 1), points, 0.25, **options).mT

    per_image = map(
        functools.partial(oracle.sample, scale=0.25, padding=padding), features, points, cotangent
    )
    expected = [np.stack(x) for x in zip(*per_image, strict=True)]
    assert_all_rounded(jax.jit(with_all_gradients(sample))(features, points, cotangent), expected)


@pytest.mark.threads
@pytest.mark.parametrize(
    ("channels", "dtype"),
    [
        *((channels, np.float32) for channels in (1, 2, 4, 5, 9, 16, 17, 100)),
        (1, jnp.bfloat16),
        (3, np.float16),
        (1, np.float64),
        (3, np.float64),
    ],
)
@pytest.mark.default_cases("1-*", "3-*", "5-*", "9-*", "100-*")
def test_sampling_with_any_number_of_channels(rng, channels, dtype):
    """The points fill more than a block, and read the last cell, past which nothing may be read."""
    features, cotangent = (
        rng.normal(size=(2, *x, channels)).astype(dtype) for x in [(5, 6), [300]]
    )
    points = np.float32(rng.integers(-8, 30, (2, 300, 2)) / 4)
    points[:, :3] = (np.nan, 1), (5.5, 4.5), (5.75, 4.75)
    expected = [
        np.stack(x) for x in zip(*map(oracle.sample, features, points, cotangent), strict=True)
    ]
    everything = with_all_gradients(sample_points)
    points = points.astype(np.float64 if dtype is np.float64 else np.float32)
    for results in on_every_path("native", everything, features, points, cotangent):
        assert_all_rounded(results, expected)


@pytest.mark.parametrize("name", ["zeros", "border", "attention"])
@pytest.mark.default_cases("native-*", "xla-zeros")
def test_equals_pytorch(implementation, name):
    case = PEER[name]
    if name == "attention":
        function, count = attend(implementation, case["sizes"]), 3
    else:
        options = {"padding": name, "implementation": implementation}
        function, count = functools.partial(sample_points, **options), 2
    inputs = [case[f"input_{i}"] for i in range(count)]
    results = list(jax.jit(with_all_gradients(function))(*inputs, case["cotangent"]))
    if name == "border":  # on the centre of the first cell, PyTorch takes the clipped side's slope
        assert results[2][inputs[1] == 0.5].any()
        results[2] = np.where(inputs[1] == 0.5, 0, results[2])
    assert_all_rounded(results, [case["result"], *(case[f"gradient_{i}"] for i in range(count))])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.default_cases("native-*", "xla-float32")
@pytest.mark.rounding
def test_the_centres_of_the_cells_give_the_map_bit_for_bit(implementation, rng, dtype):
    features = rng.normal(size=(5, 7, 3)).astype(dtype)
    features[1:3, 2] = [[np.nan, np.inf, -0.0], [0.0, -np.inf, jnp.finfo(dtype).max]]
    centres = grid_points((5, 7), 1).reshape(-1, 2)
    sample = functools.partial(sample_points, implementation=implementation)
    for result in on_every_path(implementation, sample, features, centres):
        assert_same_bits(result, features.reshape(-1, 3))


@pytest.mark.parametrize("channels", [5, 19])
@pytest.mark.default_cases("native-*", "xla-5")
def test_an_infinite_cell_gives_infinite_slopes_in_any_channel(implementation, channels):
    features = np.zeros((channels, 2, 2, channels), "f4")
    features[:, 0, 0] = np.where(np.eye(channels), np.inf, 0)
    slopes = jax.grad(lambda x: sample_points(features, x, implementation=implementation).sum())
    assert (jax.jit(slopes)(np.ones((channels, 1, 2), "f4")) == -np.inf).all()


def test_forward_mode_agrees_with_the_gradients(implementation, rng):
    *arrays, cotangent = attention_problem(rng, channels=9)
    tangents = attention_problem(rng, channels=9)[:3]
    _, *gradients = oracle.attention(arrays[0], SIZES, *arrays[1:], cotangent)
    push = jax.jit(lambda *tangents: jax.jvp(attend(implementation), arrays, list(tangents))[1])
    for i, gradient in enumerate(gradients):
        pushed = push(*(x * (i == j) for j, x in enumerate(tangents)))
        np.testing.assert_allclose(np.vdot(pushed, cotangent), np.vdot(gradient, tangents[i]), 1e-4)


def test_second_derivatives_are_right_in_the_values_and_raise_in_the_points(implementation, rng):
    values, points, weights, direction = attention_problem(rng)
    direction = rng.normal(size=values.shape).astype("f4")

    def loss(values, points):
        return (attend(implementation)(values, points, weights) ** 2).sum()

    gradient = functools.partial(jax.grad(loss), points=points)  # which is linear
    assert_rounded(jax.jvp(gradient, [values], [direction])[1], gradient(direction))
    for first, second in [(1, 1), (0, 1), (1, 0)]:
        with pytest.raises(NotImplementedError, match="no second derivative"):
            jax.jacfwd(jax.grad(loss, first), second)(values, points)


@pytest.mark.lowering
@pytest.mark.parametrize(("argument", "slopes"), [(0, False), (1, True), (2, True)])
def test_only_the_gradient_that_is_asked_for_is_computed(rng, argument, slopes):
    gradient = jax.jit(jax.grad(lambda *x: attend("native")(*x).sum(), argument))
    [call] = our_calls(gradient.lower(*attention_problem(rng)[:3]))
    assert "adjoint" in call
    assert ("slope" in call) == slopes


@pytest.mark.threads
def test_a_crowd_on_one_cell_has_the_same_bits_in_any_order(rng):
    values, points, *others = attention_problem(rng, queries=400)
    points = 0.4 + points / 50
    everything = with_all_gradients(attend("native"))
    assert_same_bits_on_every_path(everything, values, points, *others)
    expected = oracle.attention(values, SIZES, points, *others)[1]
    assert_rounded(jax.jit(everything)(values, points, *others)[1], expected)


@pytest.mark.parametrize("odd", [1e30, np.inf, -np.inf, np.nan])
@pytest.mark.default_cases("native-*", "xla-1e+30")
def test_an_odd_cotangent_costs_other_cells_no_precision(implementation, rng, odd):
    values, points, weights, cotangent = attention_problem(rng, queries=20)
    cotangent *= 1e-20
    cotangent[0, 0, 0] = odd
    with np.errstate(invalid="ignore"):
        expected = oracle.attention(values, SIZES, points, weights, cotangent)[1]
    everything = jax.jit(with_all_gradients(attend(implementation)))
    gradient = np.asarray(everything(values, points, weights, cotangent)[1])
    is_reached = ~(np.abs(expected[..., 0]) < 1)
    assert 0 < is_reached.sum() < 40
    assert_rounded(1e20 * gradient[~is_reached], 1e20 * expected[~is_reached])
    assert_rounded(gradient[is_reached], expected[is_reached])


@pytest.mark.parametrize("empty", ["images", "cells", "heads", "channels", "queries", "points"])
@pytest.mark.default_cases("native-*", "xla-images")
def test_empty_arrays(implementation, empty):
    n = dict.fromkeys(["images", "cells", "heads", "channels", "queries", "points"], 2) | {empty: 0}
    values = np.ones((n["images"], n["cells"], n["heads"], n["channels"]), "f4")
    weights = np.ones((n["images"], n["queries"], n["heads"], 1, n["points"]), "f4")
    points, cotangent = (
        np.stack([weights / 2] * 2, -1),
        np.ones((*weights.shape[:3], n["channels"]), "f4"),
    )
    everything = with_all_gradients(attend(implementation, [(1, n["cells"])]))
    results = jax.jit(everything)(values, points, weights, cotangent)
    assert [x.shape for x in results] == [x.shape for x in (cotangent, values, points, weights)]
    assert not any(np.any(x) for x in results)


@pytest.mark.lowering
def test_the_samples_are_never_all_held(implementation):
    shapes = [(8500, 8, 32), (8500, 8, 4, 4, 2), (8500, 8, 4, 4), (8500, 8, 32)]
    sizes = [(side, side) for side in (80, 40, 20, 10)]
    everything = jax.jit(with_all_gradients(attend(implementation, sizes)))
    compiled = everything.lower(*(jax.ShapeDtypeStruct(x, "f4") for x in shapes)).compile()
    # All the samples would be 16 times the values, and their corners 64.
    copies = compiled.memory_analysis().temp_size_in_bytes / (4 * np.prod(shapes[0]))
    assert copies < (2.1 if implementation == "native" else 12)


@pytest.mark.kernels
def test_a_nan_beside_a_point_spoils_only_what_depends_on_it(implementation):
    def read(point, weight):
        values = np.float32([1, np.nan]).reshape(2, 1, 1)
        point, weight = point.reshape(1, 1, 1, 1, 2), weight.reshape(1, 1, 1, 1)
        sums = deformable_attention(values, [(1, 2)], point, weight, implementation=implementation)
        return sums.sum()

    for derivative in (jax.grad, jax.jacfwd):
        by_point, by_weight = jax.jit(derivative(read, (0, 1)))(
            np.float32([0.25, 0.5]), np.float32(1)
        )
        np.testing.assert_array_equal([*by_point, by_weight], [np.nan, -1, 1])


@pytest.mark.kernels
@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.default_cases("native-*", "xla-zeros")
def test_padded_points_give_zero_and_no_gradient(implementation, padding):
    features, points = (
        np.float32([[[np.nan], [2], [4]]]),
        np.float32([[2, 0.5], [np.nan, 0], [0.5, 0.5]]),
    )
    options = {"valid": [1, 0, 0], "padding": padding, "implementation": implementation}
    sample = with_all_gradients(functools.partial(sample_points, **options))
    read, to_features, to_points = sample(features, points, np.float32([[1], [np.nan], [1]]))
    assert (read.ravel().tolist(), to_features.ravel().tolist()) == ([3, 0, 0], [0, 0.5, 0.5])
    assert (to_points[0, 0], to_points[1:].tolist()) == (2, [[0, 0]] * 2)


@pytest.mark.parametrize("dtype", [np.uint8, bool])
@pytest.mark.default_cases("native-*", "xla-uint8")
def test_bytes_are_read_as_float32(rng, implementation, dtype):
    features = rng.integers(3, size=(2, 5, 6, 3)).astype(dtype)
    points, cotangent = (rng.uniform(-1, 7, (2, 9, n)).astype(np.float32) for n in (2, 3))

    def both(features):
        sample = functools.partial(sample_points, features, implementation=implementation)
        return jax.jit(with_all_gradients(sample))(points, cotangent)

    assert both(features)[0].dtype == np.float32
    assert_all_rounded(both(features), both(np.float32(features)))
