"""jit, derivatives, control flow and vmap.

These rules act before lowering, so most are tested with one implementation.
"""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import roi_pool
from support import (
    assert_all_rounded,
    assert_rounded,
    call_names,
    in_layout,
    our_calls,
    with_gradient,
)
from support.operators import (
    SIZE,
    every_kernel,
    every_operator,
    forward_mode_operators,
    small_problem,
)


@pytest.fixture
def problem():
    return small_problem(images=3)


def jacobian(operator, features, boxes):
    """The oracle's, of one image: `[results, features]`."""
    shape = (1, len(boxes), *SIZE, features.shape[-1])
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    rows = [operator.per_image_oracle(features[None], boxes[None], unit)[1] for unit in units]
    return np.reshape(rows, (len(units), -1))


@every_operator
@pytest.mark.default_cases("native-*", "xla-pool")
def test_eager_batched_and_single_calls_agree(operator, implementation, problem):
    both = with_gradient(operator.using(implementation))
    expected = operator.per_image_oracle(*problem)
    assert_all_rounded(both(*(x[1] for x in problem)), (x[1] for x in expected))
    two_axes = jax.jit(both)(*(x[:, None] for x in problem))
    assert_all_rounded(two_axes, (x[:, None] for x in expected))


@pytest.mark.kernels
@forward_mode_operators
@pytest.mark.every_jax
@pytest.mark.default_cases("native-*", "xla-pool_with_argmax")
def test_forward_mode(operator, implementation, problem):
    features, boxes, tangent = problem[0][0], problem[1][0], problem[0][1]
    call = in_layout("NCHW", operator.using(implementation))
    expected = jacobian(operator, features, boxes)
    _, pushed = jax.jit(lambda: jax.jvp(lambda x: call(x, boxes), [features], [tangent]))()
    assert_rounded(pushed.ravel(), expected @ tangent.ravel())
    assert_rounded(jax.jit(jax.jacfwd(call))(features, boxes).reshape(expected.shape), expected)


@every_operator
def test_second_derivatives(operator, problem):
    features, boxes = problem[0][0], problem[1][0]
    call = operator.call
    linear = jacobian(operator, features, boxes)
    hessian = linear.T @ linear

    def loss(features):
        return (call(features, boxes) ** 2).sum() / 2

    assert_rounded(jax.jit(jax.hessian(loss))(features).reshape(hessian.shape), hessian)
    twice = jax.jit(jax.grad(lambda f: jax.grad(loss)(f).sum()))(features)
    assert_rounded(twice.ravel(), hessian.sum(0))


def test_only_the_argmax_and_the_boxes_are_kept(problem):
    features, boxes, cotangent = problem
    _, pull_back = jax.vjp(lambda f, b: roi_pool(f, b, SIZE), features, boxes)
    residuals = [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(pull_back)]
    assert residuals == [
        (cotangent.shape, jnp.uint16),
        (boxes.shape, jnp.float32),
        (boxes.shape[:-1], jnp.int32),
    ]
    backward = jax.jit(lambda pull_back: pull_back(cotangent)).lower(pull_back)
    assert our_calls(backward) == call_names("scatter")


def test_no_argmax_without_a_gradient(problem):
    lowered = jax.jit(lambda f, b: roi_pool(f, b, SIZE)).lower(*problem[:2])
    assert not re.search("x2x3x2x(i32|ui16)", lowered.as_text())
    assert "x2x3x2xf32" in lowered.as_text()


@pytest.mark.parametrize(("saved", "poolings"), [((), 2), (("roi_pool_argmax",), 1)])
def test_a_remat_policy_can_keep_the_argmax(problem, saved, poolings):
    policy = jax.checkpoint_policies.save_only_these_names(*saved)
    loss = jax.checkpoint(lambda f: roi_pool(f, problem[1], SIZE).sum(), policy=policy)
    lowered = jax.jit(jax.value_and_grad(loss)).lower(problem[0])
    assert our_calls(lowered).count(*call_names("pool")) == poolings


