"""`grid_tiles` and `merge_tiles`."""

import functools

import jax
import numpy as np
import pytest

from jax_roipool import grid_tiles, merge_tiles, nms
from support import crowd, on_every_path, with_odd_values
from support.oracles import nms as oracle

pytestmark = pytest.mark.kernels

TWO_TILES = [[0, 0, 100, 100], [80, 0, 180, 100]]


def test_tiles_cover_the_image_row_by_row(rng):
    for _ in range(200):
        image, size = rng.integers(1, 40, 2), rng.integers(1, 20, 2)
        overlap = rng.integers(size)
        tiles = grid_tiles(image, size, overlap)
        assert tiles.dtype == np.int32
        assert (tiles[:, 2:] - tiles[:, :2] == np.minimum(size, image)[::-1]).all()
        assert tiles[:, 1::-1].tolist() == np.unique(tiles[:, 1::-1], axis=0).tolist()
        assert (tiles[0, :2].tolist(), tiles[-1, :1:-1].tolist()) == ([0, 0], image.tolist())
        for starts, step in zip(tiles.T[1::-1], size - overlap, strict=True):
            steps = np.diff(np.unique(starts))
            assert (steps[:-1] == step).all()
            assert (steps <= step).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((100, 20, 20), ValueError, "overlap must be less than size"),
        ((100, (30, 20), (25, 25)), ValueError, "overlap must be less than size"),
        ((100, 0, 0), ValueError, "^size must be between 1"),
        (((0, 5), 9, 0), ValueError, "image_size must be between 1"),
        ((100, 20, -1), ValueError, "overlap must be between 0"),
        ((100, 20, 0.2), TypeError, "overlap must be an int"),
        (
            ((100, 100, 3), 20, 2),
            ValueError,
            r"image_size must be one value or a \(height, width\)",
        ),
        ((2**31 - 1, 2, 1), ValueError, "number of tiles"),
    ],
)
def test_wrong_grids(arguments, error, message):
    with pytest.raises(error, match=message):
        grid_tiles(*arguments)


