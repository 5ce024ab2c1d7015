import functools
import json

import inputs
import mxnet as mx
import numpy as np


def _record_regions(cases, operator):
    for case in cases.values():
        features = mx.nd.array(case["features"])
        features.attach_grad()
        with mx.autograd.record():
            pooled = operator(features, mx.nd.array(case["boxes"]), case)
        pooled.backward(mx.nd.array(case["cotangent"]))
        case.update(result=pooled.asnumpy(), gradient=features.grad.asnumpy())
    return cases


def pool():
    return _record_regions(
        inputs.pool_cases(), lambda f, boxes, c: mx.nd.ROIPooling(f, boxes, c["size"], c["scale"])
    )


def ps_pool():
    return _record_regions(
        inputs.position_sensitive_cases(),
        lambda f, boxes, c: mx.nd.contrib.PSROIPooling(f, boxes, c["scale"], 2, c["size"][0]),
    )


def _proposal_case(rng, shape, im_info, spread=0.3, score_levels=4096, **options):
    images, height, width = shape
    count = len(options.get("scales", range(4))) * len(options.get("ratios", range(3)))
    arrays = {
        "cls_prob": rng.randint(score_levels, size=(images, 2 * count, height, width))
        / score_levels,
        "bbox_pred": (rng.normal(0, spread, (images, 4 * count, height, width)) * 64).round() / 64,
        "im_info": np.array(im_info),
    }
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    rois, scores = mx.nd.contrib.MultiProposal(
        *map(mx.nd.array, arrays.values()), output_score=True, **options
    )
    return {
        **arrays,
        "options": json.dumps(options),
        "boxes": rois.asnumpy()[:, 1:].reshape(images, -1, 4),
        "scores": scores.asnumpy().reshape(images, -1),
    }


def proposal():
    case = functools.partial(_proposal_case, np.random.RandomState(0))
    small = {"scales": [2, 4], "rpn_pre_nms_top_n": 200, "rpn_post_nms_top_n": 40}
    sizes = [[128, 160, 1], [90, 117, 1.5], [128, 70, 0.8]]
    return {
        "defaults": case((1, 12, 14), [[192, 224, 1]]),
        "different_sizes": case((3, 8, 10), sizes, 0.6, **small),
        "corner_deltas": case((3, 8, 10), sizes, 9, iou_loss=True, **small),
        "tied_scores": case((2, 8, 10), sizes[:2], score_levels=4, **small),
        "few_anchors": case((2, 2, 2), [[32, 32, 1], [20, 32, 1]], **small),
        "few_survivors": case((2, 8, 10), sizes[:2], threshold=0.05, **small),
        "small_boxes": case((1, 5, 6), [[70, 96, 2]], 0.8, scales=[1, 3], rpn_pre_nms_top_n=-1),
        "other_anchors": case(
            (2, 7, 9),
            [[84, 108, 1], [61, 95, 1]],
            feature_stride=12,
            scales=[1.5, 3, 5],
            ratios=[0.33, 1.7],
            rpn_min_size=5,
            threshold=0.5,
            rpn_post_nms_top_n=60,
        ),
    }


RECORDERS = {"pool": pool, "ps_pool": ps_pool, "proposal": proposal}
