"""The operators that read at points, with their gradients, under JAX's transformations."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_roipool as ops
from support import (
    assert_all_rounded,
    collectives,
    host_mesh,
    lower_for,
    our_calls,
    round_trip,
    with_all_gradients,
)

pytestmark = pytest.mark.plumbing

KERNEL = np.random.default_rng(0).random((3, 1, 1, 4), np.float32)


def sample(features, points, **options):
    return ops.sample_points(features, 6 * points, layout="NCHW", padding="border", **options)


def attend(values, points, weights, **options):
    return ops.deformable_attention(values, [(2, 3), (1, 2)], points, weights, **options)


def convolve(features, offsets, mask, **options):
    return ops.deformable_conv(features, offsets, KERNEL, mask=mask, **options)


# The shapes of one image's arguments, and of its result. Axes of 5 and 7 can be symbolic.
SHAPES = {
    sample: [(3, 5, 6), (7, 2), (3, 7)],
    attend: [(8, 2, 3), (7, 2, 2, 3, 2), (7, 2, 2, 3), (7, 2, 3)],
    convolve: [(5, 7, 4), (5, 7, 12), (5, 7, 6), (5, 7, 4)],
}
every_function = pytest.mark.parametrize("function", SHAPES)


@functools.cache
def for_one_image(function):
    return jax.jit(with_all_gradients(function))


def one_by_one(function, arrays):
    return [np.stack(x) for x in zip(*map(for_one_image(function), *arrays), strict=True)]


@pytest.fixture
def arrays(rng, function):
    """For four images, with the cotangent last."""
    return [rng.random((4, *shape), np.float32) for shape in SHAPES[function]]


@every_function
@pytest.mark.parametrize("shared", [0, 1])
def test_vmap_with_a_shared_argument(function, arrays, implementation, shared):
    axes = [None if i == shared else -1 for i in range(len(arrays) - 1)]
    mapped = jax.vmap(functools.partial(function, implementation=implementation), axes)
    moved = [x[0] if i == shared else np.moveaxis(x, 0, -1) for i, x in enumerate(arrays[:-1])]
    results = jax.jit(with_all_gradients(mapped))(*moved, arrays[-1])
    arrays[shared] = np.broadcast_to(moved[shared], arrays[shared].shape)
    expected, *gradients = one_by_one(function, arrays)
    gradients = [
        x.sum(0) if i == shared else np.moveaxis(x, 0, -1) for i, x in enumerate(gradients)
    ]
    assert_all_rounded(results, [expected, *gradients])


@every_function
def test_remat_inside_scan(function, arrays):
    def scanned(*arguments):
        return jax.lax.map(lambda x: jax.checkpoint(function)(*x), arguments)

    assert_all_rounded(jax.jit(with_all_gradients(scanned))(*arrays), one_by_one(function, arrays))


@every_function
@pytest.mark.parametrize("style", ["auto", "explicit", "explicit_vmap", "shard_map"])
def test_a_sharded_batch_needs_no_collectives(function, arrays, implementation, style):
    expected = one_by_one(function, arrays)
    function = functools.partial(function, implementation=implementation)
    with host_mesh(AxisType.Auto if style == "auto" else AxisType.Explicit):
        if style == "shard_map":
            function = jax.shard_map(function, in_specs=P("data"), out_specs=P("data"))
        function = jax.vmap(function) if style == "explicit_vmap" else function
        everything, sharded = (
            jax.jit(with_all_gradients(function)),
            jax.device_put(arrays, P("data")),
        )
        assert_all_rounded(everything(*sharded), expected)
        assert collectives(everything.lower(*sharded)) == []


def test_shard_map_sums_the_gradient_of_a_replicated_map(rng, implementation):
    arrays = [rng.random(shape, np.float32) for shape in [(5, 6, 3), (8, 2), (8, 3)]]
    function = functools.partial(ops.sample_points, implementation=implementation)
    expected = jax.device_get(with_all_gradients(function)(*arrays))
    with host_mesh(AxisType.Auto):
        split = jax.shard_map(function, in_specs=(P(), P("data")), out_specs=P("data"))
        assert_all_rounded(jax.jit(with_all_gradients(split))(*arrays), expected)


@every_function
def test_export_with_symbolic_sizes(function, arrays, implementation):
    batch, *lengths = jax.export.symbolic_shape("batch, five, seven")
    symbols = dict(zip((5, 7), lengths, strict=True))
    shapes = [(batch, *(symbols.get(n, n) for n in shape)) for shape in SHAPES[function]]
    everything = with_all_gradients(functools.partial(function, implementation=implementation))
    assert_all_rounded(round_trip(everything, *shapes)(*arrays), one_by_one(function, arrays))


@every_function
def test_a_tpu_gets_plain_jax(function, arrays):
    assert our_calls(lower_for("tpu", with_all_gradients(function), *arrays)) == []


def test_a_depthwise_convolution_exports_with_symbolic_channels(rng):
    arrays = [rng.random(shape, np.float32) for shape in [(4, 4, 6), (4, 4, 18), (3, 3, 1, 6)]]
    [channels] = jax.export.symbolic_shape("channels")
    saved = round_trip(ops.deformable_conv, (4, 4, channels), (4, 4, 18), (3, 3, 1, channels))
    assert_all_rounded([saved(*arrays)], [ops.deformable_conv(*arrays)])
