"""jax.export, lowering for other platforms, and the limits of the plain-XLA implementation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

from jax_roipool import (
    generate_proposals,
    grid_anchors,
    multiclass_nms,
    nms,
    roi_pool,
    sample_boxes,
)
from support import (
    lower_for,
    round_trip,
    with_gradient,
)
from support.operators import every_kernel, small_problem


@every_kernel
def test_lowering_for_tpu_holds_no_custom_call(operator):
    lowered = lower_for("tpu", with_gradient(operator.call), *small_problem(2))
    assert "custom_call" not in lowered.as_text()
    with pytest.raises(ValueError, match=r"implementation='native'.*CPU and CUDA devices only"):
        lower_for("tpu", operator.using("native"), *small_problem(2)[:2])


@every_kernel
def test_the_plain_xla_program_does_not_grow_with_boxes_or_bins(operator):
    def lines(boxes, size):
        call = jax.grad(
            lambda f, b: operator.call(f, b, output_size=size, implementation="xla").sum()
        )
        return jax.jit(call).lower(*small_problem(1, boxes)[:2]).as_text().count("\n")

    assert lines(3000, 15) == lines(3, 5)


def test_plain_xla_pooling_stays_under_a_gigabyte_on_vgg():
    both = with_gradient(lambda f, b: roi_pool(f, b, 7, 1 / 16, implementation="xla"))
    shapes = [(38, 50, 512), (300, 4), (300, 7, 7, 512)]
    lowered = jax.jit(both).lower(*(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes))
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 1e9


def test_a_proposal_stage_for_any_image_size(rng):
    def propose(scores):
        anchors = grid_anchors(scores.shape[:2], 8, sizes=12, ratios=1).reshape(-1, 4)
        return nms(anchors, scores.ravel(), 0.1, size=scores.shape[0])

    restored = round_trip(propose, export.symbolic_shape("h, w"))
    for shape in [(3, 5), (6, 2)]:
        scores = rng.random(shape, np.float32)
        assert restored(scores).indices.tolist() == propose(scores).indices.tolist()


def test_proposals_for_a_symbolic_image_size(rng):
    def propose(scores):
        height, width, _ = scores.shape
        anchors = grid_anchors((height, width), 8, sizes=20, ratios=1)
        level = scores, 0 * anchors, anchors, (8 * height, 8 * width)
        return generate_proposals(*level, pre_nms_size=9, size=9).boxes

    scores = rng.random((3, 5, 1), np.float32)
    restored = round_trip(propose, export.symbolic_shape("h, w, 1"))
    assert restored(scores).tolist() == propose(scores).tolist()


@pytest.mark.parametrize("fraction", [0.29, 0.5])
def test_a_symbolic_number_of_samples(fraction):
    def draw(like):
        positive, key = jnp.arange(300) < 150, jax.random.key(1)
        return sample_boxes(
            key, positive, ~positive, size=like.shape[0], positive_fraction=fraction
        )

    restored = round_trip(draw, export.symbolic_shape("size"))
    for like in (np.zeros(1, "f4"), np.zeros(100, "f4")):  # int(100 * 0.29) is 28
        assert restored(like).indices.tolist() == draw(like).indices.tolist()


@pytest.mark.parametrize("best_class_only", [False, True])
@pytest.mark.default_cases("native-*", "xla-False")
def test_a_symbolic_number_of_candidates(rng, implementation, best_class_only):
    boxes, scores = small_problem(1, 20)[1][0], rng.random((20, 3), np.float32)
    options = {"best_class_only": best_class_only, "implementation": implementation}

    def detect(like):
        return multiclass_nms(boxes, scores, 0.3, size=30, pre_nms_size=like.shape[0], **options)

    restored = round_trip(detect, export.symbolic_shape("candidates"))
    for like in (np.zeros(7, "f4"), np.zeros(99, "f4")):
        jax.tree.map(np.testing.assert_array_equal, restored(like), detect(like))
