"""RoI Align's derivative in the boxes, against float64 finite differences of the oracle."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jax_roipool import multilevel_roi_align, ps_roi_align, roi_align, rotated_roi_align
from support import (
    LAYOUTS,
    assert_only_loop_conditions,
    assert_rounded,
    assert_same_bits,
    call_names,
    collectives,
    cpu_setting,
    host_mesh,
    in_layout,
    indexed_boxes,
    needs_cpu_kernels,
    on_every_path,
    our_calls,
    round_trip,
)
from support.operators import SIZE, small_problem
from support.oracles import align as oracle
from support.oracles import position_sensitive
from support.oracles import rotated as rotated_oracle

RAMP = np.add.outer(10 * np.arange(8), np.arange(8))[..., None].astype(np.float32)
align = functools.partial(roi_align, output_size=SIZE)


def in_boxes(function):
    """(features, boxes, cotangent) -> the boxes' gradient."""
    return lambda x, boxes, cotangent: jax.vjp(lambda b: function(x, b), boxes)[1](cotangent)[0]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("features", "box", "options", "expected"),
    [
        (RAMP, (1.3, 2.2, 5.1, 6.4), {"output_size": 2, "sampling_ratio": 2}, [2, 20, 2, 20]),
        (RAMP.astype(np.uint8), (1.3, 2.2, 5.1, 6.4), {"output_size": 2}, [2, 20, 2, 20]),
        # On whole coordinates: 3 starts the pair (3, 4), 0 the pair (0, 1), and 7 none.
        (RAMP**2, (3, 0, 4, 1), {}, [3.5, 80, 3.5, 80]),
        (RAMP, (7, -0.4, 8, 0.6), {}, [0, 0, 0, 0]),
        # An extent that is raised to 1 follows the low corner alone.
        (RAMP, (2, 2, 2.5, 3), {"aligned": False}, [1, 5, 0, 5]),
        # The sample is on cell (1, 1). Its slope in x does not depend on the row below.
        (np.where(RAMP >= 20, np.nan, RAMP), (1, 1, 2, 2), {}, [0.5, np.nan, 0.5, np.nan]),
        (RAMP, (np.nan, 2, 5, 6), {}, [0, 0, 0, 0]),
        (RAMP, (1, 2, 5, 6), {"valid": [False]}, [0, 0, 0, 0]),
    ],
)
@pytest.mark.every_jax
@pytest.mark.default_cases("native-*", "xla-features0-box0-options0-expected0")
def test_known_answers(implementation, features, box, options, expected):
    def total(boxes):
        return align(
            features, boxes, implementation=implementation, **{"output_size": 1} | options
        ).sum()

    for derivative in (jax.grad, jax.jacfwd):
        assert_rounded(jax.jit(derivative(total))(np.float32([box])), [expected])


@pytest.mark.kernels
@pytest.mark.threads
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "channels", "ratio", "aligned"),
    [
        (np.float32, 301, 2, True),
        (np.float64, 3, 0, False),
        (np.float64, 9, 35, True),
        (jnp.bfloat16, 20, 1, True),
        (np.float16, 16, 0, True),
    ],
)
@pytest.mark.default_cases(
    "native-float32-301-2-True-NHWC",
    "native-float64-3-0-False-NCHW",
    "native-float64-9-35-True-NHWC",
    "native-bfloat16-20-1-True-NHWC",
    "native-float16-16-0-True-NHWC",
    "xla-float32-301-2-True-NHWC",
)
@pytest.mark.rounding
def test_random_problems(implementation, rng, layout, dtype, channels, ratio, aligned):
    features = rng.normal(size=(2, 9, 11, channels)).astype(dtype)
    boxes = indexed_boxes(rng, 12, 3, 18, 22).astype(
        np.float64 if dtype is np.float64 else np.float32
    )
    cotangent = rng.normal(size=(12, *SIZE, channels)).astype(dtype)
    tangent = rng.normal(size=boxes.shape).astype(boxes.dtype)

    def exact(step):
        return oracle.roi_align(np.float64(features), boxes + step, cotangent, 0.5, ratio, aligned)[
            0
        ]

    slopes = np.stack(
        [0 * exact(np.zeros(5))] + [(exact(h) - exact(-h)) / 2e-7 for h in np.eye(5)[1:] * 1e-7], 1
    )
    options = {"spatial_scale": 0.5, "sampling_ratio": ratio, "aligned": aligned}
    call = functools.partial(in_layout(layout, align), implementation=implementation, **options)

    def both_modes(features, boxes):
        return in_boxes(call)(features, boxes, cotangent), jax.jvp(
            lambda b: call(features, b), [boxes], [tangent]
        )[1]

    # The differences themselves are good to 1e-8.
    error = 10 if dtype is np.float64 else 1e-5
    for gradient, pushed in on_every_path(implementation, both_modes, features, boxes):
        assert_rounded(gradient, np.einsum("rkyxc,ryxc->rk", slopes, np.float64(cotangent)), error)
        assert_rounded(pushed, np.einsum("rkyxc,rk->ryxc", slopes, tangent), error)


