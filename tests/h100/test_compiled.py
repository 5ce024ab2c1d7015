"""What XLA makes of every public function on a GPU, at the sizes of real detectors."""

import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import jax_roipool as ops
from jax_roipool._catalogue.entry import LARGE
from jax_roipool._evaluator.batch import Batch
from jax_roipool._evaluator.step import judge_batch
from support import LAYOUTS, detectors, with_gradient
from support.catalogue import for_entries, has_arrays_of_its_own, split, with_gradients

MB = 1 << 20
# XLA sorts a row up to this long within one block. Longer ones take many passes over memory.
SHORT_ROW = 4096


def array(*shape, dtype="f4"):
    return jax.ShapeDtypeStruct(shape, dtype)


def bytes_of(arrays):
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(arrays))


def our_calls(program):
    return set(re.findall(r'custom_call_target="jax_roipool_(\w+)_v\d+"', program.as_text()))


def temporaries(program):
    return program.memory_analysis().temp_size_in_bytes


def results_of(program, operation):
    """The shape of the largest result of each of these operations, and the rest of its line."""

    def largest(types):
        shapes = re.findall(r"\w\[([\d,]*)\]", types)
        return max(([int(n) for n in shape.split(",") if n] for shape in shapes), key=math.prod)

    found = re.findall(rf" = (.*?) {operation}\((.*)", program.as_text())
    return [(largest(types), rest) for types, rest in found]


def longest_sorted_row(program):
    sorts = results_of(program, "sort")
    lengths = [shape[int(re.search(r"dimensions=\{(\d+)", rest)[1])] for shape, rest in sorts]
    by_library = [
        x for x in results_of(program, "custom-call") if re.search("Sort|TopK|cub_sort", x[1])
    ]
    return max([*lengths, *(math.inf for _ in by_library)], default=0)


def largest_copy(program):
    shapes = results_of(program, "(?:copy|transpose)")
    return max((math.prod(shape) for shape, _ in shapes), default=0)


def exchanged(program):
    """The shapes of what the cards exchange, but for a few lengths of plain JAX's loops."""
    gathered = results_of(program, "(?:all-gather|all-to-all|collective-permute)(?:-start)?")
    summed = results_of(program, "(?:all-reduce|reduce-scatter)(?:-start)?")
    return [shape for shape, _ in gathered] + [x for x, _ in summed if math.prod(x) > 2]


def at_full_size(entry, cards=1, **options):
    """The entry with all its gradients, and its arguments. Each card gets the whole size."""
    sizes = LARGE | entry.large
    own, shared = split(entry, entry.shapes(sizes | {"B": sizes["B"] * cards}))
    function = with_gradients(lambda own, shared: entry.call(own | shared, **options))
    if not own:  # an argument puts the program on the card
        return (lambda x, shared: (entry.call(shared), x + 1)), array(1), shared
    return function, own, shared


@for_entries(has_arrays_of_its_own, xla=None)
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_on_four_cards(compile_for_h100, entry, way, axis_type):
    problem = at_full_size(entry, 4, implementation=way)
    program = compile_for_h100(*problem, cards=4, axis_type=axis_type)
    assert exchanged(program) == []
    assert bool(our_calls(program)) == (way == "native" and "cuda" in entry.platforms)
    assert longest_sorted_row(program) <= SHORT_ROW
    assert temporaries(program) <= entry.megabytes[0] * MB


@for_entries(
    lambda x: not split(x, x.arrays)[0] or (x.takes("implementation") and not x.variant), xla=None
)
def test_plain_jax(compile_for_h100, entry, way):
    program = compile_for_h100(*at_full_size(entry, implementation="xla"))
    assert our_calls(program) == set()
    assert temporaries(program) <= entry.megabytes[-1] * MB


@for_entries(lambda entry: "output_size" in entry.settings and not entry.variant, xla=None)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pooler_copies_nothing_but_to_transpose(compile_for_h100, entry, way, layout):
    arrays = entry.shapes(LARGE | entry.large)
    maps = arrays.pop("features")
    if layout == "NCHW":
        maps = jax.tree.map(lambda x: array(x.shape[0], x.shape[3], *x.shape[1:3]), maps)

    def pool(maps, arrays):
        options = {"layout": layout, "implementation": way}
        return jax.tree.leaves(entry.call(arrays | {"features": maps}, **options))[0]

    pooled = jax.eval_shape(pool, maps, arrays)
    program = compile_for_h100(with_gradient(pool), maps, arrays, pooled)
    argmax = pooled.size * {ops.roi_pool: 2, ops.roi_pool_with_argmax: 4}.get(entry.function, 0)
    room = 17 * MB + argmax  # the rest is for split tiles
    if layout == "NHWC":
        assert largest_copy(program) < min(x.size for x in jax.tree.leaves((pooled, maps)))
        assert temporaries(program) <= room
    else:
        assert largest_copy(program) >= pooled.size  # which shows that a copy would be seen
        assert temporaries(program) <= room + bytes_of((maps, pooled))


def ptx_of(compile_for_h100, folder, *problem):
    compile_for_h100(*problem, xla_dump_to=str(folder), xla_dump_emitter_re="ptx")
    return "".join(path.read_text() for path in folder.glob("*.ptx"))


