"""From jax 0.12 on, an operand or a result may be a slice that is aligned for just one element."""

import functools

import jax
import pytest

from jax_roipool._catalogue.entry import SMALL
from support import ON_HOST, assert_rounded
from support.catalogue import for_entries

MOST_BUFFERS = 9  # of any one CUDA call


@pytest.mark.kernels
@pytest.mark.skipif(
    not hasattr(ON_HOST, "shift_buffer"), reason="only the host check can move a buffer"
)
@for_entries(lambda entry: entry.takes("implementation") and "cuda" in entry.platforms, xla=None)
def test_any_one_buffer_may_be_unaligned(entry, way):
    """The channels fill the widest packets. UBSan stops at a load that is not aligned."""
    arrays = entry.draw({**SMALL, "B": 1, "C": 8})
    function = jax.jit(functools.partial(entry.with_adjoints, implementation=way))
    expected = jax.device_get(jax.tree.leaves(function(arrays)))
    try:
        for buffer in range(MOST_BUFFERS):
            ON_HOST.shift_buffer(buffer)
            for actual, aligned in zip(jax.tree.leaves(function(arrays)), expected, strict=True):
                if aligned.dtype.kind in "biu":
                    assert (actual == aligned).all()
                else:
                    assert_rounded(actual, aligned)
    finally:
        ON_HOST.shift_buffer(-1)
