"""Overlaps, formats, matching, sampling, and taking rows."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool as ops
from support import crowd, golden, on_every_path

OVERLAPS, MATCHES = (golden("targets_torchvision")[name] for name in ("overlaps", "matches"))
A, B = OVERLAPS["a"], OVERLAPS["b"]


@pytest.mark.parametrize("kind", ["giou", "diou", "ciou"])
@pytest.mark.rounding
def test_overlaps_and_their_losses_equal_torchvisions(kind):
    np.testing.assert_allclose(ops.box_iou(A, B, kind=kind), OVERLAPS[kind], atol=1e-6)
    loss, pull_back = jax.vjp(lambda a: 1 - ops.paired_box_iou(a, B, kind=kind), A)
    np.testing.assert_allclose(loss, OVERLAPS[f"{kind}_loss"], atol=1e-6)
    np.testing.assert_allclose(pull_back(loss**0)[0], OVERLAPS[f"{kind}_gradient"], atol=1e-6)


def test_ioa_is_over_the_second_area():
    assert ops.box_iou([[0, 0, 4, 4]], [[3, 0, 5, 1]], kind="ioa").item() == 0.5


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "ciou", "ioa"])
def test_overlaps_of_degenerate_boxes_are_finite(kind):
    boxes = np.float32(
        [[0, 0, 0, 0], [1, 2, 3, 4], [1, 2, 1, 4], [1, 2, 3, 2], [0, 0, 1e-15, 1e-15]]
    )
    results = jax.value_and_grad(lambda x: ops.box_iou(x, x, kind=kind).sum())(boxes)
    assert all(np.isfinite(result).all() for result in results)


def test_formats_and_area():
    forms = {"xyxy": B, "yxyx": B[:, [1, 0, 3, 2]]} | {x: OVERLAPS[x] for x in ("xywh", "cxcywh")}
    for source, target in itertools.product(forms, repeat=2):
        converted = ops.convert_boxes(forms[source], source, target)
        np.testing.assert_allclose(converted, forms[target], atol=1e-5 * (source != target))
    np.testing.assert_array_equal(ops.box_area(B), OVERLAPS["area"])


@pytest.mark.kernels
@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.default_cases("native-*", "xla-False")
@pytest.mark.rounding
def test_matches_equal_torchvisions(allowed, implementation):
    anchors, truth, expected = (MATCHES[x] for x in ("anchors", "truth", f"low_quality_{allowed}"))
    # The padding would be the best match of some anchors. The second image has no truth at all.
    padded = np.stack([np.concatenate([truth, anchors[500:503]])] * 2)
    options = {"allow_low_quality": allowed, "truth_valid": np.arange(14) < [[11], [0]]}
    matches = ops.match_boxes(anchors, padded, 0.6, 0.3, implementation=implementation, **options)
    np.testing.assert_array_equal(matches.indices, [np.maximum(expected, -1), 0 * expected - 1])
    np.testing.assert_array_equal(matches.positive, np.asarray(matches.indices) >= 0)
    np.testing.assert_array_equal(matches.negative, [expected == -1, np.ones_like(expected, bool)])
    np.testing.assert_array_equal(
        matches.take(padded)[0], truth[expected] * (expected >= 0)[:, None]
    )


def test_matching_at_its_edges():
    boxes = [[0, 0, 4, 4], [0, 0, 4, 2], [0, 0, 4, 1], [0, 0, np.nan, 4], [9, 9, 11, 11]]
    truth = [[np.nan] * 4, [0, 0, 4, 4], [0, 0, 4, 4], [50, 50, 60, 60]]
    matches = ops.match_boxes(boxes, truth, 0.5, 0.25, allow_low_quality=True)
    assert matches.indices.tolist() == [1, 1, -1, -1, -1]
    assert matches.negative.tolist() == [False, False, False, False, True]
    # Padding is nobody's best box.
    matches = ops.match_boxes(boxes, truth, 0.9, 0.9, allow_low_quality=True, valid=[0, 1, 1, 0, 0])
    assert (matches.indices.tolist(), matches.negative.sum()) == ([-1, 1, -1, -1, -1], 1)
    assert ops.match_boxes(boxes[:1], [], 0, 0).negative.tolist() == [True]
    assert ops.match_boxes([], truth, 0, 0).negative.tolist() == []


@pytest.mark.kernels
@pytest.mark.threads
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.rounding
def test_the_kernel_equals_plain_jax_on_ties_and_odd_boxes(rng, dtype):
    boxes, truth, valid = crowd(rng, (2, 3001), dtype), crowd(rng, (2, 21), dtype), [1, 1, 0] * 7
    boxes[0, :2], truth[0, :2] = (
        [[0, 0, 1e30, 1e30], [0, 0, 0, 0]],
        [[0, 0, 0, 0], [0, 0, 1e30, 1e30]],
    )
    options = {"allow_low_quality": True, "truth_valid": [valid] * 2}
    match = functools.partial(ops.match_boxes, high=0.9, low=0.2, **options)
    expected = match(boxes, truth, implementation="xla")
    for matches in on_every_path("native", match, boxes, truth):
        jax.tree.map(np.testing.assert_array_equal, matches, expected)


def test_truths_may_lie_anywhere_among_their_padding(rng, implementation):
    anchors, truth, expected = (MATCHES[x] for x in ("anchors", "truth", "low_quality_True"))
    places = np.sort(rng.permutation(100)[:11])
    padded, valid = anchors[:100].copy(), np.isin(np.arange(100), places)
    padded[places] = truth
    options = {"allow_low_quality": True, "truth_valid": valid, "implementation": implementation}
    matches = ops.match_boxes(anchors, padded, 0.6, 0.3, **options)
    np.testing.assert_array_equal(matches.indices, np.where(expected < 0, -1, places[expected]))


@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.default_cases("native-*", "xla-False")
def test_rotated_matches_equal_torchvisions(allowed, implementation):
    case = golden("rotated_targets_torchvision")["matches"]
    expected = case[f"low_quality_{allowed}"]
    # Every other truth is padding, which would be the best match of an anchor.
    truth = np.stack([case["truth"], case["anchors"][:20]], 1).reshape(40, 5)
    options = {"allow_low_quality": allowed, "rotated": True, "implementation": implementation}
    matches = ops.match_boxes(case["anchors"], truth, 0.6, 0.3, truth_valid=[1, 0] * 20, **options)
    np.testing.assert_array_equal(matches.indices, np.maximum(2 * expected, -1))
    np.testing.assert_array_equal(matches.negative, expected == -1)


def test_rotated_matching_needs_little_memory(implementation):
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(20_000, 5), (100, 5)]]
    options = {"allow_low_quality": True, "rotated": True, "implementation": implementation}
    match = jax.jit(lambda *x: ops.match_boxes(*x, 0.7, 0.3, **options))
    assert match.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 64e6


def test_matching_an_fpns_anchors_needs_little_memory(implementation):
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(268_569, 4), (100, 4)]]
    options = {"allow_low_quality": True, "implementation": implementation}
    match = jax.jit(lambda *x: ops.match_boxes(*x, 0.7, 0.3, **options))
    assert match.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 64e6


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"),
    [(20, 20, (2, 7)), (1, 20, (1, 8)), (20, 3, (2, 3)), (0, 0, (0, 0))],
)
def test_samples_are_balanced_distinct_and_uniform(positives, negatives, expected):
    draws, places = 4000, np.arange(50)
    positive, negative = places < positives, places >= 50 - negatives
    masks = (np.broadcast_to(mask, (draws, 50)) for mask in (positive, negative | positive))
    drawn = ops.sample_boxes(jax.random.key(0), *masks, size=9, positive_fraction=0.25)
    indices, (first, second) = np.asarray(drawn.indices), expected
    assert positive[indices[:, :first]].all()
    assert negative[indices[:, first : first + second]].all()
    assert (np.asarray(drawn.valid) == (np.arange(9) < first + second)).all()
    assert (np.diff(np.sort(indices[:, : first + second])) > 0).all()
    chances = positive * first / max(positives, 1) + negative * second / max(negatives, 1)
    np.testing.assert_allclose(
        np.bincount(indices[indices >= 0], minlength=50) / draws, chances, atol=0.03
    )


def test_every_pair_of_boxes_is_drawn_equally_often():
    everything = np.ones((20_000, 32), bool)
    drawn = ops.sample_boxes(jax.random.key(1), everything, everything, size=2, positive_fraction=1)
    counts = np.bincount(np.array(drawn.indices) @ [32, 1], minlength=1024).reshape(32, 32)
    counts = counts[~np.eye(32, dtype=bool)]
    assert 0.85 < counts.var() / counts.mean() < 1.15  # as for independent draws


def test_a_sample_larger_than_the_boxes():
    drawn = ops.sample_boxes(jax.random.PRNGKey(0), [0, 1], [1, 0], size=4, positive_fraction=1)
    assert drawn.indices.tolist() == [1, 0, -1, -1]


def test_take_fills_keeps_types_and_is_differentiable():
    kept = ops.Selection(
        jnp.array([[2, 2, -1], [0, 1, 1]]), jnp.array([[1, 1, 0], [1, 1, 0]], bool)
    )
    rows = np.arange(6).reshape(2, 3)
    assert kept.take(rows, fill=-1).tolist() == [[2, 2, -1], [3, 4, -1]]
    assert kept.take(rows > 2).dtype == bool
    assert kept.take(np.ones((2, 3, 5, 6), jnp.bfloat16), -np.inf).shape == (2, 3, 5, 6)

    def loss(x):
        return (kept.take(x, fill=7) ** 2).sum() / 2

    assert jax.grad(loss)(np.float32(rows)).tolist() == [[0, 0, 4], [3, 4, 0]]
    assert np.diag(jax.hessian(loss)(np.float32(rows)).reshape(6, 6)).tolist() == [0, 0, 2, 1, 1, 0]
    with pytest.raises(ValueError, match=r"array must have shape \[2, R, ...\].*broadcast_to"):
        kept.take(np.ones((3, 4)))
    with pytest.raises(ValueError, match="fill must be a value of array's type int32"):
        kept.take(rows, -np.inf)
