"""Every function, with its gradients, under each of JAX's transformations."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_roipool as ops
from jax_roipool._catalogue.entry import SMALL
from jax_roipool._core import native
from support import (
    ON_HOST,
    assert_only_loop_conditions,
    collectives,
    host_mesh,
    lower_for,
    our_calls,
)
from support.catalogue import for_entries, has_arrays_of_its_own, split, with_gradients


class Problem:
    """An entry's arrays for four images."""

    def __init__(self, entry, way):
        self.entry = entry
        self.own, self.shared = split(entry, entry.draw(SMALL))
        self.call = lambda own, shared: entry.call(own | shared, implementation=way)

    @functools.cached_property
    def _for_one_image(self):
        return jax.jit(with_gradients(self.call))

    def one_by_one(self, own):
        images = [jax.tree.map(lambda x, i=i: x[i : i + 1], own) for i in range(SMALL["B"])]
        with jax.set_mesh(None):
            results = [jax.device_get(self._for_one_image(x, self.shared)) for x in images]
        return jax.tree.map(lambda *rows: np.concatenate(rows), *results)

    def check(self, actual, expected=None):
        expected = expected or self.one_by_one(self.own)
        for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
            ours, theirs = np.float64(ours).reshape(theirs.shape), np.float64(theirs)
            if self.entry.function is ops.sample_boxes:  # whose draw depends on the batch's shape
                ours, theirs = ours >= 0, theirs >= 0
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4)

    def check_sharded(self, function, own):
        sharded = jax.device_put(own, P("data")), self.shared
        lowered = jax.jit(with_gradients(function)).lower(*sharded)
        self.check(lowered.compile()(*sharded))
        has_loops = "stablehlo.while" in lowered.as_text()
        assert_only_loop_conditions(collectives(lowered), "xla" if has_loops else "native")


def one_more_axis(arrays):
    return jax.tree.map(lambda x: x[:, None], arrays)


@pytest.mark.long
@pytest.mark.newest_jax
@for_entries(has_arrays_of_its_own, xla=())
def test_remat_inside_vmap_on_an_explicit_mesh(entry, way):
    """Against one image at a time under `jit`. The plain versions are what a TPU gets."""
    problem = Problem(entry, way)
    with host_mesh(AxisType.Explicit):
        mapped = jax.vmap(jax.checkpoint(problem.call), (0, None))
        problem.check_sharded(mapped, one_more_axis(problem.own))


@pytest.mark.long
@pytest.mark.newest_jax
@for_entries(lambda entry: not has_arrays_of_its_own(entry), xla=())
def test_the_remaining_entries_under_jit(entry, way):
    arrays, function = entry.draw(SMALL), functools.partial(entry.with_adjoints, implementation=way)
    rounding = 2**-7 if entry.variant == "bfloat16" else 1e-5
    for pair in zip(
        *map(jax.tree.leaves, (jax.jit(function)(arrays), function(arrays))), strict=True
    ):
        np.testing.assert_allclose(*map(np.float64, pair), rounding, rounding)


@pytest.mark.long
@for_entries(has_arrays_of_its_own)
def test_the_other_transformations(entry, way, subtests):
    """One test, so that they share the program for one image."""
    problem = Problem(entry, way)
    own, shared = problem.own, problem.shared
    with subtests.test("a sharded batch on an Auto mesh"), host_mesh(AxisType.Auto):
        problem.check_sharded(problem.call, own)

    def scanned(own, shared):
        return jax.lax.map(lambda x: problem.call(x, shared), own)

    with subtests.test("scan inside shard_map"), host_mesh(AxisType.Explicit):
        by_device = jax.shard_map(scanned, in_specs=(P("data"), P()), out_specs=P("data"))
        problem.check_sharded(by_device, one_more_axis(own))

    with subtests.test("a saved export with symbolic sizes"):
        symbols = dict(zip("BRNGHW", jax.export.symbolic_shape("b, r, n, g, h, w"), strict=True))
        export = jax.export.export(
            jax.jit(with_gradients(problem.call)), disabled_checks=ops.export_checks()
        )
        saved = export(*split(entry, entry.shapes(SMALL | symbols))).serialize()
        problem.check(jax.export.deserialize(saved).call(own, shared))

    with subtests.test("vmap over last axes, beside an array that is not mapped"):
        first, *others = own
        fixed = {first: jax.tree.map(lambda x: x[:1], own[first])} if others else {}
        moved = jax.tree.map(
            lambda x: np.moveaxis(x, 0, -1)[None], {k: own[k] for k in own.keys() - fixed}
        )
        results = jax.jit(jax.vmap(lambda x: problem.call(x | fixed, shared), -1))(moved)
        floats, rest, _ = problem.one_by_one(own | jax.tree.map(lambda x: x.repeat(4, 0), fixed))
        problem.check(
            sorted(jax.tree.leaves(results), key=lambda x: x.dtype.kind != "f"), floats + rest
        )


@pytest.mark.long
@for_entries(has_arrays_of_its_own, xla=None)
def test_any_axis_may_be_split_on_an_explicit_mesh(entry, way):
    """Tracing settles the sharding types, and is where JAX would raise. No context is needed."""
    shapes = entry.shapes({**SMALL, "W": 8, "R": 4, "G": 4, "K": 4})
    expected = jax.tree.map(np.shape, jax.eval_shape(entry.call, shapes))
    mesh = jax.make_mesh((2,), ("model",), (AxisType.Explicit,), devices=jax.devices("cpu"))

    leaves, structure = jax.tree.flatten(shapes)
    for index, whole in enumerate(leaves):
        for axis in (i for i, length in enumerate(whole.shape) if length % 2 == 0):
            if whole.dtype == np.uint32:  # JAX refuses to split a random key
                continue
            one = whole.update(sharding=jax.NamedSharding(mesh, P(*[None] * axis, "model")))
            given = structure.unflatten([*leaves[:index], one, *leaves[index + 1 :]])
            assert jax.tree.map(np.shape, jax.eval_shape(entry.call, given)) == expected


@pytest.mark.skipif(bool(ON_HOST), reason="is about each platform's own calls")
@for_entries(lambda entry: entry.takes("implementation"), xla=None)
def test_each_platforms_calls_are_the_same_in_an_export(entry, way):
    shapes = entry.shapes(SMALL)
    for platform, backend in native.backends.items():
        function = jax.jit(functools.partial(entry.with_adjoints, implementation=way))
        calls = our_calls(lower_for(platform, function, shapes))
        assert bool(calls) == (platform in entry.platforms)
        assert set(calls) <= backend.module.living_calls().keys()
        export = jax.export.export(
            function, platforms=[platform], disabled_checks=ops.export_checks()
        )
        assert our_calls(export(shapes).mlir_module()) == calls
    if "cuda" in entry.platforms:
        with pytest.raises(ValueError, match=r"implementation='native'.*CPU and CUDA devices only"):
            lower_for("tpu", function, shapes)


@pytest.mark.long
@for_entries(lambda entry: entry.takes("implementation"), xla=None)
def test_a_tpu_gets_plain_jax(entry, way):
    assert our_calls(lower_for("tpu", entry.with_adjoints, entry.shapes(SMALL))) == []
