"""The operators that select, match and paste, under vmap, grad, sharding and export."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_roipool as ops
from support import (
    assert_only_loop_conditions,
    collectives,
    host_mesh,
    lower_for,
    our_calls,
    round_trip,
    runs_cpu_kernels,
)

pytestmark = pytest.mark.plumbing

ANCHORS = np.asarray(ops.grid_anchors((3, 4), 8, sizes=[12, 20], ratios=[1]))


def _nms(boxes, scores, implementation):
    return ops.nms(boxes.cumsum(-1), scores, 0.2, implementation=implementation)


def _multi_proposal(cls_prob, bbox_pred, im_info, implementation):
    options = {"scales": [1, 2], "ratios": [1], "rpn_post_nms_top_n": 9, "rpn_min_size": 2}
    return ops.multi_proposal(
        cls_prob, bbox_pred, 50 * im_info + 20, implementation=implementation, **options
    )


def _generate_proposals(scores, deltas, image_size, implementation):
    levels = [scores, -scores], [deltas, -deltas], [ANCHORS, 2 * ANCHORS]
    options = {"pre_nms_size": 10, "size": 9, "implementation": implementation}
    return ops.generate_proposals(*levels, 20 * image_size + 20, **options)


def _multiclass_nms(boxes, scores, implementation):
    return ops.multiclass_nms(boxes.cumsum(-1), scores, 0.2, size=9, implementation=implementation)


def _best_classes(boxes, scores, implementation):
    options = {"best_class_only": True, "implementation": implementation}
    return ops.multiclass_nms(boxes.cumsum(-1), scores, 0.2, size=9, score_threshold=0.1, **options)


def _soft_nms(boxes, scores, implementation):
    return ops.soft_nms(boxes.cumsum(-1), scores, size=9, implementation=implementation)


def _match_boxes(boxes, truth, implementation):
    options = {"allow_low_quality": True, "implementation": implementation}
    return ops.match_boxes(boxes.cumsum(-1), truth.cumsum(-1), 0.5, 0.3, **options)


def _sample_boxes(first, second, implementation):
    # There is room for all, so the draw decides only their order.
    drawn = ops.sample_boxes(
        jax.random.key(0), first > 0.5, second > 0.5, size=20, positive_fraction=1
    )
    return (drawn.take(jax.lax.stop_gradient(first)).sum(-1),)


def _paste_masks(masks, boxes, implementation):
    options = {"threshold": 0.4, "implementation": implementation}
    return (ops.paste_masks(masks, 3 * boxes.cumsum(-1), (6, 7), **options),)


def _rotated_nms(boxes, scores, implementation):
    return ops.rotated_nms(boxes.cumsum(-1) ** 4, scores, 0.2, implementation=implementation)


def _rotated_iou(a, b, implementation):
    return (ops.rotated_box_iou(a, b, implementation=implementation),)


def _rotated_classes(boxes, scores, implementation):
    options = {"rotated": True, "implementation": implementation}
    return ops.multiclass_nms(boxes.cumsum(-1) ** 4, scores, 0.2, size=9, **options)


def _rotated_match(boxes, truth, implementation):
    return ops.match_boxes(boxes, truth, 0.2, 0.1, rotated=True, implementation=implementation)


def _one_to_one(costs, chances, implementation):
    return ops.match_one_to_one(costs, truth_valid=chances < 0.7, implementation=implementation)


def _task_aligned(scores, boxes, truth, implementation):
    boxes, labels = boxes.cumsum(-1), (3 * truth[..., 0]).astype(int)
    matches, weights = ops.match_task_aligned(
        scores, boxes, boxes[..., 1:3], truth.cumsum(-1), labels, implementation=implementation
    )
    return weights, matches


# Each with the shapes of one image's arguments.
STAGES = {
    "nms": (_nms, [(20, 4), (20,)]),
    "multi_proposal": (_multi_proposal, [(3, 4, 4), (3, 4, 8), (3,)]),
    "generate_proposals": (_generate_proposals, [(3, 4, 2), (3, 4, 2, 4), (2,)]),
    "multiclass_nms": (_multiclass_nms, [(20, 4), (20, 3)]),
    "best_classes": (_best_classes, [(20, 3, 4), (20, 3)]),
    "soft_nms": (_soft_nms, [(20, 4), (20,)]),
    "rotated_nms": (_rotated_nms, [(20, 5), (20,)]),
    "rotated_iou": (_rotated_iou, [(20, 5), (3, 5)]),
    "rotated_classes": (_rotated_classes, [(20, 5), (20, 3)]),
    "rotated_match": (_rotated_match, [(20, 5), (3, 5)]),
    "match_boxes": (_match_boxes, [(20, 4), (5, 4)]),
    "one_to_one": (_one_to_one, [(20, 5), (5,)]),
    "task_aligned": (_task_aligned, [(20, 3), (20, 4), (5, 4)]),
    "paste_masks": (_paste_masks, [(20, 3, 3), (20, 4)]),
}
ONLY_ON_THE_CPU = {
    "paste_masks": _paste_masks,
    "match_boxes": _match_boxes,
    "task_aligned": _task_aligned,
}
CUDA_CALLS = {
    "rotated_classes": "rank_v2 rotated_suppress_classes_v1",
    "rotated_match": "rotated_iou_v1",
    "one_to_one": "one_to_one_v1",
    "rotated_nms": "rank_v2 rotated_suppress_v2",
    "rotated_iou": "rotated_iou_v1",
    "multiclass_nms": "rank_v2 suppress_classes_v1",
    "soft_nms": "soft_nms_v1",
}
PLAIN_STAGES = {"sample_boxes": (_sample_boxes, [(20,), (20,)])}


def pytest_generate_tests(metafunc):
    if "stage" in metafunc.fixturenames:
        cases = [*itertools.product(STAGES, ["native", "xla"]), *((x, None) for x in PLAIN_STAGES)]
        # The rules of a transformation act before lowering, so one implementation shows most.
        marks = {"xla": pytest.mark.exhaustive}
        cases = [pytest.param((x, y), id=f"{x}-{y}", marks=marks.get(y, ())) for x, y in cases]
        metafunc.parametrize("stage", cases, indirect=True)


@pytest.fixture
def stage(request, rng):
    """A function, its arguments for four images, and their results one by one."""
    name, implementation = request.param
    function, shapes = (STAGES | PLAIN_STAGES)[name]
    arguments = [rng.random((4, *shape), np.float32) for shape in shapes]
    return (
        functools.partial(function, implementation=implementation),
        arguments,
        _one_by_one(function, arguments),
    )


@functools.cache
def _compiled(function):
    return jax.jit(functools.partial(function, implementation="native"))


def _one_by_one(function, arguments):
    return jax.tree.map(lambda *rows: np.stack(rows), *map(_compiled(function), *arguments))


def assert_same(actual, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(np.float64(a), np.float64(b), atol=1e-4),
        actual,
        expected,
    )


def test_vmap_with_a_shared_argument(stage):
    function, (first, *rest), _ = stage
    mapped = jax.vmap(function, (None, *[-1] * len(rest)))
    results = jax.jit(mapped)(first[0], *(np.moveaxis(x, 0, -1) for x in rest))
    assert_same(
        results, _one_by_one(function.func, [np.broadcast_to(first[0], first.shape), *rest])
    )


def test_inside_a_differentiated_function(stage):
    function, arguments, expected = stage

    def loss(arguments):
        results = function(*arguments)
        return results[0].sum().astype(np.float32) * arguments[0].sum(), results

    gradients, results = jax.jit(jax.grad(loss, has_aux=True))(arguments)
    assert_same(results, expected)
    np.testing.assert_allclose(gradients[0], expected[0].sum(), rtol=1e-5)
    assert not any(gradient.any() for gradient in gradients[1:])


@pytest.mark.parametrize("style", ["auto", "explicit_vmap", "shard_map"])
def test_a_sharded_batch_needs_no_collectives(stage, style):
    function, arguments, expected = stage
    implementation = function.keywords["implementation"] or "xla"
    if function.func is _rotated_match or (
        function.func in ONLY_ON_THE_CPU.values() and not runs_cpu_kernels()
    ):
        implementation = "xla"  # their loop over the truths is plain JAX
    with host_mesh(AxisType.Auto if style == "auto" else AxisType.Explicit):
        if style == "shard_map":
            function = jax.shard_map(function, in_specs=P("data"), out_specs=P("data"))
        function = jax.jit(jax.vmap(function) if style == "explicit_vmap" else function)
        sharded = jax.device_put(arguments, P("data"))
        assert_same(function(*sharded), expected)
        assert_only_loop_conditions(collectives(function.lower(*sharded)), implementation)


def test_arrays_on_an_explicit_mesh_need_no_mesh_context(stage):
    function, arguments, expected = stage
    with host_mesh(AxisType.Explicit):
        sharded = jax.device_put(arguments, P("data"))
    assert_same(function(*sharded), expected)


# Each with the lengths of its two arguments' rows.
HELPERS = {
    "encode_boxes": (ops.encode_boxes, 4, 4),
    "decode_boxes": (ops.decode_boxes, 4, 4),
    "box_iou": (ops.box_iou, 4, 4),
    "paired_box_iou": (ops.paired_box_iou, 4, 4),
    "paired_rotated_box_iou": (ops.paired_rotated_box_iou, 5, 5),
    "probiou": (functools.partial(ops.paired_rotated_box_iou, kind="probiou"), 5, 5),
    "rotated coding": (functools.partial(ops.encode_boxes, rotated=True), 5, 5),
    "distances": (ops.decode_distances, 4, 2),
    "corners": (lambda a, b: ops.convert_boxes(a % 1, "xyxyxyxy", "cxcywhr") / 45 + b, 8, 5),
}


@pytest.mark.parametrize("name", HELPERS)
@pytest.mark.parametrize("split", [0, 1])
def test_box_helpers_with_one_argument_sharded(rng, name, split):
    function, *lengths = HELPERS[name]
    arguments = [rng.random((4, 3, length), np.float32).cumsum(-1) for length in lengths]
    both = jax.jit(jax.value_and_grad(lambda x: function(*x).sum()))
    expected = jax.device_get(both(arguments))
    with host_mesh(AxisType.Explicit):
        arguments[split] = jax.device_put(arguments[split], P("data"))
        assert_same(both(arguments), expected)


def test_export_with_symbolic_sizes(stage):
    function, arguments, expected = stage
    batch, boxes = jax.export.symbolic_shape("batch, boxes")
    shapes = [(batch, *(boxes if n == 20 else n for n in x.shape[1:])) for x in arguments]
    assert_same(round_trip(function, *shapes)(*arguments), expected)


@pytest.mark.parametrize("name", [name for name in STAGES if name not in ONLY_ON_THE_CPU])
def test_lowering_for_other_platforms(name):
    function, shapes = STAGES[name]
    arguments = [jnp.zeros(shape) for shape in shapes]
    assert our_calls(lower_for("tpu", lambda *x: function(*x, None), *arguments)) == []
    with pytest.raises(ValueError, match="implementation='native'"):
        lower_for("tpu", lambda *x: function(*x, "native"), *arguments)
    if ops.build_info()["cuda_built"]:
        lowered = lower_for("cuda", lambda *x: function(*x, "native"), *arguments)
        expected = CUDA_CALLS.get(name, "rank_v2 suppress_v3").split()
        assert set(our_calls(lowered)) == {f"jax_roipool_{call}" for call in expected}


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_score_pool_under_vmap_and_sharding(rng, axis_type):
    scores = rng.random((4, 4, 3, 7), np.float32)
    pool = jax.jit(functools.partial(ops.roi_score_pool, num_classes=3))
    expected = np.asarray(pool(scores))
    assert_same(jax.vmap(pool)(scores).sum(1), expected)
    with host_mesh(axis_type):
        sharded = jax.device_put(scores, P("data"))
        assert_same(pool(sharded), expected)
        gradient = jax.jit(jax.grad(lambda x: (pool(x) * jnp.arange(3.0)[None]).sum()))
        assert_same(gradient(sharded), np.broadcast_to(np.arange(7) % 3, scores.shape))
        assert collectives(pool.lower(sharded)) == collectives(gradient.lower(sharded)) == []


def test_proposals_with_traced_thresholds(rng, implementation):
    cls_prob, bbox_pred = (rng.random((3, 4, n), np.float32) for n in (4, 8))

    def both(threshold):
        options = {"implementation": implementation}
        first = ops.multi_proposal(
            cls_prob,
            bbox_pred,
            [48, 64, 1],
            scales=[1, 2],
            ratios=1,
            threshold=threshold,
            **options,
        )
        level = cls_prob[..., :2], bbox_pred.reshape(3, 4, 2, 4), ANCHORS, (30, 40)
        options |= {"iou_threshold": threshold, "score_threshold": threshold / 2}
        return first, ops.generate_proposals(*level, pre_nms_size=20, size=20, **options)

    thresholds = np.float32([0.1, 0.6])
    expected = jax.tree.map(lambda *rows: np.stack(rows), *map(both, thresholds))
    assert all(len(set(stage.valid.sum(-1))) == 2 for stage in expected)
    assert_same(jax.jit(jax.vmap(both))(thresholds), expected)