def tiled_scene(rng, side, objects, dtype):
    """Each tile sees its objects a little wrongly. The last tile is the whole image."""
    tiles = np.concatenate([grid_tiles(side, side // 3, side // 10), [[0, 0, side, side]]])
    low = rng.integers(0, side, (objects, 2))
    sides = rng.integers(3, 12, low.shape) * np.where(rng.random((objects, 1)) < 0.15, 12, 1)
    truth = np.concatenate([low, low + sides], -1)
    # The objects nearest to each tile's centre, so that some lie outside it.
    distances = abs((tiles[:, None, :2] + tiles[:, None, 2:]) / 2 - low).max(-1)
    seen = distances.argsort(1)[:, : objects // 6]
    seen[-1] = np.argsort(-sides.prod(1))[: seen.shape[1]]
    boxes = truth[seen] - np.tile(tiles[:, None, :2], 2) + rng.integers(-1, 2, (*seen.shape, 4))
    scores = dtype(rng.integers(50, size=seen.shape))
    classes = np.where(rng.random(seen.shape) < 0.02, -1, seen % 9 // 8)
    return with_odd_values(rng, dtype(boxes)), with_odd_values(rng, scores), classes, tiles


@pytest.mark.default_cases(
    "native-0.5-float32-3000", "native-0-float64-150", "xla-0.5-float32-150", "xla-0-float64-150"
)
@pytest.mark.parametrize("objects", [150, 3000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0, 0.5, 0.75])
@pytest.mark.rounding
def test_against_numpy(rng, implementation, threshold, dtype, objects):
    """With 3,000 objects, the kernel lays out a grid."""
    boxes, scores, classes, tiles = tiled_scene(rng, int(50 * objects**0.5), objects, dtype)
    kept, expected = oracle.merge_tiles(boxes, scores, classes, tiles, threshold)
    own_tiles = tiles[kept // scores.shape[1]]
    assert (expected[:, 2:] > own_tiles[:, 2:]).any()
    assert len(kept) < 0.7 * scores.size

    function = functools.partial(merge_tiles, implementation=implementation)
    for found in on_every_path(implementation, function, boxes, scores, classes, tiles, threshold):
        padding = 0, scores.size - len(kept)
        np.testing.assert_array_equal(found.indices, np.pad(kept, padding, constant_values=-1))
        np.testing.assert_array_equal(found.boxes, np.pad(expected, (padding, (0, 0))))
        for actual, given, fill in [(found.scores, scores, -np.inf), (found.classes, classes, -1)]:
            np.testing.assert_array_equal(
                actual, np.where(found.valid, given.flat[found.indices], fill)
            )


@pytest.mark.parametrize(
    ("first", "second", "threshold", "expected"),
    [
        ([60, 10, 100, 30], [0, 12, 50, 30], 0.89, [[60, 10, 130, 30]]),
        ([60, 10, 100, 30], [0, 12, 50, 30], 0.9, [[60, 10, 100, 30], [80, 12, 130, 30]]),
        ([60, 10, 97, 30], [0, 5, 50, 30], 0.5, [[60, 10, 130, 30]]),  # it need not touch the edge
        ([82, 10, 95, 30], [0, 8, 20, 30], 0.5, [[82, 10, 95, 30]]),  # its tile saw all of it
        ([0, 0, 100, 100], [5, 5, 9, 9], 0.5, [[0, 0, 100, 100], [85, 5, 89, 9]]),
    ],
)
def test_a_box_grows_only_beyond_its_tile(implementation, first, second, threshold, expected):
    arrays = [[first], [second]], [[0.9], [0.8]], [[0], [0]], TWO_TILES
    found = merge_tiles(*arrays, threshold, implementation=implementation)
    assert np.array(found.boxes)[found.valid].tolist() == expected


def test_within_one_tile_it_is_nms(rng):
    boxes, scores = np.nan_to_num(crowd(rng, (300,))).clip(-20, 20) + 20, rng.random(300)
    classes, has_area = rng.integers(3, size=300), (boxes[:, 2:] > boxes[:, :2]).all(1)
    found = merge_tiles(boxes[None], scores[None], classes[None], [[0, 0, 40, 40]], 0.3)
    kept = nms(boxes, scores, 0.3, groups=classes, valid=has_area)
    np.testing.assert_array_equal(found.indices, kept.indices)
    np.testing.assert_array_equal(found.boxes, kept.take(boxes))


@pytest.mark.parametrize("tile", [[0, 0, 0, 0], [50, 50, 10, 10], [0, 0, np.nan, 90]])
def test_a_tile_of_no_area_changes_nothing_and_passes_no_gradient(implementation, tile):
    boxes = np.float32([[[60, 10, 100, 30]], [[0, 12, 50, 30]], [[0, 0, 90, 90]]])

    def merged(boxes):
        arrays = [[0.9], [0.8], [1]], [[0]] * 3, [*TWO_TILES, tile]
        return merge_tiles(boxes, *arrays, 0.5, size=2, implementation=implementation).boxes

    result, pull_back = jax.vjp(merged, boxes)
    assert result.tolist() == [[60, 10, 130, 30], [0, 0, 0, 0]]
    assert pull_back(np.ones((2, 4), "f4"))[0].ravel().tolist() == [
        1,
        1,
        0,
        1,
        0,
        0,
        1,
        0,
        0,
        0,
        0,
        0,
    ]


@pytest.mark.parametrize("shape", [(2, 0), (0, 3), (0, 2, 3)])
def test_nothing_to_merge(implementation, shape):
    arrays = np.ones((*shape, 4)), np.ones(shape), np.ones(shape, int), np.ones((shape[-2], 4))
    assert not merge_tiles(*arrays, 0.5, size=2, implementation=implementation).valid.any()
    assert merge_tiles(*arrays, 0.5, implementation=implementation).valid.size == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tiles": TWO_TILES * 2}, r"tiles must have shape \(2, 4\)"),
        ({"tiles": [TWO_TILES]}, r"tiles must have shape \(2, 4\)"),
        ({"boxes": np.ones((6, 4))}, r"boxes must have shape \[..., T, R, 4\]"),
        ({"classes": [0] * 6}, "classes must have shape"),
        ({"size": 0}, "size must be between 1"),
    ],
)
def test_wrong_shapes(changes, message):
    arrays = {
        "boxes": np.ones((2, 3, 4)),
        "scores": np.ones((2, 3)),
        "classes": np.ones((2, 3), int),
    }
    with pytest.raises(ValueError, match=message):
        merge_tiles(**arrays | {"tiles": TWO_TILES} | changes, iou_threshold=0.5)