def overlaps_by_name():
    boxes, rotated, masks = array(9, 4), array(9, 5), array(9, 5, 5, dtype=bool)
    scores = array(9)
    cases = {
        f"{function.__name__}-{kind}": (functools.partial(function, kind=kind), shape, shape)
        for function, shape, kinds in [
            (ops.box_iou, boxes, "iou giou diou ciou ioa ios"),
            (ops.paired_box_iou, boxes, "iou"),
            (ops.paired_rotated_box_iou, rotated, "iou probiou"),
            (ops.mask_iou, masks, "iou ioa ios"),
        ]
        for kind in kinds.split()
    }
    for function, arrays, settings in [
        (ops.rotated_box_iou, (rotated, rotated), {}),
        (ops.match_boxes, (boxes, boxes), {"high": 0.6, "low": 0.4}),
        (ops.soft_nms, (boxes, scores), {"iou_threshold": 0.6, "size": 9}),
        (ops.rotated_nms, (rotated, scores), {"iou_threshold": 0.6}),
        (ops.merge_boxes, (boxes, scores), {"threshold": 0.6}),
    ]:
        plain = functools.partial(function, implementation="xla", **settings)
        cases[function.__name__] = plain, *arrays
    return cases


@pytest.mark.parametrize("name", overlaps_by_name())
def test_no_overlap_has_an_inexact_division(compile_for_h100, tmp_path, name):
    ptx = ptx_of(compile_for_h100, tmp_path, *overlaps_by_name()[name])
    assert ".entry" in ptx
    assert "div.full" not in ptx


def test_that_test_would_see_an_inexact_division(compile_for_h100, tmp_path):
    assert "div.full" in ptx_of(compile_for_h100, tmp_path, jnp.divide, array(9), array(9))


@pytest.mark.rounding  # for the optimiser, which makes the copies
def test_probious_gradient_is_little_code(compile_for_h100, tmp_path):
    """XLA can copy a long formula into each branch of a fusion, and then compiles for a minute."""
    probiou = functools.partial(ops.paired_rotated_box_iou, kind="probiou")
    gradient = jax.value_and_grad(lambda a, b: probiou(a, b).sum(), (0, 1))
    ptx = ptx_of(compile_for_h100, tmp_path, gradient, *[array(16, 512, 5)] * 2)
    assert 0 < ptx.count("\n") < 15_000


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


def test_pasting_into_a_whole_image(compile_for_h100):
    masks, boxes = array(100, 28, 28), array(100, 4)
    paste = functools.partial(ops.paste_masks, image_size=(800, 1344), threshold=0.5)
    assert temporaries(compile_for_h100(paste, masks, boxes)) <= 48 * MB  # the result takes 103
    both, pasted = (
        with_gradient(functools.partial(ops.paste_masks, image_size=(200, 336))),
        array(100, 200, 336),
    )
    assert temporaries(compile_for_h100(both, masks, boxes, pasted)) <= 3 * bytes_of(pasted)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_an_fpn_training_step_on_four_cards(compile_for_h100, axis_type):
    inputs = detectors.fpn_inputs(np.random.default_rng(0), 8, 800, 1344, 256, truths=20)

    def step(inputs, key):
        sizes = {"pre_nms_size": 2000, "proposals": 1000, "samples": 512}
        return detectors.fpn_training_step(*inputs, key, **sizes)

    program = compile_for_h100(step, inputs[:-1], inputs[-1], cards=4, axis_type=axis_type)
    assert exchanged(program) == []
    assert our_calls(program) == {"rank", "suppress", "align_adjoint", "align"}
    assert longest_sorted_row(program) <= SHORT_ROW
    assert largest_copy(program) < inputs[0][1].size / 4
    assert temporaries(program) <= 2.5 * bytes_of(inputs[0]) / 4


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_yolo_heads_post_processing(compile_for_h100, dtype):
    detect = functools.partial(detectors.yolo_detections, size=300)
    program = compile_for_h100(detect, array(16, 8400, 84, dtype=dtype))
    assert our_calls(program) == {"rank", "suppress_classes"}
    assert longest_sorted_row(program) == 0
    # The scores without the boxes, and two rows of indices.
    assert temporaries(program) <= 3.6 * bytes_of(array(16, 8400, 80))


def test_these_tests_would_see_a_long_sort_and_a_gathered_batch(compile_for_h100):
    for images in (1, 16):
        assert (
            longest_sorted_row(compile_for_h100(jnp.argsort, array(images, 8400 * 80))) > SHORT_ROW
        )
    assert exchanged(compile_for_h100(lambda x: jnp.sort(x, 0), array(8, 9), cards=4))


@pytest.mark.parametrize(
    ("kind", "protocol", "shape"),
    [
        ("boxes", "coco", [4]),
        ("boxes", "voc", [4]),
        ("boxes", "lvis", [4]),
        ("masks", "coco", [640, 640]),
    ],
)
def test_the_evaluators_step_on_four_cards(compile_for_h100, kind, protocol, shape):
    dtype, detections = bool if kind == "masks" else "f4", 900 if protocol == "lvis" else 100
    lists = array(8, 20, dtype="i4") if protocol == "lvis" else None
    batch = Batch._make([None] * len(Batch._fields))._replace(
        found=array(8, detections, *shape, dtype=dtype),
        scores=array(8, detections),
        classes=array(8, detections, dtype="i4"),
        truth=array(8, 50, *shape, dtype=dtype),
        truth_classes=array(8, 50, dtype="i4"),
        absent=lists,
        incomplete=lists,
    )
    settings = ops.Evaluator(80, kind=kind, protocol=protocol)._settings
    program = compile_for_h100(lambda batch: judge_batch(batch, settings), batch, cards=4)
    assert exchanged(program) == []
    assert temporaries(program) <= 64 * MB  # a card's masks take 123
