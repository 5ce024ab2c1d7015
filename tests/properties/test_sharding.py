"""Sharded jit on Auto and Explicit meshes, and shard_map, on four host devices."""

import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jax_roipool._catalogue.entry import SMALL
from support import (
    ROOT,
    assert_all_rounded,
    assert_only_loop_conditions,
    assert_rounded,
    collectives,
    host_mesh,
    needs_cpu_kernels,
    round_trip,
    run_python,
    with_gradient,
)
from support.catalogue import for_entries
from support.operators import every_kernel, every_operator, small_problem

pytestmark = pytest.mark.plumbing

both_mesh_types = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)


@every_operator
@pytest.mark.parametrize(
    ("axis_type", "mapped"),
    [(AxisType.Auto, False), (AxisType.Explicit, True)],
    ids=["auto", "explicit_vmap"],
)
def test_a_sharded_batch_needs_no_collectives(operator, implementation, axis_type, mapped):
    problem = small_problem(images=8)
    call = operator.using(implementation)
    both = jax.jit(with_gradient(jax.vmap(call) if mapped else call))
    with host_mesh(axis_type):
        sharded = jax.device_put(problem, P("data"))
        results = both(*sharded)
        exchanged = collectives(both.lower(*sharded))
    assert_all_rounded(results, operator.per_image_oracle(*problem))
    assert [result.addressable_shards[0].data.shape[0] for result in results] == [2, 2]
    assert_only_loop_conditions(exchanged, implementation)


@every_kernel
@both_mesh_types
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
def test_operands_that_are_sharded_differently(operator, axis_type, specs):
    features, boxes, cotangent = problem = small_problem(images=2)
    call = operator.call
    gradient = jax.jit(jax.grad(lambda f, b: (call(f, b) * cotangent).sum()))
    with host_mesh(axis_type, data=2, model=2):
        actual = gradient(*jax.device_put((features, boxes), specs))
    assert_rounded(actual, operator.per_image_oracle(*problem)[1])


@every_kernel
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
    restored = round_trip(with_gradient(operator.call), *shapes)
    with host_mesh(AxisType.Auto):
        specs = {"in_specs": P("data"), "out_specs": P("data")}
        both = jax.jit(jax.shard_map(restored, **specs, check_vma=False))
        sharded = jax.device_put(problem, P("data"))
        assert collectives(both.lower(*sharded)) == []
        assert_all_rounded(both(*sharded), operator.per_image_oracle(*problem))


@for_entries(lambda entry: entry.arrays, xla=None)
def test_any_axis_may_be_split_on_an_explicit_mesh(entry, way):
    """Tracing settles the sharding types, and is where JAX would raise."""
    shapes = entry.shapes({**SMALL, "W": 8, "R": 4, "G": 4, "K": 4})
    leaves, structure = jax.tree.flatten(shapes)
    with host_mesh(AxisType.Explicit, data=2, model=2):
        for axis in range(1, max(x.ndim for x in leaves) + 1):
            split = [
                jax.ShapeDtypeStruct(
                    x.shape, x.dtype, sharding=P(*[None] * (x.ndim - axis), "model")
                )
                if x.ndim >= axis and x.shape[-axis] % 2 == 0 and x.dtype != np.uint32
                else x
                for x in leaves
            ]
            results = jax.eval_shape(entry.call, structure.unflatten(split))
            assert jax.tree.map(np.shape, results) == jax.tree.map(
                np.shape, jax.eval_shape(entry.call, shapes)
            )


def shared_features_oracle(operator, features, boxes, cotangent):
    copies = np.broadcast_to(features, (len(boxes), *features.shape))
    result, gradient = operator.per_image_oracle(copies, boxes, cotangent)
    return result, gradient.sum(0)


@every_operator
@both_mesh_types
def test_vmap_over_sharded_boxes(operator, axis_type):
    features, boxes, cotangent = small_problem(images=4)
    both = jax.jit(with_gradient(jax.vmap(operator.call, (None, 0))))
    with host_mesh(axis_type):
        results = both(
            *jax.device_put((features[0], boxes, cotangent), (P(), P("data"), P("data")))
        )
    assert_all_rounded(results, shared_features_oracle(operator, features[0], boxes, cotangent))


@every_operator
def test_shard_map_over_images(operator, implementation):
    problem = small_problem(images=8)
    with host_mesh(AxisType.Explicit):
        call = jax.shard_map(
            operator.using(implementation), in_specs=P("data"), out_specs=P("data")
        )
        both, sharded = jax.jit(with_gradient(call)), jax.device_put(problem, P("data"))
        assert_all_rounded(both(*sharded), operator.per_image_oracle(*problem))
        assert collectives(both.lower(*sharded)) == []


@every_operator
@pytest.mark.parametrize("grad_inside", [False, True])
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
