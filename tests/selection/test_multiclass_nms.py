"""NMS within classes, against OpenVINO and the oracle."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_roipool import multiclass_nms, rotated_box_iou
from support import (
    crowd,
    golden,
    megabytes_taken,
    needs_cpu_kernels,
    on_every_path,
    with_odd_values,
)
from support.oracles import nms as oracle

pytestmark = pytest.mark.kernels


@pytest.mark.every_jax
@pytest.mark.rounding
def test_equals_openvino(implementation):
    case = golden("detections_openvino")["crowd"]
    found = multiclass_nms(
        case["boxes"],
        case["scores"],
        0.4,
        size=120,
        score_threshold=0.3,
        implementation=implementation,
    )
    rows = np.column_stack([found.classes, found.scores, found.boxes])
    np.testing.assert_array_equal(rows, case["multiclass"])


@pytest.mark.threads
@pytest.mark.parametrize(
    ("dtype", "rows", "classes", "shared", "size", "lowest", "pre_nms_size"),
    [
        (np.float32, 300, 7, True, 2100, None, None),
        (np.float32, 400, 9, False, 40, 0.5, None),
        (np.float32, 256, 4, True, 900, -9, 512),
        (np.float64, 90, 5, False, 200, 0, 100),
        (np.float32, 40, 1, True, 5, None, None),
    ],
)
@pytest.mark.default_cases("native-*", "xla-float32-300-7-True-2100-None-None")
def test_random_problems(
    implementation, rng, dtype, rows, classes, shared, size, lowest, pre_nms_size
):
    boxes = crowd(rng, (2, rows, 1 if shared else classes), dtype)
    scores = with_odd_values(rng, rng.normal(size=(2, rows, classes)).round(1).astype(np.float32))
    valid = rng.random(boxes.shape[:-1]) < [[[0.9]], [[0.2]]]
    takes_part = valid & ~(scores <= (np.nan if lowest is None else lowest))
    entries = zip(boxes, scores, takes_part, strict=True)
    flat = np.array(
        [oracle.multiclass_nms(b, s, 0.4, size, t, pre_nms_size) for b, s, t in entries]
    )
    row, label, found = *np.divmod(flat, classes), flat >= 0
    entry = np.arange(2)[:, None]
    expected = (
        np.where(found[..., None], boxes[entry, row, label * (not shared)], 0),
        np.where(found, scores[entry, row, label], -np.inf),
        np.where(found, label, -1),
        np.where(found, row, -1),
        found,
    )
    options = {"size": size, "score_threshold": lowest, "pre_nms_size": pre_nms_size}

    def detect(boxes, scores, valid):
        if shared:
            boxes, valid = boxes[:, :, 0], valid[:, :, 0]
        return multiclass_nms(
            boxes, scores, 0.4, valid=valid, implementation=implementation, **options
        )

    for detections in on_every_path(implementation, detect, boxes, scores, valid):
        jax.tree.map(np.testing.assert_array_equal, tuple(detections), expected)


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 3, 0)], ids=str)
@pytest.mark.default_cases("native-*", "xla-(0, 2, 3)")
def test_empty_axes(implementation, shape):
    detect = functools.partial(multiclass_nms, size=2, implementation=implementation)
    for boxes in (np.ones((*shape, 4)), np.ones((*shape[:2], 4))):
        found = detect(boxes, np.ones(shape, jnp.bfloat16), 0.5)
        assert (found.boxes.shape, found.scores.dtype) == ((shape[0], 2, 4), jnp.bfloat16)
        assert not found.valid.any()


@needs_cpu_kernels
@pytest.mark.process
def test_retinanets_scores_need_no_box_for_each_class():
    setup = (
        "scores = jax.device_put(np.random.default_rng(0).random((200_000, 80), np.float32))\n"
        "boxes = jax.device_put(np.arange(200_000.0)[:, None] + [0, 0, 1, 1])\n"
        "call = jax.jit(lambda *x: ops.multiclass_nms(*x, 0.5, size=300))\n"
        "call = call.lower(boxes, scores).compile()"
    )
    assert (
        megabytes_taken(setup, "assert np.all(call(boxes, scores).valid)") < 30
    )  # the copy is 256


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("pre_nms_size", [None, 30])
@pytest.mark.default_cases("native-None-False", "native-30-True", "xla-None-False")
def test_only_each_rows_best_class(implementation, rng, per_class, pre_nms_size):
    """It is the best of those that are valid and not NaN, and the first of equals."""
    boxes = crowd(rng, (2, 90, 5) if per_class else (2, 90))
    scores = with_odd_values(rng, rng.normal(size=(2, 90, 5)).round().astype(np.float32))
    scores[:, 0], scores[:, 1] = np.nan, -np.inf
    valid = rng.random((2, 90, 5) if per_class else (2, 90)) < 0.8
    is_open = valid.reshape(2, 90, -1) & ~np.isnan(scores)
    is_best = is_open & (scores == np.where(is_open, scores, -np.inf).max(-1, keepdims=True))
    options = {"size": 95, "pre_nms_size": pre_nms_size, "implementation": implementation}
    options["score_threshold"] = pre_nms_size and 0
    expected = multiclass_nms(
        boxes, scores, 0.3, valid=is_best & (is_best.cumsum(-1) == 1), **options
    )
    found = multiclass_nms(boxes, scores, 0.3, valid=valid, best_class_only=True, **options)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_take_gives_each_detections_row():
    found = multiclass_nms([[0, 0, 9, 9], [0, 0, 9, 8]], [[0.1, 0.7], [0.9, 0.2]], 0.5, size=3)
    assert found.take([5, 6], fill=-1).tolist() == [6, 5, -1]


@pytest.mark.parametrize(
    ("dtype", "shared", "best_class_only"),
    [(np.float32, True, False), (np.float64, False, False), (np.float32, False, True)],
)
@pytest.mark.default_cases("native-*", "xla-float32-True-False")
def test_rotated_boxes(rng, implementation, dtype, shared, best_class_only):
    boxes = rng.uniform([0, 0, 5, 3, -180], [30, 30, 30, 15, 180], (60, 1 if shared else 3, 5))
    boxes, scores = boxes.astype(dtype), rng.random((60, 3), np.float32)
    flat = np.broadcast_to(boxes, (60, 3, 5)).reshape(-1, 5)
    iou = np.asarray(rotated_box_iou(flat, flat))
    takes_part = (scores > 0.2) & ((scores == scores.max(1, keepdims=True)) | (not best_class_only))
    kept = []
    for i in oracle.ranked(scores.ravel()):
        if takes_part.flat[i] and all(iou[i, j] <= 0.3 for j in kept if j % 3 == i % 3):
            kept.append(i)
    assert 10 < len(kept) < takes_part.sum()

    options = {"best_class_only": best_class_only, "implementation": implementation}
    found = multiclass_nms(
        boxes, scores, 0.3, size=len(kept) + 1, score_threshold=0.2, rotated=True, **options
    )
    assert (3 * found.indices + found.classes)[:-1].tolist() == kept
    np.testing.assert_array_equal(found.boxes, [*flat[kept], [0] * 5])
