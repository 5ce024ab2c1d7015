"""`mask_iou`."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import box_iou, mask_iou
from support import on_every_path
from support.oracles import evaluation as oracle

pytestmark = pytest.mark.kernels


def bands(rng, *shape):
    """Bytes of any value in a band of rows, which may be empty."""
    top, bottom = rng.integers(shape[-2] + 1, size=(2, *shape[:-2], 1, 1))
    rows = np.arange(shape[-2])[:, None]
    is_set = (rows >= top) & (rows < bottom + 1) & (rng.random(shape) < 0.6)
    return (is_set * rng.integers(1, 256, shape)).astype(np.uint8)


@pytest.mark.parametrize(
    ("kind", "size"), [("iou", (37, 61)), ("ioa", (32, 16)), ("ios", (3, 5)), ("iou", (190, 181))]
)
@pytest.mark.rounding
def test_against_numpy(rng, implementation, kind, size):
    a, b = bands(rng, 2, 1, 6, *size), bands(rng, 3, 5, *size)
    expected = oracle.mask_iou(a, b, kind)
    assert 0.1 < (expected > 0).mean() < 0.9
    function = functools.partial(mask_iou, kind=kind, implementation=implementation)
    for result in on_every_path(implementation, function, a, b.view(bool)):
        np.testing.assert_allclose(result, expected, 3e-7)


@pytest.mark.parametrize("kind", ["iou", "ioa", "ios"])
def test_filled_boxes_overlap_as_boxes_do(kind):
    boxes = np.array([[0, 0, 4, 4], [1, 1, 3, 6], [2, 2, 2, 2], [5, 0, 7, 7]])
    x1, y1, x2, y2 = boxes.T[..., None, None]
    y, x = np.mgrid[:7, :7]
    masks = 7 * ((x >= x1) & (x < x2) & (y >= y1) & (y < y2))
    actual = mask_iou(masks.tolist(), masks[:3], kind=kind)
    np.testing.assert_allclose(actual, box_iou(boxes, boxes[:3], kind=kind), 3e-7)


def test_counts_are_exact_past_what_float32_can_count(implementation):
    full = np.ones((1, 4097, 4200), bool)
    nearly = full.copy()
    nearly.flat[-64:] = False
    iou = mask_iou(full, nearly, implementation=implementation).item()
    assert iou == pytest.approx(1 - 64 / full.size, abs=1.2e-7)


def test_plain_jax_holds_no_float_copy():
    masks = jax.ShapeDtypeStruct((100, 800, 1344), bool)
    program = jax.jit(functools.partial(mask_iou, implementation="xla")).lower(masks, masks)
    assert program.compile().memory_analysis().temp_size_in_bytes < masks.size


@pytest.mark.parametrize(
    "shapes", [[(0, 3, 3), (2, 3, 3)], [(2, 0, 3), (1, 0, 3)], [(0, 1, 2, 2)] * 2]
)
def test_empty_axes(implementation, shapes):
    a, b = (np.ones(shape, bool) for shape in shapes)
    result = mask_iou(a, b, implementation=implementation)
    np.testing.assert_array_equal(result, np.zeros((*a.shape[:-2], b.shape[-3]), "f4"), strict=True)


@pytest.mark.parametrize(
    ("a", "error", "message"),
    [
        (((1, 4, 5), "f4"), TypeError, r"a > 0\.5"),
        (((4, 5), bool), ValueError, r"a\[None\]"),
        (((1, 5, 4), bool), ValueError, "same height and width"),
        (((3, 1, 4, 5), bool), ValueError, "must broadcast"),
    ],
)
def test_refusals(a, error, message):
    with pytest.raises(error, match=message):
        mask_iou(np.ones(*a), np.ones((2, 1, 4, 5), bool))


@pytest.mark.lowering
@pytest.mark.parametrize("style", ["leading axes", "vmap"])
def test_masks_that_a_batch_shares_are_not_copied(implementation, style):
    own, shared = (jax.ShapeDtypeStruct(x, bool) for x in [(16, 2, 800, 1344), (50, 800, 1344)])
    iou = functools.partial(mask_iou, implementation=implementation)
    program = jax.jit(jax.vmap(iou, (0, None)) if style == "vmap" else iou).lower(own, shared)
    assert program.compile().memory_analysis().temp_size_in_bytes < shared.size


def test_vmap_shares_either_operand(rng, implementation):
    a, b = bands(rng, 2, 4, 9, 9), bands(rng, 3, 5, 9, 9)
    iou = functools.partial(mask_iou, implementation=implementation)
    every_pair = jax.jit(jax.vmap(jax.vmap(iou, (None, 0)), (0, None)))
    np.testing.assert_allclose(every_pair(a, b), oracle.mask_iou(a[:, None], b, "iou"), 3e-7)
