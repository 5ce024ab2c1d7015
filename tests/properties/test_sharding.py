"""Sharded jit on Auto and Explicit meshes, and shard_map, on four host devices."""

import functools
import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_roipool as ops
from support import (
    ROOT,
    assert_all_rounded,
    assert_rounded,
    collectives,
    host_mesh,
    needs_cpu_kernels,
    round_trip,
    run_python,
    with_all_gradients,
    with_gradient,
)
from support.operators import every_kernel, every_operator, small_problem

both_mesh_types = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)


@every_kernel
@both_mesh_types
@pytest.mark.default_cases("AxisType.Auto-pool", "AxisType.Explicit-align")
def test_two_sharded_batch_axes(operator, axis_type):
    problem = small_problem(images=4)
    both = jax.jit(with_gradient(operator.call))
    with host_mesh(axis_type, data=2, model=2):
        sharded = [
            jax.device_put(x.reshape(2, 2, *x.shape[1:]), P("data", "model")) for x in problem
        ]
        results = both(*sharded)
        assert collectives(both.lower(*sharded)) == []
    flat = [np.asarray(x).reshape(4, *x.shape[2:]) for x in results]
    assert_all_rounded(flat, operator.per_image_oracle(*problem))


@every_kernel
@both_mesh_types
@pytest.mark.parametrize(
    "specs",
    [(P("data"), P()), (P(), P("data")), (P("data", None, None, "model"), P(None, "model"))],
    ids=["features", "boxes", "channels_and_rows"],
)
@pytest.mark.default_cases(
    "features-AxisType.Auto-pool",
    "boxes-AxisType.Explicit-align",
    "channels_and_rows-AxisType.Auto-pool",
)
def test_operands_that_are_sharded_differently(operator, axis_type, specs):
    features, boxes, cotangent = problem = small_problem(images=2)
    call = operator.call
    gradient = jax.jit(jax.grad(lambda f, b: (call(f, b) * cotangent).sum()))
    with host_mesh(axis_type, data=2, model=2):
        actual = gradient(*jax.device_put((features, boxes), specs))
    assert_rounded(actual, operator.per_image_oracle(*problem)[1])


@every_kernel
@pytest.mark.default_cases("native-*", "xla-pool")
def test_reduced_features_get_an_unreduced_gradient(operator, implementation):
    features, boxes, cotangent = problem = small_problem(images=4)
    call = operator.using(implementation)
    gradient = jax.jit(jax.grad(lambda f, b: (call(f, b) * cotangent).sum()))
    with host_mesh(AxisType.Explicit):
        actual = gradient(*jax.device_put((features, boxes), (P(reduced={"data"}), P("data"))))
        assert jax.typeof(actual).sharding.spec.unreduced == {"data"}
        actual = jax.reshard(actual, P())
    assert_rounded(actual, operator.per_image_oracle(*problem)[1])


@every_kernel
def test_shard_map_splits_a_function_of_symbolic_sizes(operator):
    problem = small_problem(images=8)
    batch, boxes = jax.export.symbolic_shape("b, r")
    shapes = [(batch, 6, 7, 2), (batch, boxes, 4), (batch, boxes, *problem[2].shape[2:])]
    restored = round_trip(with_gradient(operator.call), *shapes, platforms=["cpu"])
    with host_mesh(AxisType.Auto):
        specs = {"in_specs": P("data"), "out_specs": P("data")}
        both = jax.jit(jax.shard_map(restored, **specs, check_vma=False))
        sharded = jax.device_put(problem, P("data"))
        assert collectives(both.lower(*sharded)) == []
        assert_all_rounded(both(*sharded), operator.per_image_oracle(*problem))


def shared_features_oracle(operator, features, boxes, cotangent):
    copies = np.broadcast_to(features, (len(boxes), *features.shape))
    result, gradient = operator.per_image_oracle(copies, boxes, cotangent)
    return result, gradient.sum(0)


@every_operator
@both_mesh_types
@pytest.mark.default_cases(
    "AxisType.Auto-pool",
    "AxisType.Auto-align",
    "AxisType.Auto-two_levels",
    "AxisType.Auto-ps_align",
    "AxisType.Auto-ps_pool",
    "AxisType.Auto-rotated",
    "AxisType.Explicit-pool_with_argmax",
)
def test_vmap_over_sharded_boxes(operator, axis_type):
    features, boxes, cotangent = small_problem(images=4)
    both = jax.jit(with_gradient(jax.vmap(operator.call, (None, 0))))
    with host_mesh(axis_type):
        results = both(
            *jax.device_put((features[0], boxes, cotangent), (P(), P("data"), P("data")))
        )
    assert_all_rounded(results, shared_features_oracle(operator, features[0], boxes, cotangent))


@every_operator
@pytest.mark.parametrize("grad_inside", [False, True])
@pytest.mark.default_cases(
    "False-pool",
    "False-align",
    "False-two_levels",
    "False-ps_align",
    "False-ps_pool",
    "False-rotated",
    "True-pool_with_argmax",
)
def test_shard_map_with_replicated_features(operator, grad_inside):
    problem = small_problem(images=1, boxes=8)
    expected = [x[0] for x in operator.per_image_oracle(*problem)]
    call, specs = operator.call, (P(), P("data"), P("data"))
    with host_mesh(AxisType.Explicit):
        if grad_inside:
            both = jax.shard_map(with_gradient(call), in_specs=specs, out_specs=(P("data"), P()))
        else:
            both = with_gradient(jax.shard_map(call, in_specs=specs[:2], out_specs=P("data")))
        results = jax.jit(both)(*jax.device_put(tuple(x[0] for x in problem), specs))
    assert_all_rounded(results, expected)


@needs_cpu_kernels
@pytest.mark.long
@pytest.mark.process
def test_two_processes_take_the_same_step_as_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def step(processes, index):
        output = run_python(ROOT / "tests/support/training_step.py", address, processes, index)
        return np.float32(output.splitlines()[-1].split())

    with ThreadPoolExecutor(3) as executor:
        alone, *together = executor.map(step, [1, 2, 2], [0, 0, 1])
    assert np.abs(alone).min() > 1e-4
    assert_all_rounded(together, [alone, alone])


def test_shard_map_sums_the_gradient_of_a_replicated_map(rng, implementation):
    arrays = [rng.random(shape, np.float32) for shape in [(5, 6, 3), (8, 2), (8, 3)]]
    function = functools.partial(ops.sample_points, implementation=implementation)
    expected = jax.device_get(with_all_gradients(function)(*arrays))
    with host_mesh(AxisType.Auto):
        split = jax.shard_map(function, in_specs=(P(), P("data")), out_specs=P("data"))
        assert_all_rounded(jax.jit(with_all_gradients(split))(*arrays), expected)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["encode_boxes", "decode_boxes", "box_iou", "paired_box_iou", "paired_rotated_box_iou"]
)
@pytest.mark.parametrize("split", [0, 1])
def test_box_helpers_with_one_argument_sharded(rng, name, split):
    arguments = list(rng.random((2, 4, 3, 5 if "rotated" in name else 4), np.float32).cumsum(-1))
    both = jax.jit(jax.value_and_grad(lambda x: getattr(ops, name)(*x).sum()))
    expected = jax.device_get(both(arguments))
    with host_mesh(AxisType.Explicit):
        arguments[split] = jax.device_put(arguments[split], P("data"))
        jax.tree.map(
            functools.partial(np.testing.assert_allclose, atol=1e-4), both(arguments), expected
        )