def rotated_problem(rng, channels):
    """The first box covers the map, and has more cells in a bin than the CPU lists at a time."""
    boxes = rng.uniform([-4, -4, 1, 1, -200], [60, 50, 30, 30, 200], (7, 5))
    boxes[0] = 27.1, 22.3, 61.7, 50.9, 17
    return rotated_roi_align, rotated_oracle.roi_align, (23, 27, channels), boxes


def position_sensitive_problem(rng, channels):
    exact = functools.partial(position_sensitive.by_bin, oracle.roi_align)
    return ps_roi_align, exact, (2, 9, 11, 6 * channels), indexed_boxes(rng, 7, 2, 18, 22)


@pytest.mark.kernels
@pytest.mark.threads
@pytest.mark.cuda_grid
@pytest.mark.parametrize("problem", [rotated_problem, position_sensitive_problem])
@pytest.mark.parametrize(
    ("dtype", "channels", "ratio", "layout"),
    [
        (np.float32, 270, 2, "NHWC"),
        (np.float32, 1, 0, "NCHW"),
        (np.float64, 3, 0, "NHWC"),
        (jnp.bfloat16, 20, 1, "NCHW"),
        (np.float16, 16, 3, "NHWC"),
    ],
)
@pytest.mark.default_cases("float32-*", "float64-*")
def test_the_other_samplers_on_random_problems(rng, problem, dtype, channels, ratio, layout):
    pooler, exact, shape, boxes = problem(rng, channels)
    features = rng.normal(size=shape).astype(dtype)
    boxes = boxes.astype(np.float64 if dtype is np.float64 else np.float32)
    cotangent = rng.normal(size=(7, *SIZE, channels)).astype(dtype)
    tangent = rng.normal(size=boxes.shape).astype(boxes.dtype)

    def slope(step):
        moved = boxes + step, boxes - step
        ahead, behind = (exact(np.float64(features), x, cotangent, 0.5, ratio)[0] for x in moved)
        return (ahead - behind) / 2e-7

    moves = [pooler is rotated_roi_align, 1, 1, 1, 1]  # an image's index does not
    slopes = np.stack([slope(step) for step in np.diag(moves) * 1e-7], 1)
    options = {"output_size": SIZE, "spatial_scale": 0.5, "sampling_ratio": ratio}
    call = functools.partial(in_layout(layout, pooler), **options)

    def both_modes(features, boxes):
        pushed = jax.jvp(functools.partial(call, features), [boxes], [tangent])[1]
        return in_boxes(call)(features, boxes, cotangent), pushed

    error = 10 if dtype is np.float64 else 1e-5
    for gradient, pushed in on_every_path("native", both_modes, features, boxes):
        assert_rounded(gradient, np.einsum("rkyxc,ryxc->rk", slopes, np.float64(cotangent)), error)
        assert_rounded(pushed, np.einsum("rkyxc,rk->ryxc", slopes, tangent), error)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [np.uint8, bool])
def test_rotated_boxes_have_slopes_on_bytes(rng, dtype):
    picture, boxes = rng.integers(3, size=(9, 9, 3)).astype(dtype), np.float32([[4, 5, 6, 3, 20]])

    @jax.jit
    def both_modes(picture):
        crop = functools.partial(rotated_roi_align, picture, output_size=2)
        pooled, pushed = jax.jvp(crop, [boxes], [boxes])
        return pushed, *jax.vjp(crop, boxes)[1](pooled)

    jax.tree.map(assert_rounded, both_modes(picture), both_modes(np.float32(picture)))


@needs_cpu_kernels
@pytest.mark.parametrize("layout", LAYOUTS)
def test_same_bits_on_any_number_of_threads(rng, layout):
    features, cotangent = (
        rng.random(shape, np.float32) for shape in [(2, 40, 50, 150), (300, *SIZE, 150)]
    )
    gradient, boxes = (
        jax.jit(in_boxes(in_layout(layout, align))),
        indexed_boxes(rng, 300, 2, 40, 50),
    )
    results = []
    for threads in (1, 2, 7):
        with cpu_setting(threads=threads):
            results.append(np.asarray(gradient(features, boxes, cotangent)))
            assert_same_bits(results[-1], results[0])


