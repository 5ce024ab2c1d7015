"""Calls outside `jit`, on arrays as users have them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool as ops
from support import assert_same_bits
from support.catalogue import for_entries

# No other test has these, so that the first call must compile.
SIZES = {"B": 1, "H": 5, "W": 9, "C": 3, "R": 3, "N": 19, "G": 3, "K": 2}


def with_padding(arrays):
    """The first of all boxes become zeros, and the second inverted."""
    for name in arrays.keys() & {"boxes", "anchors", "truth", "a", "b"}:
        rows = arrays[name].reshape(-1, arrays[name].shape[-1])
        rows[0], rows[1, :4] = 0, rows[1, [2, 3, 0, 1]] * (1 if len(rows[1]) != 5 else -1)
    return arrays


def with_any_byte(rng, array):
    if array.dtype != bool:
        return array
    return (array * rng.integers(1, 256, array.shape)).astype(np.uint8).view(bool)


def in_the_other_byte_order(array):
    return array if array.dtype == jnp.bfloat16 else array.astype(array.dtype.newbyteorder())


@pytest.mark.kernels
@pytest.mark.every_jax
@for_entries()
def test_one_program_serves_any_values_bytes_and_byte_order(entry, way, rng, caplog):
    def call(arrays):
        return entry.call(arrays, implementation=way)

    clean = with_padding(entry.draw(SIZES))
    odd = jax.tree.map(lambda x: with_any_byte(rng, x), clean)
    with jax.log_compiles(), jax.debug_nans():
        expected = call(clean)
        call(entry.draw(SIZES, seed=1))
        jax.tree.map(assert_same_bits, call(jax.tree.map(in_the_other_byte_order, odd)), expected)
    compiled = [text.split()[1] for text in caplog.messages if text.startswith("Compiling")]
    assert len(compiled) <= 1, compiled
    on_device = jax.tree.map(lambda x: jnp.asarray(x) if x.dtype == bool else x, odd)
    jax.tree.map(assert_same_bits, call(on_device), expected)


@pytest.mark.long
@for_entries()
def test_no_step_makes_a_nan_without_jit(entry, way):
    with jax.disable_jit(), jax.debug_nans():
        entry.call(with_padding(entry.draw(SIZES)), implementation=way)


@for_entries(lambda x: x.name in ("match_boxes", "nms, groups", "roi_align, booleans"), xla=())
def test_booleans_of_any_byte_that_xla_folds(entry, way, rng):
    clean = entry.draw(SIZES)
    odd = jax.tree.map(lambda x: with_any_byte(rng, x), clean)
    folded = jax.jit(lambda: entry.call(odd, implementation=way))()
    expected = entry.call(clean, implementation=way)
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, atol=1e-5), folded, expected)


@pytest.mark.kernels
def test_a_mask_from_pillow_is_all_true(implementation):
    mask = np.full((500, 8), 255, np.uint8).view(bool)
    boxes, options = np.arange(500)[:, None] + [0, 0, 1, 1], {"implementation": implementation}
    assert ops.nms(boxes, np.ones(500), 0.5, valid=mask[:, 0], **options).valid.all()
    assert ops.roi_align(mask[..., None], [[0, 0, 4, 4]], 1, **options).item() == 1
    assert ops.paste_masks(mask[None], [[0, 0, 2, 2]], 2).tolist() == [[[1, 1], [1, 1]]]


def test_take_of_big_endian_integers_after_native_ones():
    kept = ops.nms(np.zeros((3, 4)), [3, 2, 1], 0.5)
    for dtype in ("<i4", ">i4"):
        assert kept.take(np.array([1, 2, 3], dtype)).tolist() == [1, 2, 3]
    stored = ops.Selection(np.array([2, 0], ">i4"), np.array([True, True]))
    assert stored.take([5, 6, 7]).tolist() == [7, 5]


@pytest.mark.parametrize("guard", ["disallow", "disallow_explicit"])
@for_entries(lambda entry: any(not x.axes for x in jax.tree.leaves(entry.arrays)), xla=None)
def test_only_the_callers_own_arrays_trip_the_transfer_guard(entry, way, guard):
    given = entry.draw(SIZES)
    arrays = jax.tree.map(lambda x: jax.device_put(x) if x.ndim else x.item(), given)
    with jax.transfer_guard(guard):
        result = entry.call(arrays)
        if hasattr(result, "_fields") and hasattr(result, "take"):
            result.take(next(iter(arrays.values())))
        with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed host-to-device"):
            entry.call(given)
