"""What XLA makes of every public function on a GPU, at the sizes of real detectors."""

import functools
import math
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool as ops
from support import LAYOUTS, detectors

MB = 1 << 20
# XLA sorts a row up to this long within one block. Longer ones take many passes over memory.
SHORT_ROW = 4096


def array(*shape, dtype="f4"):
    return jax.ShapeDtypeStruct(shape, dtype)


def grid(layout, *shape):
    *leading, height, width, channels = shape
    return array(*shape) if layout == "NHWC" else array(*leading, channels, height, width)


def bytes_of(arrays):
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(arrays))


def our_calls(program):
    return set(re.findall(r'custom_call_target="jax_roipool_(\w+)_v\d+"', program.as_text()))


def temporaries(program):
    return program.memory_analysis().temp_size_in_bytes


def results_of(program, operation):
    """The shape of the first result of each of these operations, and the rest of its line."""
    found = re.findall(rf"= \(?\w+\[([\d,]*)\][^=]*? {operation}\((.*)", program.as_text())
    return [([int(n) for n in shape.split(",") if n], rest) for shape, rest in found]


def longest_sorted_row(program):
    sorts = results_of(program, "sort")
    lengths = [shape[int(re.search(r"dimensions=\{(\d+)", rest)[1])] for shape, rest in sorts]
    by_library = [x for x in results_of(program, "custom-call") if re.search("Sort|TopK", x[1])]
    return max([*lengths, *(math.inf for _ in by_library)], default=0)


def largest_copy(program):
    shapes = results_of(program, "(?:copy|transpose)")
    return max((math.prod(shape) for shape, _ in shapes), default=0)


def with_gradients(function, *arguments, of):
    """The function with the gradients of its first `of` arguments, and that one's arguments."""

    def first_result(*arrays):
        return jax.tree.leaves(function(*arrays))[0]

    def both(cotangent, *arrays):
        result, pull_back = jax.vjp(lambda *x: first_result(*x, *arrays[of:]), *arrays[:of])
        return result, pull_back(cotangent)

    return both, jax.eval_shape(first_result, *arguments), *arguments


class Pooler(NamedTuple):
    calls: str
    options: dict = {}  # noqa: RUF012
    map_shapes: tuple = ((2, 100, 152, 256),)
    box_numbers: int = 4