def test_a_pyramid_with_both_gradients(implementation):
    features, boxes, cotangent = small_problem(2)
    levels = np.arange(8).reshape(2, 4) % 2
    options = {"levels": levels, "implementation": implementation}
    _, pull_back = jax.vjp(
        lambda x, b: multilevel_roi_align([x, -x], b, SIZE, [1, 1], **options), features, boxes
    )
    signed = cotangent * np.float32(1 - 2 * levels)[..., None, None, None]
    expected = jax.vjp(align, features, boxes)[1](signed)
    jax.tree.map(assert_rounded, pull_back(cotangent), expected)


def test_only_what_is_differentiated_is_computed():
    def calls(argnums, prepare=lambda boxes: boxes):
        gradient = jax.grad(lambda x, b: align(x, prepare(b)).sum(), argnums)
        return our_calls(jax.jit(gradient).lower(*small_problem(1)[:2]))

    assert calls(0) == calls((0, 1), jax.lax.stop_gradient) == call_names("align_adjoint")
    assert calls(1) == call_names("align_slope_adjoint")


@pytest.mark.parametrize("order", [(1, 1), (0, 1), (1, 0)], ids=str)
def test_second_derivatives_in_the_boxes_raise(order):
    first = jax.grad(lambda x, b: align(x, b).sum(), order[0])
    with pytest.raises(NotImplementedError, match="no second derivative that involves the boxes"):
        jax.grad(lambda *x: first(*x).sum(), order[1])(*small_problem(1)[:2])


@pytest.mark.parametrize(
    "style", ["vmap", "boxes_only", "remat", "auto", "explicit", "shard_map", "export"]
)
@pytest.mark.default_cases("native-*", "xla-vmap")
def test_transformations(implementation, style):
    features, boxes, cotangent = small_problem(4)
    features = np.broadcast_to(features[0], features.shape)
    expected = in_boxes(align)(features, boxes, cotangent)
    call = functools.partial(align, implementation=implementation)
    gradient = {
        "vmap": jax.vmap(in_boxes(call)),
        "boxes_only": in_boxes(lambda x, b: jax.vmap(call, (None, 0))(x[0], b)),
        "remat": in_boxes(jax.checkpoint(call)),
        "shard_map": in_boxes(
            lambda *x: jax.shard_map(call, in_specs=P("data"), out_specs=P("data"))(*x)
        ),
    }.get(style, in_boxes(call))
    if style == "export":
        batch, count = jax.export.symbolic_shape("b, r")
        gradient = round_trip(
            gradient, (batch, 6, 7, 2), (batch, count, 4), (batch, count, *SIZE, 2)
        )
    if style not in ("auto", "explicit", "shard_map"):
        return assert_rounded(jax.jit(gradient)(features, boxes, cotangent), expected)
    with host_mesh(AxisType.Auto if style == "auto" else AxisType.Explicit):
        sharded = jax.device_put((features, boxes, cotangent), P("data"))
        assert_rounded(jax.jit(gradient)(*sharded), expected)
        assert_only_loop_conditions(collectives(jax.jit(gradient).lower(*sharded)), implementation)


@pytest.mark.kernels
def test_a_rotated_box_and_a_position_sensitive_one_follow_the_same_rules(implementation):
    """On a whole coordinate beside a NaN, not finite, and padding."""
    holed = np.where(RAMP >= 20, np.nan, RAMP)
    options = {"valid": [1, 1, 0], "implementation": implementation}
    for pooler, box, expected in [
        (rotated_roi_align, [1.5, 1.5, 1, 1, 0], [1, np.nan, 0, 0, 0]),
        (ps_roi_align, [1, 1, 2, 2], [0.5, np.nan, 0.5, np.nan]),
    ]:
        boxes = np.float32([box, np.full(len(box), np.nan), box])
        gradient = in_boxes(functools.partial(pooler, output_size=1, **options))
        actual = jax.jit(gradient)(holed, boxes, np.ones((3, 1, 1, 1), np.float32))
        np.testing.assert_array_equal(actual, [expected, *np.zeros((2, len(box)))])


@pytest.mark.parametrize(("pooler", "numbers"), [(rotated_roi_align, 5), (ps_roi_align, 4)])
def test_plain_slopes_take_a_few_times_the_results_memory(pooler, numbers):
    call = functools.partial(pooler, output_size=7, implementation="xla")
    arrays = [jax.ShapeDtypeStruct(x, jnp.float32) for x in [(16, 16, 49 * 16), (2000, numbers)]]
    result = jax.eval_shape(call, *arrays)
    memory = jax.jit(in_boxes(call)).lower(*arrays, result).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 8 * 4 * result.size
