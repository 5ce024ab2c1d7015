"""Running a test on the entries of the catalogue."""

import jax
import jax.numpy as jnp
import pytest

from jax_roipool._catalogue.entries import ENTRIES


def for_entries(condition=lambda _: True, xla=pytest.mark.exhaustive):
    """Gives a test `entry` and `way`, its implementation. `xla` is the marks of those cases."""
    cases = []
    for entry in filter(condition, ENTRIES):
        if not entry.takes("implementation"):
            cases.append(pytest.param(entry, None, id=entry.name))
            continue
        cases.append(pytest.param(entry, "native", id=f"{entry.name}-native"))
        if xla is not None:
            cases.append(pytest.param(entry, "xla", id=f"{entry.name}-xla", marks=xla))
    return pytest.mark.parametrize(("entry", "way"), cases)


def is_float(array):
    return jnp.issubdtype(array.dtype, jnp.floating)


def floats_in(arrays):
    return {name: x for name, x in arrays.items() if all(map(is_float, jax.tree.leaves(x)))}
