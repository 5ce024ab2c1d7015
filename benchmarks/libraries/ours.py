import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_roipool
from benchmarks.libraries.in_jax import jitted, with_gradients
from benchmarks.timing import Runner
from benchmarks.workloads import SAMPLING_RATIO, Arrays, Case, turned

VERSION = "{version} ({instruction_set}, jax {jax})".format(
    **jax_roipool.build_info(), jax=jax.__version__
)


def _on_device(array: np.ndarray, layout: str, dtype: Any = np.float32) -> jax.Array:
    return jnp.array(np.moveaxis(array, -3, -1) if layout == "NHWC" else array, dtype)


def _regions(
    operator: Callable[..., jax.Array], case: Case, inputs: Arrays, layout: str, dtype: Any
) -> Runner:
    dtype = np.uint8 if case.workload.is_of_bytes else dtype
    maps = [_on_device(features, layout, dtype) for features in case.workload.features(inputs)]
    boxes = jnp.asarray(inputs["boxes"])
    if not case.train:
        return jitted(operator, maps, boxes, layout=layout)

    def train(maps: list[jax.Array], boxes: jax.Array, cotangent: jax.Array) -> Any:
        pooled, pull_back = jax.vjp(lambda maps: operator(maps, boxes), maps)
        return pooled, pull_back(cotangent)

    cotangent = _on_device(inputs["cotangent"], layout, dtype)
    return jitted(train, maps, boxes, cotangent, layout=layout)


def _on_one_map(name: str, **options: Any) -> Callable[..., Runner]:
    def build(
        case: Case, inputs: Arrays, implementation: Any, layout: Any, dtype: Any = np.float32
    ) -> Runner:
        def operator(maps: list[jax.Array], boxes: jax.Array) -> jax.Array:
            settings = case.workload.output, 1 / case.workload.stride
            pooler = getattr(jax_roipool, name)
            return pooler(
                *maps, boxes, *settings, layout=layout, implementation=implementation, **options
            )

        return _regions(operator, case, inputs, layout, dtype)

    return build


pool = _on_one_map("roi_pool")
ps_pool = _on_one_map("ps_roi_pool")
ps_align = _on_one_map("ps_roi_align", sampling_ratio=SAMPLING_RATIO)


def rotated_align(case: Case, inputs: Arrays, *options: Any) -> Runner:
    images = case.workload.images
    boxes = turned(np.random.default_rng(0), inputs["boxes"][:, 1:], 180).reshape(images, -1, 5)
    cotangent = inputs["cotangent"].reshape(images, -1, *inputs["cotangent"].shape[1:])
    build = _on_one_map("rotated_roi_align", sampling_ratio=SAMPLING_RATIO)
    return build(case, inputs | {"boxes": boxes, "cotangent": cotangent}, *options)


def box_gradient(case: Case, inputs: Arrays, implementation: Any, layout: Any) -> Runner:
    def gradient(features: jax.Array, cotangent: jax.Array, boxes: jax.Array) -> Any:
        settings = case.workload.output, 1 / case.workload.stride
        options = {
            "sampling_ratio": SAMPLING_RATIO,
            "layout": layout,
            "implementation": implementation,
        }
        _, pull_back = jax.vjp(
            lambda x: jax_roipool.roi_align(features, x, *settings, **options),
            boxes,
        )
        return pull_back(cotangent)

    arrays = (_on_device(inputs[key], layout) for key in ("features0", "cotangent"))
    return jitted(gradient, *arrays, jnp.array(inputs["boxes"]))


def align(
    case: Case, inputs: Arrays, implementation: Any, layout: Any, dtype: Any = np.float32
) -> Runner:
    def operator(maps: list[jax.Array], boxes: jax.Array) -> jax.Array:
        return jax_roipool.multilevel_roi_align(
            maps,
            boxes,
            case.workload.output,
            [1 / (case.workload.stride << level) for level in range(len(maps))],
            sampling_ratio=case.workload.samples,
            aligned=False,
            layout=layout,
            implementation=implementation,
        )

    return _regions(operator, case, inputs, layout, dtype)


