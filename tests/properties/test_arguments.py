"""What is accepted, and the messages for what is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool
from jax_roipool._core import native
from support import run_python
from support.operators import SIZE, every_kernel

FEATURES = np.arange(2 * 6 * 7 * 3, dtype=np.float32).reshape(2, 6, 7, 3)
BOXES = np.float32([[[0, 1, 4, 5]], [[2, 0, 6, 3]]])


def abstract(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


@every_kernel
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"boxes": BOXES[0]}, ValueError, r"features.* \[H, W, C\].*\(2, 6, 7, 3\).*\[R, 5\]"),
        ({"boxes": BOXES[:1]}, ValueError, r"features.* \[1, H, W, C\].*\(1, 1, 4\)"),
        ({"boxes": np.zeros((2, 1, 5))}, ValueError, r"features.* \[2, N, H, W, C\]"),
        ({"boxes": np.zeros((2, 1, 3))}, ValueError, r"boxes must have shape.*\(2, 1, 3\)"),
        ({"boxes": [0, 0, 1, 1]}, ValueError, r"boxes must have shape \[..., R, 4\]"),
        ({"boxes": [np.zeros((1, 4)), np.zeros((2, 4))]}, ValueError, "boxes.*ragged.*Pad.*valid"),
        ({"boxes": BOXES.astype(np.complex64)}, TypeError, "boxes must hold floats or integers"),
        ({"boxes": None}, TypeError, "boxes must be an array of numbers, but got NoneType"),
        ({"features": FEATURES.astype(np.int16)}, TypeError, "features.*float32.*int16.*astype"),
        ({"valid": [True]}, ValueError, r"valid must have shape \(2, 1\).*\(1,\)"),
        ({"valid": [[0.5], [1]]}, TypeError, "valid must hold booleans, but got float"),
        ({"layout": "CHW"}, ValueError, "layout must be 'NHWC' or 'NCHW', but got 'CHW'"),
        ({"implementation": "cuda"}, ValueError, "implementation must be 'native' or 'xla' or"),
        ({"output_size": 0}, ValueError, "output_size must be between 1 and 4,096, but got 0"),
        ({"output_size": (2, 4097)}, ValueError, "output_size must be between.*4097"),
        ({"output_size": (1, 2, 3)}, ValueError, "output_size must be one value or a .* pair"),
        ({"output_size": 2.0}, TypeError, "output_size must be an int, but got 2.0"),
        ({"output_size": True}, TypeError, "output_size must be an int, but got True"),
        ({"spatial_scale": 0}, ValueError, "spatial_scale must be positive and finite"),
        ({"spatial_scale": np.nan}, ValueError, "spatial_scale must be positive and finite"),
        ({"spatial_scale": 10**400}, ValueError, "spatial_scale must be positive and finite"),
        ({"spatial_scale": np.inf}, ValueError, "spatial_scale must be positive and finite"),
        ({"spatial_scale": "1"}, TypeError, "spatial_scale must be a number"),
    ],
)
def test_mistakes(operator, changes, error, message):
    with pytest.raises(error, match=message):
        operator.call(**{"features": FEATURES, "boxes": BOXES, **changes})


@every_kernel
@pytest.mark.parametrize(
    ("name", "value"), [("output_size", 2), ("output_size", (2, 2)), ("spatial_scale", 0.5)]
)
def test_traced_settings(operator, name, value):
    with pytest.raises(TypeError, match=f"{name} must be static.*static_argnames"):
        jax.jit(lambda x: operator.call(FEATURES, BOXES, **{name: x}))(value)


@every_kernel
def test_a_concrete_array_is_static_under_jit(operator):
    size = jnp.array([4, 5])
    assert jax.jit(lambda f: operator.call(f, BOXES, output_size=size))(FEATURES).shape[2:4] == (
        4,
        5,
    )


@every_kernel
def test_ragged_traced_boxes(operator):
    with pytest.raises(ValueError, match=r"boxes.*ragged.*valid"):
        jax.jit(lambda b: operator.call(FEATURES, [b, jnp.concatenate([b, b])]))(BOXES[0])


@every_kernel
@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 2**24 + 1, 1, 1), "height of features must be at most 16,777,216"),
        ((1, 1, 2**24 + 1, 1), "width of features must be at most 16,777,216"),
        ((2, 2**15, 2**15, 1), r"N\*H\*W of features must be at most 2,147,483,647"),
    ],
)
def test_limits(operator, shape, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(operator.call, abstract(*shape), abstract(1, 5))


@every_kernel
@pytest.mark.parametrize(
    "changes",
    [
        {"features": FEATURES.tolist(), "boxes": BOXES.tolist()},
        {"features": FEATURES.astype(np.float64), "boxes": BOXES.astype(np.float64)},
        {"boxes": BOXES.astype(np.int64)},
        {"boxes": jnp.asarray(BOXES, jnp.uint8)},
        {"boxes": list(jnp.asarray(BOXES, jnp.bfloat16))},
        {"output_size": list(SIZE), "spatial_scale": np.float32(1)},
        {"output_size": np.array(SIZE), "spatial_scale": 1},
        {"output_size": tuple(np.int16(SIZE)), "spatial_scale": jnp.ones(())},
        {"valid": [[1], [1]]},
    ],
)
def test_other_forms_of_the_same_arguments(operator, changes):
    result = operator.call(**{"features": FEATURES, "boxes": BOXES, **changes})
    np.testing.assert_array_equal(result, operator.call(FEATURES, BOXES), strict=True)


@every_kernel
def test_an_empty_list_is_no_boxes(operator):
    assert operator.call(FEATURES[0], []).shape == (0, *SIZE, 3)
    assert operator.call(FEATURES, [], valid=[]).shape == (0, *SIZE, 3)
    assert operator.call(FEATURES, [[], []]).shape == (2, 0, *SIZE, 3)


@every_kernel
def test_a_64_bit_image_index_does_not_wrap_around(operator):
    assert (operator.call(FEATURES, np.int64([[2**32 + 1, 0, 0, 3, 3]])) == 0).all()


def test_newer_headers_than_the_runtime_are_refused():
    native.check_jaxlib(built_with="0.9.2", installed="0.10.0.dev1")
    with pytest.raises(ImportError, match=r"built with jaxlib 0\.11\.2, but 0\.10\.2"):
        native.check_jaxlib(built_with="0.11.2", installed="0.10.2")


@pytest.mark.process
def test_the_import_asks_the_loaded_jaxlib_for_its_version(tmp_path):
    (tmp_path / "jaxlib-0.4.1.dist-info").mkdir()
    (tmp_path / "jaxlib-0.4.1.dist-info/METADATA").write_text("Name: jaxlib\nVersion: 0.4.1\n")
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import jax_roipool; print('ok')"
    assert run_python("-c", script) == "ok\n"


def _zeros(*shapes):
    return [np.zeros(shape, np.float32) for shape in shapes]


HEAD = _zeros((3, 2), (3, 4), (3, 2), (1, 4))
ROTATED = {"rotated": True}
TURNED_ON_TWO = [np.ones((1, 1, 5)), 2, [1, 0.5]]
NMS = [*_zeros((3, 4), (3,)), 0.5]
RPN = _zeros((2, 3, 24), (2, 3, 48), (3,))
LEVEL = _zeros((2, 3, 1), (2, 3, 1, 4), (2, 3, 1, 4), (2,))
FLAT_LEVELS = [
    *(_zeros((2, 3, *rest), (1, 2, *rest)) for rest in [(2,), (8,), (2, 4)]),
    (9, 9),
]
ATTENTION = [np.zeros((6, 2, 3)), [(2, 3)], *_zeros((5, 2, 1, 4, 2), (5, 2, 1, 4))]
CONV = _zeros((5, 6, 4), (5, 6, 18), (3, 3, 4, 8))
PYRAMID = "multilevel_roi_align"
SIZES = {"pre_nms_size": 2, "size": 2}


@pytest.mark.parametrize(
    ("name", "arguments", "options", "error", "message"),
    [
        (
            "roi_pool",
            [FEATURES, BOXES, 2],
            {"inclusive": "no"},
            TypeError,
            "inclusive must be True",
        ),
        ("roi_align", [FEATURES, BOXES, 2], {"sampling_ratio": 1025}, ValueError, "at most 1,024"),
        (PYRAMID, [FEATURES, BOXES, 2, [1]], {}, TypeError, "features must be a list or tuple"),
        (PYRAMID, [[FEATURES], BOXES, 2, [1, 2]], {}, ValueError, "spatial_scales must have one"),
        (PYRAMID, [[FEATURES] * 33, BOXES, 2, [1] * 33], {}, ValueError, "maps.*at most 32"),
        (PYRAMID, [[FEATURES, FEATURES[..., :1]], BOXES, 2, [1, 1]], {}, ValueError, "channels"),
        (PYRAMID, [[FEATURES, np.float16(FEATURES)], BOXES, 2, [1, 1]], {}, TypeError, "same type"),
        (PYRAMID, [[FEATURES], BOXES, 2, [1]], {"levels": [0]}, ValueError, r"levels.*\(2, 1\)"),
        ("nms", [NMS[1], *NMS[1:]], {}, ValueError, r"boxes must have shape \[..., R, 4\]"),
        ("nms", [NMS[0], [1, 2], 0.5], {}, ValueError, r"scores must have shape \(3,\)"),
        ("nms", [*NMS[:2], -0.1], {}, ValueError, "iou_threshold must be at least 0"),
        ("nms", NMS, {"size": 0}, ValueError, "size must be between 1"),
        ("nms", NMS, {"groups": NMS[1]}, TypeError, "groups must hold integers"),
        ("nms", NMS, {"score_threshold": np.nan}, ValueError, "score_threshold must be a number"),
        ("multi_proposal", RPN, {"scales": [8]}, ValueError, r"cls_prob.*\(2, 3, 6\).*3 anchors"),
        ("multi_proposal", [RPN[0], *RPN[::2]], {}, ValueError, r"bbox_pred.*\(2, 3, 48\)"),
        ("multi_proposal", [*RPN[:2], [1, 2]], {}, ValueError, r"im_info must have shape \(3,\)"),
        ("multi_proposal", RPN, {"ratios": []}, ValueError, "ratios must hold at least one"),
        ("generate_proposals", [LEVEL[:1] * 2, *LEVEL[1:]], SIZES, ValueError, "number of levels"),
        ("generate_proposals", [LEVEL[0], RPN[0], *LEVEL[2:]], SIZES, ValueError, "deltas must"),
        ("generate_proposals", [*LEVEL[:3], [1, 2, 3]], SIZES, ValueError, "image_size must"),
        (
            PYRAMID,
            [_zeros((1, 3, 8, 8), (1, 3, 4, 4)), BOXES[:1], 2, [2, 1]],
            {},
            ValueError,
            "layout='NCHW'",
        ),
        ("nms", [NMS[0], NMS[0], 0.5], {}, ValueError, "scores.*multiclass_nms"),
        ("generate_proposals", FLAT_LEVELS, SIZES, ValueError, r"deltas must have shape.*reshape"),
        ("grid_anchors", [2, 1], {"sizes": 8, "order": "x"}, ValueError, "order must be 'ratios'"),
        ("roi_pool", [FEATURES > 0, BOXES, 2], {}, TypeError, "features.*or float16.*bool"),
        ("multiclass_nms", NMS, {"size": 2}, ValueError, r"scores.*\[..., R, K\].*use nms"),
        ("multiclass_nms", [*_zeros((3, 2, 4), (3, 5)), 1], {"size": 2}, ValueError, "boxes must"),
        ("soft_nms", NMS[:2], {"size": 2, "sigma": 0}, ValueError, "sigma must be positive"),
        ("match_boxes", [NMS[0], NMS[0], 0.3, 0.7], {}, ValueError, "low must be at most high"),
        ("paste_masks", [*_zeros((3, 1, 2, 2), (3, 4)), 5], {}, ValueError, r"masks.*\[3, h, w\]"),
        ("convert_boxes", [NMS[0], "xyxy", "ltrb"], {}, ValueError, "target must be 'xyxy'"),
        ("box_iou", NMS[:1] * 2, {"kind": "siou"}, ValueError, "kind must be 'iou'"),
        ("ps_roi_pool", [FEATURES, BOXES, 2], {}, ValueError, "multiple of 4, but got 3"),
        ("rotated_nms", NMS, {}, ValueError, r"boxes must have shape \[..., R, 5\]"),
        ("rotated_roi_align", [FEATURES, np.ones((1, 5)), 2], {}, ValueError, r"\[N, R, 5\]"),
        ("rotated_roi_align", [FEATURES, *TURNED_ON_TWO], {}, ValueError, "spatial_scale must"),
        (
            "rotated_roi_align",
            [_zeros((8, 8, 3), (4, 4, 3)), *TURNED_ON_TWO],
            {},
            ValueError,
            r"features.*\(8, 8, 3\)",
        ),
        ("rotated_nms", [np.ones((2, 5))] * 2 + [0.5], {}, ValueError, r"got \(2, 5\)\.$"),
        ("roi_score_pool", [_zeros((2, 3), (1, 3)), 2], {}, ValueError, "scores.*same first axis"),
        ("roi_score_pool", [[], 2], {}, ValueError, "scores must hold at least one array"),
        ("roi_score_pool", [NMS[0], 0], {}, ValueError, "num_classes must be between 1"),
        ("box_iou", _zeros((2, 1, 4), (3, 1, 4)), {}, ValueError, "a and b must broadcast"),
        ("clip_boxes", _zeros((3, 1, 4), (2, 2)), {}, ValueError, r"image_size.*\(3, 2\)"),
        ("encode_boxes", _zeros((4,), (4,)), {"weights": 1}, ValueError, "weights must be four"),
        ("decode_boxes", _zeros((5,), (4,)), {}, ValueError, "deltas must have shape"),
        ("encode_boxes", _zeros((5,), (5,)), {}, ValueError, "use rotated=True"),
        ("decode_boxes", _zeros((5,), (5,)), ROTATED | {"weights": [2] * 4}, ValueError, "five"),
        ("match_boxes", [NMS[0], NMS[0], 1, 1], ROTATED, ValueError, "use rotated=False"),
        ("multiclass_nms", [*_zeros((3, 5), (3, 2)), 1], {"size": 2}, ValueError, "rotated=True"),
        ("assign_levels", [NMS[0], 1], ROTATED, ValueError, r"boxes must have shape \[..., R, 5"),
        ("convert_boxes", [NMS[0], "xyxyxyxy", "xyxy"], {}, ValueError, r"\[..., 8\]"),
        ("paired_rotated_box_iou", _zeros((5,), (5,)), {"kind": "giou"}, ValueError, "'probiou'"),
        ("encode_distances", _zeros((4,), (4,)), {}, ValueError, r"points.*\[..., 2\]"),
        ("match_one_to_one", [NMS[1]], {}, ValueError, r"costs must have shape \[..., R, G\]"),
        ("match_one_to_one", [NMS[0]], {"truth_valid": [1] * 3}, ValueError, r"valid.*\(4,\)"),
        ("match_task_aligned", [*HEAD, [0.5]], {}, TypeError, "labels must hold integers"),
        ("match_task_aligned", [*HEAD, [0, 1]], {}, ValueError, r"labels.*\(1,\)"),
        ("match_task_aligned", [*HEAD, [0]], {"beta": -1}, ValueError, "beta must be at least 0"),
        ("match_task_aligned", [HEAD[3], *HEAD[1:], [0]], {}, ValueError, r"boxes.*\(1, 4\)"),
        ("sample_points", [FEATURES, HEAD[0]], {}, ValueError, r"features.*\[H, W, C\]"),
        ("sample_points", [FEATURES[0], HEAD[0]], {"padding": "wrap"}, ValueError, "'border'"),
        (
            "deformable_attention",
            [ATTENTION[0], [(2, 2)], *ATTENTION[2:]],
            {},
            ValueError,
            "4 cells",
        ),
        (
            "deformable_attention",
            [ATTENTION[0], (2, 3), *ATTENTION[2:]],
            {},
            ValueError,
            "each level",
        ),
        ("deformable_attention", [*ATTENTION[:2], *HEAD[:2]], {}, ValueError, r"\[Q, 2, 1, P, 2\]"),
        (
            "deformable_attention",
            [*ATTENTION[:3], HEAD[0]],
            {},
            ValueError,
            r"weights.*\(5, 2, 1, 4",
        ),
        ("deformable_conv", CONV, {"strides": 2}, ValueError, r"offsets.*\[3, 3, G \* 18\]"),
        ("deformable_conv", [*CONV[:2], CONV[2].T], {}, ValueError, "kernel must.*transpose"),
        ("deformable_conv", CONV, {"mask": CONV[1]}, ValueError, r"mask.*\(5, 6, 9\)"),
        ("deformable_conv", CONV, {"padding": "CIRCULAR"}, ValueError, "'SAME' or 'VALID'"),
        ("grid_anchors", [2, 0], {"sizes": 8}, ValueError, "stride must be positive"),
    ],
)
def test_mistakes_in_other_functions(name, arguments, options, error, message):
    with pytest.raises(error, match=message):
        getattr(jax_roipool, name)(*arguments, **options)
