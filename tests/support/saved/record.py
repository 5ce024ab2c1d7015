"""Saves functions with `jax.export`, with their inputs and answers: `record.py NAME [CASE ...]`.

Run it once, with a CUDA build and the oldest supported jax, when a custom call gets a new version.
It writes NAME.npz, which never changes afterwards. The answers are those of the CPU kernels.

v1.npz is from commit c448df9. v2.npz adds the version 2 calls on CUDA. Each later file has the
cases that hold new calls. It saves the newest calls, and not those that an export has by default.
"""

import functools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import export

import jax_roipool as ops

sys.path.append(str(Path(__file__).parents[2]))
from support import detectors

BINS = (2, 3)


def corners(rng, *shape):
    low = rng.uniform(-2, 14, (*shape, 2))
    return np.concatenate([low, low + rng.uniform(0, 14, low.shape)], -1).astype(np.float32)


def pool(options, features, boxes, cotangent):
    call = functools.partial(ops.roi_pool, output_size=BINS, spatial_scale=0.5, **options)
    with_argmax = functools.partial(ops.roi_pool_with_argmax, boxes=boxes, **call.keywords)
    (_, argmax), (tangent, _) = jax.jvp(with_argmax, [features], [-features])
    gradient, _ = jax.vjp(call, features, boxes)[1](cotangent)
    return call(features, boxes), argmax, tangent, gradient


def align(options, fine, coarse, boxes, cotangent):
    def call(*maps):
        levels = jnp.broadcast_to(jnp.arange(boxes.shape[-2]) % 2, boxes.shape[:-1])
        return ops.multilevel_roi_align(maps, boxes, BINS, (0.5, 0.25), levels=levels, **options)

    pooled, pull_back = jax.vjp(call, fine, coarse)
    return pooled, *pull_back(cotangent)


def region_cases(rng, layout, dtype):
    def grid(*shape):
        return np.moveaxis(rng.normal(size=(*shape, 8)), -1, layout.index("C") - 4).astype(dtype)

    # Indexed boxes in one layout, with padding, and boxes for each image in the other.
    boxes = corners(rng, 2, 6)
    if layout == "NCHW":
        boxes = np.column_stack([np.arange(12) % 3 - 1, boxes.reshape(12, 4)]).astype(np.float32)
    cotangent = grid(*boxes.shape[:-1], *BINS)
    options = {"layout": layout, "inclusive": dtype == np.float32}
    yield "pool", functools.partial(pool, options), [grid(2, 9, 10), boxes, cotangent]
    options = {"layout": layout, "sampling_ratio": 2 * (dtype == np.float32)}
    maps = grid(2, 9, 10), grid(2, 5, 5)
    yield "align", functools.partial(align, options), [*maps, boxes, cotangent]


def detection_cases(rng, layout):
    def propose(*arrays):
        options = {"scales": [1, 2], "ratios": [1], "rpn_post_nms_top_n": 20, "rpn_min_size": 4}
        return tuple(ops.multi_proposal(*arrays, layout=layout, **options))

    maps = [
        np.moveaxis(rng.random((2, 4, 5, channels), np.float32), -1, layout.index("C"))
        for channels in (4, 8)
    ]
    yield "multi_proposal", propose, [*maps, np.float32([[64, 80, 1], [50, 60, 1]])]
    yield "score_pool", lambda x: [ops.roi_score_pool(x, 3, layout=layout)], maps[1:]


