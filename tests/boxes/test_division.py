"""An overlap is the correctly rounded quotient, so one that lies on a threshold reaches it."""

import jax
import numpy as np
import pytest

import jax_roipool as ops
from jax_roipool._core import division

pytestmark = pytest.mark.rounding


def test_both_forms_equal_ieee_division(rng):
    whole = rng.integers(1, 2000, (2, 200_000))
    any_size = np.ldexp(rng.uniform(-1, 1, (2, 200_000)), rng.integers(-30, 30, (2, 200_000)))
    top, bottom = np.concatenate([whole, any_size], 1).astype("f4")
    np.testing.assert_array_equal(jax.jit(division.ratio)(top, bottom), top / bottom)
    with jax.enable_x64():
        np.testing.assert_array_equal(jax.jit(division._through_float64)(top, bottom), top / bottom)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["iou", "ioa"])
def test_boxes_that_are_constants_or_shared_by_a_row(dtype, kind):
    widths = np.arange(1, 120, dtype=dtype)
    boxes = np.stack([0 * widths, 0 * widths, widths, 1 + 0 * widths], -1)
    shared = np.minimum.outer(widths, widths)
    expected = shared / (np.maximum.outer(widths, widths) if kind == "iou" else widths)
    np.testing.assert_array_equal(ops.box_iou(boxes, boxes, kind=kind), expected)
    with_constants = jax.jit(lambda a: ops.box_iou(a, boxes, kind=kind))
    np.testing.assert_array_equal(with_constants(boxes), expected)


def test_masks_that_are_shared_by_a_row():
    masks, areas = np.tri(119, dtype=bool)[:, None], np.arange(1, 120, dtype="f4")
    expected = np.minimum.outer(areas, areas) / areas
    np.testing.assert_array_equal(ops.mask_iou(masks, masks, kind="ioa"), expected)
