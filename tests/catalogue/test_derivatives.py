"""No false zeros: each derivative equals finite differences, unless the result is a constant."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool as ops
from jax_roipool._catalogue.entries import ENTRIES
from jax_roipool._catalogue.entry import SMALL
from support.catalogue import floats_in, for_entries, has_arrays_of_its_own, is_float

STEP = 1e-7
# These are booleans, whole numbers, or static.
NOT_FLOATS = {
    "valid",
    "truth_valid",
    "groups",
    "labels",
    "levels",
    "positive",
    "negative",
    "map_sizes",
    "truth_counts",
}


def test_only_proposals_and_the_weights_of_matches_are_constants():
    constants = {entry.function for entry in ENTRIES if entry.is_constant}
    assert constants == {ops.generate_proposals, ops.multi_proposal, ops.match_task_aligned}


def test_the_catalogue_has_every_float_argument():
    for function in {entry.function for entry in ENTRIES}:
        parameters = inspect.signature(function).parameters.values()
        arrays = {x.name for x in parameters if "jax.Array" in str(x.annotation)} - NOT_FLOATS
        given = {name for entry in ENTRIES if entry.function is function for name in entry.arrays}
        assert arrays <= given, function.__name__


# Bytes give float32, which is too coarse.
@for_entries(lambda x: has_arrays_of_its_own(x) and x.variant not in ("booleans", "bytes"))
@pytest.mark.long
@jax.enable_x64()
def test_every_float_argument(rng, entry, way):
    arrays = jax.tree.map(
        lambda x: np.float64(x) if is_float(x) else x, entry.draw({**SMALL, "B": 2})
    )
    floats = floats_in(arrays)

    def total(floats):
        """A weighted sum of the float results, without their padding."""
        results = filter(is_float, jax.tree.leaves(entry.call(arrays | floats, implementation=way)))
        terms = (jnp.where(x > -np.inf, x, 0).ravel() @ np.cos(np.arange(x.size)) for x in results)
        return sum(terms, jnp.zeros(()))

    @jax.jit
    def in_both_modes(floats, direction):
        value, gradient = jax.value_and_grad(total)(floats)
        pulled = sum(map(jnp.vdot, jax.tree.leaves(gradient), jax.tree.leaves(direction)), 0.0)
        if not entry.has_forward_mode:
            return value, [pulled]
        return value, [pulled, jax.jvp(total, [floats], [direction])[1]]

    still = jax.tree.map(np.zeros_like, floats)
    for name, array in floats.items():
        direction = still | {name: jax.tree.map(lambda x: rng.normal(size=x.shape), array)}
        ahead, behind = (
            in_both_modes(jax.tree.map(lambda x, d, h=h: x + h * d, floats, direction), still)[0]
            for h in (STEP, -STEP)
        )
        expected = 0 if entry.is_constant else (ahead - behind) / (2 * STEP)
        _, slopes = in_both_modes(floats, direction)
        np.testing.assert_allclose(slopes, expected, 1e-5, 1e-5, err_msg=name)