def cases():
    rng = np.random.default_rng(0)
    for layout in ("NHWC", "NCHW"):
        for dtype in (np.float32, np.float16):
            for name, *case in region_cases(rng, layout, dtype):
                yield f"{name}-{layout}-{dtype.__name__}", *case
        for name, *case in detection_cases(rng, layout):
            yield f"{name}-{layout}", *case

    def nms(boxes, scores, groups):
        return tuple(ops.nms(boxes, scores, 0.3, size=150, groups=groups))

    def crowded(features, boxes):
        def both(x):
            return ops.roi_pool(x, boxes, 2), ops.roi_align(x, boxes, 2)

        results, pull_back = jax.vjp(both, features)
        return pull_back(results)

    scores, groups = rng.random((2, 300), np.float32), rng.integers(2, size=(2, 300), dtype="i4")
    boxes = corners(rng, 2, 300)
    yield "nms", nms, [boxes, scores, groups]
    # On CUDA: partial sums, and the kernels for many channels that fill no whole packet.
    yield "crowded", crowded, [rng.random((6, 7, 35), np.float32), corners(rng, 70) / 2]
    yield "traced_threshold", ops.nms, [boxes[:, :40], scores[:, :40], np.float32(0.3)]

    def detect(boxes, scores):
        by_class = jnp.stack([scores, 1 - scores], -1)
        found = ops.multiclass_nms(boxes, by_class, 0.3, size=30, score_threshold=0.2)
        return *found, *ops.soft_nms(boxes, scores, size=10)

    yield "detections", detect, [boxes[:, :40], scores[:, :40]]
    image = rng.integers(256, size=(9, 30, 4), dtype=np.uint8)
    yield "bytes", lambda *x: [ops.roi_align(*x, BINS)], [image, corners(rng, 5)]

    def regions(features, boxes, turned):
        def poolers(x):
            poolers = ops.ps_roi_align(x, boxes, BINS), ops.ps_roi_pool(x, boxes, BINS)
            return *poolers, ops.rotated_roi_align(x, turned, BINS)

        def moving(boxes):
            return ops.roi_align(features, boxes, BINS, box_gradients=True)

        results, pull_back = jax.vjp(poolers, features)
        _, pushed = jax.jvp(moving, [boxes], [boxes])
        return *results, *pull_back(results), pushed, *jax.vjp(moving, boxes)[1](pushed)

    def overlaps(turned, scores):
        return ops.rotated_box_iou(turned[:3], turned), *ops.rotated_nms(turned, scores, 0.3)

    turned = np.float32(rng.uniform([0, 0, 2, 2, -180], [9, 9, 9, 9, 180], (20, 5)))
    yield "regions", regions, [rng.random((9, 10, 12), np.float32), corners(rng, 4) / 2, turned[:4]]
    yield "overlaps", overlaps, [turned, scores[0, :20]]

    def moving_crop(features, boxes):
        crop = functools.partial(ops.roi_align, features, output_size=(20, 2), box_gradients=True)
        pooled, pull_back = jax.vjp(crop, boxes)
        return pull_back(pooled)

    yield "moving_crop", moving_crop, [rng.random((9, 10, 3), np.float32), corners(rng, 2) / 2]

    inputs, structure = jax.tree.flatten(detectors.fpn_inputs(rng, 2, 112, 128, 2, truths=2))

    def fpn(*inputs):
        sizes = {"pre_nms_size": 200, "proposals": 60, "samples": 32}
        return detectors.fpn_training_step(*structure.unflatten(inputs), **sizes)

    # Coarse values compress well, and make many ties.
    yield "fpn", fpn, [(x * 64).round() / 64 if x.dtype.kind == "f" else x for x in inputs]
    outputs = np.concatenate([rng.uniform(9, 60, (2, 500, 4)), rng.random((2, 500, 9)) ** 4], -1)
    detect = functools.partial(detectors.yolo_detections, size=300)
    yield "yolo", detect, [np.float32((outputs * 64).round() / 64)]
    yield "rotated_bytes", lambda *x: [ops.rotated_roi_align(*x, BINS)], [image, turned[:4]]
    yield from target_cases(rng, turned)
    yield from point_cases(rng)
    paste = functools.partial(ops.paste_masks, image_size=(20, 30), threshold=0.5)
    yield "paste", lambda *x: [paste(*x)], [rng.random((3, 4, 5), np.float32), corners(rng, 3)]


def target_cases(rng, turned):
    def assign(scores, boxes, truth, labels):
        points = (boxes[..., :2] + boxes[..., 2:]) / 2
        matches, weights = ops.match_task_aligned(scores, boxes, points, truth, labels, per_truth=3)
        by_iou = ops.match_boxes(boxes, truth, 0.3, 0.1, allow_low_quality=True)
        return matches.indices, weights, ops.match_one_to_one(scores).indices, *by_iou

    scores, labels = rng.random((2, 20, 3), np.float32), rng.integers(3, size=(2, 4), dtype="i4")
    yield "assignments", assign, [scores, corners(rng, 2, 20), corners(rng, 2, 4), labels]

    def detect(boxes, scores):
        return tuple(ops.multiclass_nms(boxes, scores, 0.3, size=30, rotated=True))

    yield "rotated_classes", detect, [turned, scores[0]]


def point_cases(rng):
    def attend(values, points, weights):
        return ops.deformable_attention(values, [(3, 4), (2, 2)], points, weights)

    def convolve(features, offsets, kernel):
        result = ops.deformable_conv(features, offsets, kernel)
        return ops.sample_points(result, offsets[0, :, :2], 7, padding="border")

    def with_derivatives(function, *arrays):
        result, pull_back = jax.vjp(function, *arrays)
        return result, *pull_back(result), jax.jvp(function, arrays, arrays)[1]

    for function, shapes in [
        (attend, [(2, 16, 2, 8), (2, 5, 2, 2, 3, 2), (2, 5, 2, 2, 3)]),
        (convolve, [(4, 5, 3), (4, 5, 6), (1, 3, 3, 2)]),
    ]:
        arrays = [rng.random(shape, np.float32) for shape in shapes]
        yield function.__name__, functools.partial(with_derivatives, function), arrays


def saved(function, inputs, platform):
    checks = ops.export_checks()
    exported = export.export(jax.jit(function), platforms=[platform], disabled_checks=checks)
    return np.frombuffer(exported(*inputs).serialize(), np.uint8)


def main():
    assert ops.build_info()["cuda_loaded"]
    # Locations would hold this machine's paths.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_export_ignore_forward_compatibility", True)
    arrays = {}
    for name, function, inputs in cases():
        if sys.argv[2:] and name not in sys.argv[2:]:
            continue
        fields = {platform: saved(function, inputs, platform) for platform in ("cpu", "cuda")}
        fields |= {f"input_{i}": array for i, array in enumerate(inputs)}
        fields |= {f"answer_{i}": array for i, array in enumerate(jax.jit(function)(*inputs))}
        arrays |= {f"{name}/{field}": array for field, array in fields.items()}
    np.savez_compressed(Path(__file__).with_name(f"{sys.argv[1]}.npz"), **arrays)


if __name__ == "__main__":
    main()
