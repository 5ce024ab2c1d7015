"""The manual's recipes one step aside from their examples: with nothing, and with too much."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support import ROOT, needs_cpu_kernels, python_in

pytestmark = [needs_cpu_kernels, pytest.mark.extras, pytest.mark.long]

NO_BOXES, NO_MASKS, NO_FLAGS = np.zeros((0, 4), "f4"), np.zeros((0, 5, 6), bool), np.zeros(0, bool)


@pytest.fixture
def recipes(monkeypatch):
    monkeypatch.chdir(ROOT)
    with jax.numpy_dtype_promotion("standard"):
        yield python_in(ROOT / "docs/recipes.md")


def test_padding_drops_no_label(recipes):
    assert recipes["padded"]([], 2)[1].tolist() == [False, False]
    assert recipes["padded"](np.ones((2, 4)), 2)[1].all()
    with pytest.raises(ValueError, match="3 boxes, but size is 2"):
        recipes["padded"](np.ones((3, 4)), 2)
    with pytest.raises(ValueError, match="reshape"):
        recipes["padded"](np.ones((4, 5)))


def test_no_masks_or_boxes(recipes):
    image, no_cubes = jnp.zeros((9, 9, 3)), np.zeros((0, 6), "f4")
    results = [
        recipes["greedy"](np.zeros((0, 0)), 0.5),
        recipes["matrix_nms"](NO_MASKS, np.zeros(0)),
        recipes["boxes_from_masks"](NO_MASKS)[0],
        recipes["flip"](image, NO_BOXES)[1],
        recipes["resize"](image, NO_BOXES, 4, 4)[1],
        recipes["crop"](image, NO_BOXES, NO_FLAGS, 0, 0, 4)[1],
        recipes["to_original"](NO_BOXES, 9, 9),
        recipes["for_run_lengths"](np.zeros((0, 4, 4)), NO_BOXES, 9, 9).T,
        recipes["associate"](NO_BOXES, (np.ones((1, 4)), np.ones(1, bool)))[0],
        recipes["roi_align_max"](image, NO_BOXES, 2),
        recipes["volume_iou"](no_cubes, no_cubes),
        recipes["volume_align"](image[None], no_cubes, 2),
        recipes["lidar_iou"](np.zeros((0, 7), "f4"), np.ones((1, 7), "f4")),
    ]
    assert [len(result) for result in results] == [0] * len(results)


def test_no_truths_and_few_rows(recipes):
    points, box = jnp.array([[5.0, 5], [50, 50]]), jnp.array([[0.0, 0, 10, 10]])
    assert recipes["fcos_targets"](points, NO_BOXES, NO_FLAGS, 0, 64)[0].negative.all()
    assert recipes["associate"](box, (NO_BOXES, NO_FLAGS))[1].tolist() == [-1]
    rows = jnp.full((2, 1), 0.5), box.repeat(2, 0), points, jnp.full(2, 8.0)
    assert recipes["simota"](*rows, NO_BOXES, np.zeros(0, int), NO_FLAGS).negative.all()
    matches = recipes["simota"](*rows, box, np.zeros(1, int), np.ones(1, bool))
    assert matches.indices.tolist() == [0, -1]


def test_tiles_of_an_image_that_is_smaller_than_one(recipes):
    image = np.zeros((40, 300), np.uint8)
    image[10:30, 160:210] = 255  # across the first tile's edge
    found = recipes["detect_in_tiles"](image)
    assert np.array(found.boxes)[found.valid].tolist() == [[161, 11, 209, 29]]
