"""Records what the catalogue cannot, as it needs an earlier release to be installed.

    record_earlier.py pickles     with any release: its result types, as results_VERSION.pickle
    record_earlier.py own-name    with c448df9: a `Selection` saved under a user's own name
    record_earlier.py exports     with a CUDA build of 75b5bed: its default exports

The files never change afterwards.
"""

import functools
import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from storing import FOLDER, saved, store

import jax_roipool as ops

BOXES = np.float32([[0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 9, 9]])
SCORES = np.float32([0.5, 0.75, 0.25])


def _evaluation():
    evaluator = ops.Evaluator({3: "cup", 7: "spoon"})
    evaluator.update(BOXES, SCORES, [3, 3, 7], BOXES[:1], [3])
    return evaluator.compute()


def results():
    """A call for each result type. The tests make them again."""
    level = SCORES[None, None], 0 * BOXES[None, None], BOXES[None, None], (9, 9)
    return {
        "Selection": lambda: ops.nms(BOXES, SCORES, 0.5),
        "Proposals": lambda: ops.generate_proposals(*level, pre_nms_size=3, size=3),
        "Detections": lambda: ops.multiclass_nms(BOXES, SCORES[:, None], 0.5, size=3),
        "Rescored": lambda: ops.soft_nms(BOXES, SCORES, size=3, iou_threshold=0.5),
        "Matches": lambda: ops.match_boxes(BOXES, BOXES[:1], 0.9, 0.5),
        "Merged": lambda: ops.merge_boxes(BOXES, SCORES, 0.5),
        "Evaluation": _evaluation,
    }


def record_pickles():
    made = {name: jax.device_get(call()) for name, call in results().items() if hasattr(ops, name)}
    version = ops.build_info()["version"]
    (FOLDER / f"results_{version}.pickle").write_bytes(pickle.dumps(made))


def record_own_name():
    export.register_namedtuple_serialization(ops.Selection, serialized_name="my_model.Selection")
    saved(lambda *x: ops.nms(*x, 0.5), [BOXES, SCORES], "cpu").tofile(FOLDER / "own_name.bin")


def _with_gradients(function, *arrays):
    results, pull_back = jax.vjp(function, *arrays)
    return jax.tree.leaves((results, pull_back(results)))


def _poolers(features, boxes, turned):
    """With 64 boxes or more, a gradient on CUDA has the workspace of whole gradients."""

    def pool(x):
        upright = ops.roi_pool, ops.roi_align, ops.ps_roi_align, ops.ps_roi_pool
        return *(f(x, boxes, (1, 2)) for f in upright), ops.rotated_roi_align(x, turned, (1, 2))

    results = pool(features)
    gradients = [jax.vjp(lambda x, i=i: pool(x)[i], features)[1](x) for i, x in enumerate(results)]
    move = functools.partial(ops.roi_align, features, output_size=1, box_gradients=True)
    return jax.tree.leaves((results, gradients, _with_gradients(move, boxes)))


def _selections(boxes, turned, scores):
    first, level = scores[..., 0], (scores[:, None, :, :1], boxes[:, None, :, None] / 9)
    found = [
        ops.nms(boxes, first, 0.3, groups=scores[..., 1] > 0.5),
        ops.rotated_nms(turned, first, 0.3),
        ops.multiclass_nms(boxes, scores, 0.3, size=9),
        ops.multiclass_nms(turned, scores, 0.3, size=9, rotated=True),
        ops.soft_nms(boxes, first, size=9),
        ops.generate_proposals(*level, boxes[:1, :, None], 9, pre_nms_size=9, size=5),
        ops.match_boxes(boxes, boxes[::-1], 0.5, 0.3),
        ops.match_one_to_one(scores),
        ops.paste_masks(scores[..., None], boxes, 4, threshold=0.3),
    ]
    return jax.tree.leaves(found)


def _exports(rng):
    def drawn(low, high, *shape):
        return rng.uniform(low, high, (*shape, len(low)))

    boxes, turned = drawn([0, 0, 4, 4], [3, 3, 7, 7], 2, 70), drawn([2] * 5, [5] * 4 + [90], 2, 70)
    features, scores = rng.random((2, 6, 7, 2)), rng.random((2, 20, 3))
    b, r, h, w = export.symbolic_shape("b, r, h, w")
    sample = functools.partial(_with_gradients, ops.sample_points)
    for name, function, arrays, values, shapes in [
        ("poolers", _poolers, [features, boxes, turned], 0, [(b, h, w, 2), (b, r, 4), (b, r, 5)]),
        (
            "selections",
            _selections,
            [boxes[:, :20], turned[:, :20], scores],
            2,
            [(b, r, 4), (b, r, 5), (b, r, 3)],
        ),
        ("points", sample, [features, boxes[:, :9, :2]], 0, [(b, h, w, 2), (b, r, 2)]),
    ]:
        singles = [np.float32(x) for x in arrays]
        halves = [x.astype(jnp.bfloat16) if i == values else x for i, x in enumerate(singles)]
        yield f"{name}-float32", function, singles, singles
        yield f"{name}-bfloat16", function, halves, halves
        yield f"{name}-symbolic", function, singles, [jax.ShapeDtypeStruct(x, "f4") for x in shapes]
        with jax.enable_x64():
            yield f"{name}-float64", function, arrays, arrays


if __name__ == "__main__":
    {
        "pickles": record_pickles,
        "own-name": record_own_name,
        "exports": lambda: store("defaults_of_0_3", _exports(np.random.default_rng(0))),
    }[sys.argv[1]]()
