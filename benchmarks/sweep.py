"""Takes every operator one step aside: `python -m benchmarks.sweep [OPERATORS]`.

It prints each step's time, and then the steps that lose to `"xla"` or grow faster than their work.
The calls are those of the catalogue, at a detector's sizes.
"""

import functools
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.growth import waited
from benchmarks.timing import median_milliseconds
from benchmarks.workloads import place_boxes, turned
from jax_roipool._catalogue.entries import ENTRIES
from jax_roipool._catalogue.entry import Arrays, Entry, Sizes

SIZES = {"B": 2, "H": 50, "W": 76, "C": 64, "R": 256, "N": 4000, "G": 50, "K": 20}
# Below this many milliseconds, a time is mostly the call's overhead.
LEAST_TIME = 0.1


class Step(NamedTuple):
    name: str
    arrays: Arrays
    most: float | None = None  # times the ordinary call
    gradient_in: str | None = None


def drawn(entry: Entry, sizes: Sizes) -> Arrays:
    """A pooler's boxes are scattered, as the catalogue's are mostly one crowd."""
    arrays = entry.draw(sizes)
    if "features" in arrays and "boxes" in arrays:
        rng, shape = np.random.default_rng(0), arrays["boxes"].shape
        boxes = place_boxes(rng, shape[0] * shape[1], (4, 28), np.array([sizes["W"], sizes["H"]]))
        arrays["boxes"] = np.float32(turned(rng, boxes, 180) if shape[-1] == 5 else boxes).reshape(
            shape
        )
    return arrays


def steps_of(entry: Entry) -> Iterator[Step]:
    sizes = {axis: min(length, entry.large.get(axis, length)) for axis, length in SIZES.items()}
    axes = set(re.findall("[A-Z]", " ".join(x.axes for x in jax.tree.leaves(entry.arrays))))
    ordinary = drawn(entry, sizes)
    yield Step("ordinary", ordinary)
    if "C" in axes:
        for channels in (1, 3, 100):
            yield Step(f"C = {channels}", drawn(entry, sizes | {"C": channels}))
    if "features" in ordinary and "boxes" in ordinary:
        boxes, (width, height) = ordinary["boxes"].copy(), (sizes["W"], sizes["H"])
        is_turned = boxes.shape[-1] == 5
        boxes[0, 0] = (
            (width / 2, height / 2, width, height, 0) if is_turned else (0, 0, width, height)
        )
        yield Step("one box covers the map", ordinary | {"boxes": boxes}, most=1.5)
    for mask, rows in (
        ("valid", ("boxes", "points", "costs", "overlaps")),
        ("truth_valid", ("truth",)),
    ):
        if entry.takes(mask) and (name := next((x for x in rows if x in ordinary), None)):
            shape = ordinary[name].shape[:-1]
            is_real = np.broadcast_to(np.arange(shape[-1]) < shape[-1] // 10, shape)
            yield Step(f"nine tenths padding, by {mask}", ordinary | {mask: is_real}, most=1.5)
    if grown := next((axis for axis in "NRHB" if axis in axes), None):
        yield Step(f"ten times {grown}", drawn(entry, sizes | {grown: 10 * sizes[grown]}), most=15)
    results = jax.tree.leaves(jax.eval_shape(entry.call, ordinary))
    if not entry.is_constant and any(x.dtype == np.float32 for x in results):
        for name, value in ordinary.items():
            if all(x.dtype == np.float32 and x.ndim for x in jax.tree.leaves(value)):
                yield Step(f"gradient in {name}", ordinary, most=25, gradient_in=name)


def milliseconds(entry: Entry, step: Step) -> list[float]:
    """With the kernels, and with plain JAX."""
    leaves, tree = jax.tree.flatten(step.arrays)

    def call(implementation: str, *leaves: jax.Array) -> Any:
        arrays = jax.tree.unflatten(tree, leaves)
        if step.gradient_in is None:
            return entry.call(arrays, implementation=implementation)

        def floats(moved: Any) -> list[jax.Array]:
            results = entry.call(arrays | {step.gradient_in: moved}, implementation=implementation)
            return [x for x in jax.tree.leaves(results) if x.dtype == np.float32]

        results, pull_back = jax.vjp(floats, arrays[step.gradient_in])
        return pull_back(results)

    calls = (waited(functools.partial(call, way), leaves) for way in ("native", "xla"))
    return [median_milliseconds(call, budget=0.1)[0] for call in calls]


def main() -> None:
    findings = []
    print("| operator | step | ms | xla, ms |\n| --- | --- | --- | --- |")
    for entry in ENTRIES:
        has_kernel = entry.takes("implementation") and "cpu" in entry.platforms
        is_first_with_kernel = not entry.variant or entry.variant == "threshold"
        if not (
            has_kernel and is_first_with_kernel and re.search(" ".join(sys.argv[1:]), entry.name)
        ):
            continue
        ordinary = None
        for step in steps_of(entry):
            ours, plain = milliseconds(entry, step)
            ordinary = ordinary or max(ours, LEAST_TIME)
            print(f"| {entry.name} | {step.name} | {ours:.3g} | {plain:.3g} |", flush=True)
            if ours > max(1.1 * plain, LEAST_TIME):
                findings.append(f"{entry.name}, {step.name}: {ours / plain:.1f} times xla's time")
            if step.most and ours > step.most * ordinary:
                findings.append(f"{entry.name}, {step.name}: {ours / ordinary:.1f} ordinary calls")
    print("", *findings or ["Nothing loses to xla, or grows faster than its work."], sep="\n")


if __name__ == "__main__":
    main()