pyramid = align


def _without_layout(operator: Callable[..., Any]) -> Callable[..., Runner | None]:
    """From `operator(workload, implementation, **inputs)`."""

    def build(
        case: Case, inputs: Arrays, implementation: Any, layout: Any, dtype: Any = None
    ) -> Runner | None:
        if layout == "NCHW" or dtype:
            return None
        arrays = jax.tree.map(jnp.array, inputs)
        return jitted(lambda arrays: operator(case.workload, implementation, **arrays), arrays)

    return build


@_without_layout
def nms(shape: Any, implementation: Any, **arrays: jax.Array) -> jax.Array:
    options = {"size": shape.keep, "implementation": implementation}
    return jax_roipool.nms(**arrays, iou_threshold=shape.threshold, **options).indices


@_without_layout
def multiclass_nms(shape: Any, implementation: Any, **arrays: jax.Array) -> jax.Array:
    return jax_roipool.multiclass_nms(
        **arrays,
        iou_threshold=shape.threshold,
        score_threshold=shape.score_threshold,
        size=shape.keep,
        implementation=implementation,
    ).boxes


@_without_layout
def soft_nms(shape: Any, implementation: Any, **arrays: jax.Array) -> jax.Array:
    return jax_roipool.soft_nms(**arrays, size=shape.keep, implementation=implementation).scores


@_without_layout
def rotated_nms(shape: Any, implementation: Any, **arrays: jax.Array) -> jax.Array:
    options = {"size": shape.keep, "implementation": implementation}
    return jax_roipool.rotated_nms(**arrays, iou_threshold=shape.threshold, **options).indices


@_without_layout
def rotated_iou(_: Any, implementation: Any, boxes: jax.Array, scores: jax.Array) -> jax.Array:
    return jax_roipool.rotated_box_iou(boxes, boxes[:, :200], implementation=implementation)


@_without_layout
def match(shape: Any, implementation: Any, **arrays: jax.Array) -> jax.Array:
    options = {"rotated": shape.rotated, "implementation": implementation}
    options |= {"allow_low_quality": True, "truth_valid": arrays["valid"]}
    return jax_roipool.match_boxes(arrays["anchors"], arrays["truth"], 0.7, 0.3, **options).indices


@_without_layout
def sample(shape: Any, implementation: Any, **arrays: jax.Array) -> jax.Array:
    """The draws are random, so their counts are compared."""
    options = {"size": shape.size, "positive_fraction": 0.25, "implementation": implementation}
    key = jax.random.key(arrays["positive"][0].astype(int))  # one that XLA cannot fold
    drawn = jax_roipool.sample_boxes(key, **arrays, **options)
    return jnp.stack([drawn.take(arrays[name]).sum() for name in ("positive", "negative")])


@_without_layout
def one_to_one(_: Any, implementation: Any, costs: jax.Array, valid: jax.Array) -> jax.Array:
    options = {"truth_valid": valid, "implementation": implementation}
    return jax_roipool.match_one_to_one(costs, **options).indices


@_without_layout
def task_aligned(_: Any, implementation: Any, **arrays: jax.Array) -> Any:
    matches, weights = jax_roipool.match_task_aligned(**arrays, implementation=implementation)
    return matches.indices, weights


@_without_layout
def paste(shape: Any, implementation: Any, boxes: jax.Array, masks: jax.Array) -> jax.Array:
    options = {"threshold": 0.5, "aligned": False, "implementation": implementation}
    return jax_roipool.paste_masks(masks, boxes, shape.size, **options)


@_without_layout
def merge(shape: Any, implementation: Any, **arrays: jax.Array) -> Any:
    options = {"threshold": shape.threshold, "implementation": implementation}
    return jax_roipool.merge_boxes(**arrays, **options)


@_without_layout
def merge_tiles(_: Any, implementation: Any, **arrays: jax.Array) -> Any:
    return jax_roipool.merge_tiles(**arrays, iou_threshold=0.5, implementation=implementation)


