"""Small seeded problems, sized so that together they reach every kernel."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jax_roipool as ops

_SIDE = 40
_BINS = 2, 3


class Case(NamedTuple):
    name: str
    # (*arguments, implementation) -> arrays
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def cases(platform: str) -> list[Case]:
    rng = np.random.default_rng(0)
    chosen = [*_poolers(rng), *_selections(rng), *_assignments(rng, platform), *_points(rng)]
    if platform == "cpu":  # which alone has these kernels
        paste = functools.partial(ops.paste_masks, image_size=_SIDE, threshold=0.5)
        chosen.append(Case("paste_masks", paste, (_uniform(rng, 5, 4, 4), _boxes(rng, 5))))
        score_pool = functools.partial(ops.roi_score_pool, num_classes=5)
        chosen.append(Case("roi_score_pool", score_pool, (_uniform(rng, 9, 7, 7, 10),)))
    return chosen


def _uniform(rng: np.random.Generator, *shape: int) -> Any:
    return rng.random(shape, np.float32)


def _boxes(
    rng: np.random.Generator, *shape: int, side: int = _SIDE, longest: int = _SIDE // 2
) -> Any:
    low = _uniform(rng, *shape, 2) * (side - longest)
    return np.concatenate([low, low + 1 + _uniform(rng, *shape, 2) * (longest - 1)], -1)


def _turned(rng: np.random.Generator, boxes: Any) -> Any:
    low, high = boxes[..., :2], boxes[..., 2:]
    degrees = 360 * _uniform(rng, *boxes.shape[:-1], 1)
    return np.concatenate([(low + high) / 2, high - low, degrees], -1)


def _with_derivatives(function: Callable[..., Any], tangent: bool = False) -> Callable[..., Any]:
    """Adds the gradient of the first argument, and perhaps the result's tangent."""

    def with_derivatives(first: Any, *others: Any, implementation: str) -> Any:
        def of_first(first: Any) -> Any:
            return function(first, *others, implementation=implementation)

        result, pull_back = jax.vjp(of_first, first)
        cotangent = jnp.cos(jnp.arange(result.size, dtype="f4")).reshape(result.shape)
        pushed = jax.jvp(of_first, [first], [jnp.cos(first)])[1] if tangent else None
        return result, pull_back(cotangent.astype(result.dtype)), pushed

    return with_derivatives


def _poolers(rng: np.random.Generator) -> Iterator[Case]:
    def pool(features: Any, boxes: Any, **options: Any) -> Any:
        return ops.roi_pool_with_argmax(features, boxes, _BINS, **options)[0]

    def move(boxes: Any, features: Any, **options: Any) -> Any:
        return ops.roi_align(features, boxes, (2, 20), box_gradients=True, **options)

    def binned(pooler: Any) -> Any:
        return _with_derivatives(functools.partial(pooler, output_size=_BINS))

    boxes = _boxes(rng, 2, 60)
    boxes[:, 20:] = _boxes(rng, 2, 40, side=7, longest=4)  # a crowd, whose tile a GPU splits
    few, many = _uniform(rng, 2, _SIDE, _SIDE, 6), _uniform(rng, 2, _SIDE, _SIDE, 144)
    for features in (few, many, many.astype(jnp.bfloat16)):
        kind = f"{features.shape[-1]} {features.dtype.name} channels"
        yield Case(f"roi_pool, {kind}", _with_derivatives(pool, True), (features, boxes))
        yield Case(f"roi_align, {kind}", binned(ops.roi_align), (features, boxes))
    for features in (few, many):
        yield Case(
            f"roi_pool's 16-bit argmax, {features.shape[-1]} channels",
            binned(ops.roi_pool),
            (features, boxes),
        )
    crop = functools.partial(ops.roi_align, output_size=_BINS)
    yield Case("roi_align of booleans", crop, (few > 0.5, boxes))
    yield Case("roi_align, in the boxes", _with_derivatives(move, True), (boxes[:, :9], many))
    yield Case("rotated_roi_align", binned(ops.rotated_roi_align), (many, _turned(rng, boxes)))
    crop = functools.partial(ops.rotated_roi_align, output_size=_BINS)
    yield Case("rotated_roi_align of bytes", crop, (np.uint8(255 * few), _turned(rng, boxes)))
    yield Case("ps_roi_align", binned(ops.ps_roi_align), (many, boxes))
    yield Case("ps_roi_pool", binned(ops.ps_roi_pool), (many, boxes))