@every_operator
@pytest.mark.parametrize("axes", [(2, 1), (3, None), (None, 2)], ids=str)
@pytest.mark.default_cases(
    "(2, 1)-pool",
    "(2, 1)-two_levels",
    "(2, 1)-ps_align",
    "(2, 1)-ps_pool",
    "(2, 1)-rotated",
    "(3, None)-pool_with_argmax",
    "(None, 2)-align",
)
def test_vmap(operator, problem, axes):
    pairs = list(zip(problem[:2], axes, strict=True))
    arguments = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in pairs]
    stacked = [np.broadcast_to(x[0], x.shape) if axis is None else x for x, axis in pairs]
    result, gradient = operator.per_image_oracle(*stacked, problem[2])
    call = operator.call

    grad_inside = jax.jit(jax.vmap(with_gradient(call), (*axes, 0)))
    assert_all_rounded(grad_inside(*arguments, problem[2]), (result, gradient))
    grad_outside = jax.jit(with_gradient(jax.vmap(call, axes)))
    total = gradient.sum(0) if axes[0] is None else np.moveaxis(gradient, 0, axes[0])
    assert_all_rounded(grad_outside(*arguments, problem[2]), (result, total))
    for function in (grad_inside, grad_outside):
        assert our_calls(function.lower(*arguments, problem[2])) == call_names(*operator.calls)


@every_kernel
@pytest.mark.parametrize("boxes_outside", [False, True])
@pytest.mark.default_cases("native-False-pool", "native-True-align", "xla-False-pool")
def test_nested_vmap(operator, implementation, problem, boxes_outside):
    features, boxes, _ = problem
    call = operator.using(implementation)
    inner, outer = [(0, None), (None, 0)] if boxes_outside else [(None, 0), (0, None)]
    nested = jax.jit(jax.vmap(jax.vmap(call, inner), outer, out_axes=int(boxes_outside)))
    result = nested(features, boxes)
    for i, j in itertools.product(range(3), repeat=2):
        assert_rounded(result[i, j], call(features[i], boxes[j]))
    assert len(our_calls(nested.lower(features, boxes))) == (implementation == "native")


@every_kernel
@pytest.mark.default_cases("native-*", "xla-pool")
def test_vmap_over_valid_and_over_indexed_boxes_in_a_batch(operator, implementation, problem):
    features = np.stack([problem[0], -problem[0]])
    boxes = np.stack(
        [np.pad(problem[1], [(0, 0), (0, 0), (1, 0)], constant_values=n) for n in (1, 2)]
    )
    valid = np.arange(24).reshape(2, 3, 4) % 3 > 0

    def call(boxes, valid):
        return operator.using(implementation)(features, boxes, valid=valid)

    expected = np.stack([call(boxes[:, i], valid[:, i]) for i in range(3)], 1)
    assert_rounded(jax.vmap(call, 1, 1)(boxes, valid), expected)


@every_operator
def test_vmap_over_boxes_does_not_copy_the_features(operator):
    features = jax.ShapeDtypeStruct((64, 64, 66), jnp.float32)
    boxes = jax.ShapeDtypeStruct((5, 10, 2, 4), jnp.float32)
    mapped = jax.vmap(jax.vmap(operator.direct or operator.call, (None, 0)), (None, 0))
    memory = jax.jit(mapped).lower(features, boxes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < features.size


@every_kernel
@pytest.mark.extras
def test_a_flax_module_trains(operator, problem):
    from flax import nnx

    images, boxes, _ = problem

    class Head(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(2, 4, (1, 1), rngs=rngs)

        def __call__(self, images, boxes):
            return operator.call(self.conv(images), boxes)

    target = Head(nnx.Rngs(1))(images, boxes)
    graph, parameters = nnx.split(Head(nnx.Rngs(0)))

    def loss(parameters):
        return ((nnx.merge(graph, parameters)(images, boxes) - target) ** 2).mean()

    @jax.jit
    def step(parameters):
        value, gradients = jax.value_and_grad(loss)(parameters)
        return value, jax.tree.map(lambda p, g: p - 0.5 * g, parameters, gradients)

    losses = []
    for _ in range(200):
        value, parameters = step(parameters)
        losses.append(float(value))
    assert losses[-1] < losses[0] / 10