@_without_layout
def mask_iou(_: Any, implementation: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    return jax_roipool.mask_iou(a, b, implementation=implementation)


def evaluation(case: Case, inputs: Arrays, implementation: Any, layout: Any) -> Runner | None:
    """From the first `update` to the result. The batches are on the device, as a model's are."""
    if layout == "NCHW":
        return None
    batches = jax.device_put(case.workload.batches(inputs))

    def call() -> Any:
        evaluator = jax_roipool.Evaluator(case.workload.classes, implementation=implementation)
        for batch in batches:
            evaluator.update(**batch)
        return evaluator.compute()

    return Runner(call, lambda result: [np.nan_to_num(result.average_precision, nan=-1)])


def _differentiable(operator: Callable[..., Any]) -> Callable[..., Runner | None]:
    """From `operator(workload, *inputs, implementation)`."""

    def build(
        case: Case, inputs: Arrays, implementation: Any, layout: Any, dtype: Any = np.float32
    ) -> Runner | None:
        chosen = functools.partial(operator, implementation=implementation)
        return None if layout == "NCHW" else with_gradients(chosen, case, inputs, dtype)

    return build


@_differentiable
def attention(shape: Any, values: jax.Array, *others: jax.Array, **options: Any) -> jax.Array:
    return jax_roipool.deformable_attention(values, shape.sizes, *others, **options)


@_differentiable
def convolution(_: Any, *arrays: jax.Array, **options: Any) -> jax.Array:
    return jax_roipool.deformable_conv(*arrays[:3], mask=arrays[3], **options)


@_differentiable
def points(_: Any, *arrays: jax.Array, **options: Any) -> jax.Array:
    return jax_roipool.sample_points(*arrays, **options)


def mask_targets(case: Case, inputs: Arrays, implementation: Any, layout: Any) -> Runner:
    options = {"aligned": False, "layout": layout, "implementation": implementation}
    masks = jnp.expand_dims(case.workload.whole_masks(), layout.index("C"))
    boxes = jnp.array(np.column_stack([case.workload.owners(), inputs["boxes"]]))
    return jitted(lambda *x: jax_roipool.roi_align(*x, 28, **options).ravel(), masks, boxes)


def proposal(
    case: Case, inputs: Arrays, implementation: Any, layout: Any, dtype: Any = None
) -> Runner | None:
    def operator(*arrays: jax.Array) -> jax.Array:
        return jax_roipool.multi_proposal(
            *arrays,
            rpn_pre_nms_top_n=case.workload.before_nms,
            rpn_post_nms_top_n=case.workload.after_nms,
            layout=layout,
            implementation=implementation,
        ).boxes

    if dtype:
        return None
    maps = (_on_device(inputs[key], layout) for key in ("cls_prob", "bbox_pred"))
    return jitted(operator, *maps, jnp.array(inputs["im_info"]))


def rpn(
    case: Case, inputs: Arrays, implementation: Any, layout: Any, dtype: Any = None
) -> Runner | None:
    shape = case.workload

    def operator(scores: list[jax.Array], deltas: list[jax.Array], anchors: Any) -> jax.Array:
        return jax_roipool.generate_proposals(
            scores,
            deltas,
            anchors,
            (4 * shape.height, 4 * shape.width),
            pre_nms_size=shape.keep,
            size=shape.keep,
            implementation=implementation,
        ).boxes

    if layout == "NCHW" or dtype:
        return None
    scores, deltas = (
        [jnp.array(inputs[f"{name}{level}"]) for level in range(shape.levels)]
        for name in ("scores", "deltas")
    )
    anchors = [
        jax_roipool.grid_anchors(x.shape[1:3], 4 << level, sizes=32 << level)
        for level, x in enumerate(scores)
    ]
    return jitted(operator, scores, deltas, anchors)


def score_pool(case: Case, inputs: Arrays, implementation: Any, layout: Any) -> Runner | None:
    if implementation == "xla":
        return None
    return jitted(
        lambda scores: jax_roipool.roi_score_pool(scores, case.workload.classes, layout=layout),
        [_on_device(scores, layout) for scores in inputs.values()],
    )