RFCN = {"map_shapes": [(2, 38, 50, 21 * 49)]}
POOLERS = {
    "roi_pool": Pooler("pool_narrow scatter_narrow"),
    "roi_pool_with_argmax": Pooler("pool scatter"),
    "roi_align": Pooler("align align_adjoint align_slope_adjoint", {"box_gradients": True}),
    "multilevel_roi_align": Pooler(
        "align align_adjoint",
        {"spatial_scales": (1 / 4, 1 / 8)},
        [(2, 200, 304, 256), (2, 100, 152, 256)],
    ),
    "rotated_roi_align": Pooler("rotated_align rotated_align_adjoint", box_numbers=5),
    "ps_roi_align": Pooler("ps_align ps_align_adjoint", **RFCN),
    "ps_roi_pool": Pooler("ps_pool ps_pool_adjoint", **RFCN),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", POOLERS)
def test_poolers(compile_for_h100, name, layout, implementation):
    pooler = POOLERS[name]
    maps = [grid(layout, *shape) for shape in pooler.map_shapes]
    options = {"layout": layout, "implementation": implementation, **pooler.options}
    function = functools.partial(getattr(ops, name), output_size=7, **options)
    arguments = maps if len(maps) > 1 else maps[0], array(2, 512, pooler.box_numbers)
    both, pooled, *_ = problem = with_gradients(function, *arguments, of=2)
    program = compile_for_h100(both, *problem[1:])

    assert longest_sorted_row(program) <= SHORT_ROW
    if implementation == "xla":
        assert our_calls(program) == set()
        assert temporaries(program) <= 8 * bytes_of((maps, pooled))
        return
    assert our_calls(program) == set(pooler.calls.split())
    argmax = pooled.size * {"roi_pool": 2, "roi_pool_with_argmax": 4}.get(name, 0)
    room = 17 * MB + argmax  # the rest is for split tiles
    if layout == "NHWC":
        assert largest_copy(program) < min(x.size for x in (pooled, *maps))
        assert temporaries(program) <= room
    else:
        assert largest_copy(program) >= pooled.size  # which shows that a copy would be seen
        assert temporaries(program) <= room + bytes_of((maps, pooled))


class Function(NamedTuple):
    arguments: tuple
    options: dict = {}  # noqa: RUF012
    calls: str = ""
    megabytes: int = 1  # the most temporaries
    plain_megabytes: int | None = None  # if it has an `implementation`
    gradients: int = 0  # how many arguments have one


BOXES, TURNED, SCORES = array(8, 20_000, 4), array(8, 20_000, 5), array(8, 20_000)
ANCHORS, MASK = array(2, 268_569, 4), array(2, 268_569, dtype=bool)
NMS = {"iou_threshold": 0.5, "size": 1000}
POINT_CALLS = "points points_fixed_adjoint points_slope_adjoint"
FUNCTIONS = {
    "nms": Function((BOXES, SCORES), NMS, "rank suppress", 4, 8),
    "rotated_nms": Function((TURNED, SCORES), NMS, "rank rotated_suppress", 4, 128),
    "soft_nms": Function((BOXES, SCORES), {"size": 300}, "soft_nms", 4, 8),
    # RetinaNet, whose scores take 123 MB.
    "multiclass_nms": Function(
        (array(2, 201_600, 4), array(2, 201_600, 80)),
        {**NMS, "score_threshold": 0.05, "pre_nms_size": 5000},
        "rank suppress_classes",
        4,
        512,
    ),
    "generate_proposals": Function(
        (array(2, 200, 336, 3), array(2, 200, 336, 3, 4), array(200, 336, 3, 4), array(2, 2)),
        {"pre_nms_size": 2000, "size": 1000},
        "rank suppress",
        4,
        16,
    ),
    "multi_proposal": Function(
        (array(2, 38, 50, 24), array(2, 38, 50, 48), array(2, 3)), {}, "rank suppress", 4, 8
    ),
    "rotated_box_iou": Function((TURNED, array(8, 100, 5)), {}, "rotated_iou", 1, 256),
    "roi_score_pool": Function((array(512, 7, 7, 81),), {"num_classes": 81}, "", 1, 1, 1),
    "sample_boxes": Function(
        (array(2, dtype="u4"), MASK, MASK), {"size": 256, "positive_fraction": 0.5}, "rank", 8
    ),
    "match_boxes": Function(
        (ANCHORS, array(2, 100, 4)), {"high": 0.7, "low": 0.3, "allow_low_quality": True}, "", 48
    ),
    "match_one_to_one": Function((array(48, 300, 100),), {}, "one_to_one", 1, 8),
    # YOLO's batch, whose table of all pairs would take 51 MB.
    "match_task_aligned": Function(
        (
            array(16, 8400, 80),
            array(16, 8400, 4),
            array(8400, 2),
            array(16, 100, 4),
            array(16, 100, dtype="i4"),
        ),
        megabytes=40,
    ),
    "sample_points": Function(
        (array(2, 200, 304, 256), array(2, 12_544, 2)), {}, POINT_CALLS, 240, 512, 2
    ),
    # The values take 8.3 MB, and their gradient is summed in 64 bits.
    "deformable_attention": Function(
        (array(8500, 8, 32), array(8500, 8, 4, 4, 2), array(8500, 8, 4, 4)),
        {},
        POINT_CALLS,
        17,
        100,
        3,
    ),
    # The columns take 74 MB.
    "deformable_conv": Function(
        (array(2, 50, 84, 256), array(2, 50, 84, 18), array(3, 3, 256, 256)),
        {},
        POINT_CALLS,
        200,
        512,
        3,
    ),
    "grid_points": Function((), {"feature_size": (200, 336), "stride": 4}),
    "encode_distances": Function((BOXES, array(20_000, 2)), {}, "", 8, None, 2),
    "decode_distances": Function((BOXES, array(20_000, 2)), {}, "", 8, None, 2),
    # The result takes 103 MB.
    "paste_masks": Function(
        (array(100, 28, 28), array(100, 4)), {"image_size": (800, 1344), "threshold": 0.5}, "", 48
    ),
    "assign_levels": Function((BOXES,), {"spatial_scales": (1 / 4, 1 / 8)}),
    "grid_anchors": Function((), {"feature_size": (200, 336), "stride": 4, "sizes": 32}, "", 2),
    "box_area": Function((BOXES,), gradients=1),
    "box_iou": Function((array(2, 2000, 4), array(2, 100, 4)), {"kind": "giou"}, "", 32, None, 2),
    "paired_box_iou": Function((BOXES, BOXES), {"kind": "ciou"}, "", 16, None, 2),
    "paired_rotated_box_iou": Function((array(4096, 5),) * 2, {}, "", 16, None, 2),
    "rotated_box_corners": Function((TURNED,), {}, "", 16, None, 1),
    "clip_boxes": Function((BOXES, array(2)), gradients=1),
    "convert_boxes": Function((BOXES,), {"source": "xywh", "target": "yxyx"}, "", 4, None, 1),
    "encode_boxes": Function((BOXES, BOXES), {}, "", 16, None, 2),
    "decode_boxes": Function((BOXES, BOXES), {}, "", 16, None, 2),
}


def test_every_function_is_listed():
    public = {name for name in ops.__all__ if name.islower()}
    assert {*POOLERS, *FUNCTIONS} == public - {"build_info", "export_checks"}


def attend(values, *others, **options):
    sizes = [(side, side) for side in (80, 40, 20, 10)]
    return ops.deformable_attention(values, sizes, *others, **options)


def ways_to_call():
    for name, case in FUNCTIONS.items():
        layouts = LAYOUTS if name in ("multi_proposal", "roi_score_pool") else [None]
        for layout in layouts:
            for way in ["native", "xla"] if case.plain_megabytes else [None]:
                yield name, layout, way


@pytest.mark.parametrize(("name", "layout", "way"), list(ways_to_call()))
def test_other_functions(compile_for_h100, name, layout, way):
    case = FUNCTIONS[name]
    chosen = {key: value for key, value in [("layout", layout), ("implementation", way)] if value}
    function = attend if name == "deformable_attention" else getattr(ops, name)
    function = functools.partial(function, **case.options, **chosen)
    problem = function, *(grid(layout, *x.shape) if layout and x.ndim == 4 else x for x in case[0])
    if case.gradients:
        problem = with_gradients(*problem, of=case.gradients)
    elif not case.arguments:  # an argument puts the program on the card
        problem = (lambda x: function() + x), array()
    program = compile_for_h100(*problem)

    if way == "xla":
        assert our_calls(program) == set()
        assert temporaries(program) <= case.plain_megabytes * MB
    else:
        assert our_calls(program) == set(case.calls.split())
        assert longest_sorted_row(program) <= SHORT_ROW
        assert temporaries(program) <= case.megabytes * MB


def test_a_rotated_detectors_step(compile_for_h100):
    def step(deltas, scores, anchors, corners):
        truth = ops.convert_boxes(corners, "xyxyxyxy", "cxcywhr")
        matches = ops.match_boxes(anchors, truth, 0.5, 0.4, rotated=True)
        boxes = ops.decode_boxes(deltas, anchors, rotated=True)
        loss = 1 - ops.paired_rotated_box_iou(boxes, matches.take(truth), kind="probiou")
        return loss, ops.multiclass_nms(boxes, scores, 0.1, size=2000, rotated=True)

    arrays = array(2, 20_000, 5), array(2, 20_000, 15), array(20_000, 5), array(2, 100, 8)
    program = compile_for_h100(step, *arrays)
    assert our_calls(program) == {"rotated_iou", "rank", "rotated_suppress_classes"}
    assert temporaries(program) <= 16 * MB


def test_the_gradient_of_pasted_masks(compile_for_h100):
    paste = functools.partial(ops.paste_masks, image_size=(200, 336))
    problem = with_gradients(paste, array(100, 28, 28), array(100, 4), of=1)
    assert temporaries(compile_for_h100(*problem)) <= 3 * bytes_of(problem[1])


def test_an_fpn_training_step(compile_for_h100):
    inputs = detectors.fpn_inputs(np.random.default_rng(0), 2, 800, 1344, 256, truths=20)
    step = functools.partial(
        detectors.fpn_training_step, pre_nms_size=2000, proposals=1000, samples=512
    )
    program = compile_for_h100(step, *inputs)
    assert our_calls(program) == {"rank", "suppress", "align_adjoint", "align_bytes"}
    assert longest_sorted_row(program) <= SHORT_ROW
    assert largest_copy(program) < inputs[0][1].size
    assert temporaries(program) <= 2.5 * bytes_of(inputs[0])


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_yolo_heads_post_processing(compile_for_h100, dtype):
    detect = functools.partial(detectors.yolo_detections, size=300)
    program = compile_for_h100(detect, array(16, 8400, 84, dtype=dtype))
    assert our_calls(program) == {"rank", "suppress_classes"}
    assert longest_sorted_row(program) == 0
    # The scores without the boxes, and two rows of indices.
    assert temporaries(program) <= 3.6 * bytes_of(array(16, 8400, 80))


def test_an_export_still_leaves_the_sort_to_xla(compile_for_h100):
    """Which also shows that the other tests would see such a sort."""
    for images in (1, 16):
        outputs = array(images, 8400, 84)
        detect = jax.jit(functools.partial(detectors.yolo_detections, size=300))
        saved = jax.export.export(detect, platforms=["cuda"], disabled_checks=ops.export_checks())
        assert longest_sorted_row(compile_for_h100(saved(outputs).call, outputs)) > SHORT_ROW
