"""The released custom calls, made as an exported function makes them. These tests never change."""

import jax
import numpy as np
import pytest

from support import needs_cpu_kernels

pytestmark = [needs_cpu_kernels, pytest.mark.kernels]

MAP = np.arange(48, dtype=np.float32).reshape(1, 8, 6, 1)
BOX = np.float32([[0, 0, 8, 8]])
FIRST = np.int32([0])
CELLS = np.int32([14, 16, 26, 28]).reshape(1, 2, 2, 1)
POOLED = CELLS.astype(np.float32)
POOL = {"scale": np.float64(0.5), "inclusive": True, "channels_last": True}


def call(target, results, *operands, **attributes):
    shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    return jax.block_until_ready(jax.ffi.ffi_call(target, shapes)(*operands, **attributes))


def check(target, results, *operands, **attributes):
    for actual, expected in zip(
        call(target, results, *operands, **attributes), results, strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


def test_pool_v1():
    check("jax_roipool_pool_v1", [POOLED], MAP, BOX, FIRST, **POOL)
    check("jax_roipool_pool_v1", [POOLED, CELLS], MAP, BOX, FIRST, **POOL)


def test_gather_v1_and_scatter_v1():
    cells = np.int32([14, -1, 48, 2**31 - 1]).reshape(CELLS.shape)
    check("jax_roipool_gather_v1", [POOLED * (cells == 14)], MAP, cells, channels_last=True)
    check("jax_roipool_scatter_v1", [MAP * (MAP == 14)], POOLED, cells, channels_last=True)


def test_align_v1_and_align_adjoint_v1():
    per_box = np.float32([[2, 2, 6, 6]]), FIRST, np.int32([1])
    attributes = {
        "scales": np.float64([1, 0.5]),
        "sampling_ratio": np.int64(1),
        "aligned": True,
        "channels_last": True,
    }
    cells = np.float32([7, 8, 13, 14]).reshape(POOLED.shape)
    check("jax_roipool_align_v1", [cells], -MAP, MAP, *per_box, **attributes)
    gradients = [0 * MAP, MAP * np.isin(MAP, cells)]
    check("jax_roipool_align_adjoint_v1", gradients, cells, *per_box, **attributes)


def test_score_pool_v1():
    scores = np.float32([[1, 2, 4], [8, 16, 32]])
    check("jax_roipool_score_pool_v1", [np.float32([45, 18])], scores, channels_last=True)


def test_rank_v1_and_suppress_v1():
    scores, takes_part = np.float32([1, 3, 4, 2]), np.array([True, True, False, True])
    check("jax_roipool_rank_v1", [np.int32([1, 3, 0, -1, -1])], scores, takes_part)
    operands = np.tile(BOX, (3, 1)), np.int32([0, 0, 5]), np.int32([7, 1, -1, 0, 2])
    attributes = {"threshold": np.float64(0.5), "inclusive": False}
    check("jax_roipool_suppress_v1", [np.int32([1, 2, -1])], *operands, **attributes)


def test_multi_proposal_v1():
    check(
        "jax_roipool_multi_proposal_v1",
        [np.float32([[1, 2, 18, 19]] * 2), np.float32([0.75] * 2), np.array([True, False])],
        np.float32([[[0.25, 0.75]]]),
        np.float32([[[1, 2, 3, 4]]]),
        np.float32([32, 32, 1]),
        anchors=np.float64([0, 0, 15, 15]),
        stride=np.int64(16),
        pre_nms_size=np.int64(10),
        threshold=np.float64(0.7),
        min_size=np.float64(1),
        corner_deltas=True,
        channels_last=True,
    )


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ((MAP, BOX[:, :3], FIRST), "boxes has the wrong shape"),
        ((MAP, BOX.astype(np.float16), FIRST), "boxes has the wrong type"),
        ((MAP, BOX, FIRST[:0]), "image has the wrong shape"),
        ((MAP[..., :0], BOX, FIRST), "features has the wrong shape"),
        ((MAP[0], BOX, FIRST), "too few axes"),
    ],
)
def test_mismatched_operands_are_an_error(operands, message):
    message = f"INVALID_ARGUMENT.*{message}"
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        call("jax_roipool_pool_v1", [POOLED], *operands, **POOL)


@pytest.mark.parametrize("byte", [2, 128, 255])
def test_a_boolean_is_true_if_its_byte_is_not_zero(byte):
    scores, valid = -np.arange(500, dtype="f4"), np.full(500, byte, np.uint8).view(bool)
    every = np.arange(500, dtype="i4")
    check("jax_roipool_rank_v1", [every], scores, valid)
    boxes = np.float32(every[:, None, None] + [0, 0, 1, 1])
    operands = boxes, scores[:, None], valid[:, None], np.float32(0.5), np.float32(np.nan)
    check("jax_roipool_multiclass_nms_v1", [every], *operands, candidates=np.int64(500))