def _points(rng: np.random.Generator) -> Iterator[Case]:
    def attend(values: Any, points: Any, weights: Any, **options: Any) -> Any:
        return ops.deformable_attention(values, [(8, 8), (4, 4)], points, weights, **options)

    def sample(points: Any, features: Any, **options: Any) -> Any:
        return ops.sample_points(features, points, 9, **options)

    arrays = _uniform(rng, 2, 80, 2, 32), _uniform(rng, 2, 99, 2, 2, 4, 2)
    weights = _uniform(rng, 2, 99, 2, 2, 4)
    yield Case("deformable_attention", _with_derivatives(attend), (*arrays, weights))
    arrays = _uniform(rng, 2, 99, 2), _uniform(rng, 2, 8, 8, 6)
    yield Case("sample_points, in the points", _with_derivatives(sample, True), arrays)


def _selections(rng: np.random.Generator) -> Iterator[Case]:
    boxes, scores = _boxes(rng, 2, 1500, side=200), _uniform(rng, 2, 1500, 4)
    turned, first_scores = _turned(rng, _boxes(rng, 2, 300)), scores[..., 0]
    nms = functools.partial(ops.nms, size=900, score_threshold=0.1)
    yield Case("nms", functools.partial(nms, iou_threshold=0.3), (boxes, first_scores))
    yield Case("nms with a traced threshold", nms, (boxes, first_scores, np.float32(0.3)))
    detect = functools.partial(ops.multiclass_nms, iou_threshold=0.3, size=400, pre_nms_size=1200)
    yield Case("multiclass_nms", detect, (boxes, scores))
    yield Case("soft_nms", functools.partial(ops.soft_nms, size=50), (boxes, first_scores))
    yield Case("rotated_box_iou", ops.rotated_box_iou, (turned[:, :40], turned))
    rotated_nms = functools.partial(ops.rotated_nms, iou_threshold=0.3, size=100)
    yield Case("rotated_nms", rotated_nms, (turned, first_scores[:, :300]))
    detect = functools.partial(ops.multiclass_nms, iou_threshold=0.3, size=100, rotated=True)
    yield Case("rotated multiclass_nms", detect, (turned, scores[:, :300]))
    propose = functools.partial(ops.multi_proposal, scales=[2], rpn_post_nms_top_n=50)
    outputs = _uniform(rng, 2, 9, 9, 6), _uniform(rng, 2, 9, 9, 12) - 0.5
    yield Case("multi_proposal", propose, (*outputs, np.array([[144, 144, 1], [99, 120, 1]], "f4")))


def _assignments(rng: np.random.Generator, platform: str) -> Iterator[Case]:
    def one_to_one(costs: Any, valid: Any, **options: Any) -> Any:
        return ops.match_one_to_one(costs, truth_valid=valid, **options)

    valid = _uniform(rng, 2, 40) < [[0.2], [0.9]]  # fewer truths than rows, and more
    yield Case("match_one_to_one", one_to_one, (_uniform(rng, 2, 20, 40), valid))
    if platform == "cpu":  # which alone has these kernels
        match = functools.partial(ops.match_boxes, high=0.5, low=0.3, allow_low_quality=True)
        yield Case("match_boxes", match, (_boxes(rng, 2, 3000), _boxes(rng, 2, 9)))
        boxes, labels = _boxes(rng, 2, 300), rng.integers(3, size=(2, 9), dtype="i4")
        points = (boxes[..., :2] + boxes[..., 2:]) / 2
        arrays = _uniform(rng, 2, 300, 3), boxes, points, _boxes(rng, 2, 9), labels
        yield Case("match_task_aligned", ops.match_task_aligned, arrays)
