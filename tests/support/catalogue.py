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


def has_arrays_of_its_own(entry):
    """The variants that are left out differ from another only in the kernels that they reach."""
    return bool(split(entry, entry.arrays)[0]) and entry.variant not in (
        "bfloat16",
        "many channels",
    )


def split(entry, arrays):
    """Those that have an axis for the images, and those that the images share."""
    shared = {name for name, x in entry.arrays.items() if jax.tree.leaves(x)[0].is_shared}
    return [
        {k: x for k, x in arrays.items() if (k in shared) == wanted} for wanted in (False, True)
    ]


def with_gradients(function):
    """For a function of those two dicts: its results, and the gradients of the first's floats."""

    def everything(own, shared):
        def floats_and_others(floats):
            results = jax.tree.leaves(function(own | floats, shared))
            return [*filter(is_float, results)], [x for x in results if not is_float(x)]

        results, pull_back, others = jax.vjp(floats_and_others, floats_in(own), has_aux=True)
        return results, others, pull_back(results)

    return everything


def is_float(array):
    return jnp.issubdtype(array.dtype, jnp.floating)


def floats_in(arrays):
    return {name: x for name, x in arrays.items() if all(map(is_float, jax.tree.leaves(x)))}
