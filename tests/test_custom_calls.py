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
    for actual, expected in zip(call(target, results, *operands, **attributes), results, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_pool_v1():
    check("jax_roipool_pool_v1", [POOLED], MAP, BOX, FIRST, **POOL)
    check("jax_roipool_pool_v1", [POOLED, CELLS], MAP, BOX, FIRST, **POOL)


def test_gather_v1_and_scatter_v1():
    cells = np.int32([14, -1, 48, 2**31 - 1]).reshape(CELLS.shape)
    check("jax_roipool_gather_v1", [POOLED * (cells == 14)], MAP, cells, channels_last=True)
    check("jax_roipool_scatter_v1", [MAP * (MAP == 14)], POOLED, cells, channels_last=True)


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
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        call("jax_roipool_pool_v1", [POOLED], *operands, **POOL)
