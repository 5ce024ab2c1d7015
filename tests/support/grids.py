"""Which cases of a test's grid of parameters run when.

Most of a case's time is compiling it, above all for the plain versions. So by default a grid runs
just enough cases to have each value of each parameter, and with "xla" only the first of those. The
others are marked `exhaustive`.

The plain versions only cast and transpose for other types and layouts. So in such grids, their
cases beyond that cover would reach nothing new, and are deselected.
"""

import collections

import pytest


def parameters(item):
    return getattr(getattr(item, "callspec", None), "params", {})


def thin_out(config, items):
    grids = collections.defaultdict(list)
    for item in items:
        if config.getoption("--cuda-on-host") and item.get_closest_marker("cuda_grid"):
            continue
        grids[item.nodeid.partition("[")[0], parameters(item).get("implementation")].append(item)
    needless = []
    for (_, implementation), cases in grids.items():
        cover, rest = _split_off_a_cover(cases)
        if implementation == "xla" and {"dtype", "layout"} & parameters(cases[0]).keys():
            needless, rest = needless + rest, []
        for item in rest + (cover[1:] if implementation == "xla" else []):
            item.add_marker(pytest.mark.exhaustive)
    config.hook.pytest_deselected(items=needless)
    items[:] = [item for item in items if item not in needless]


def _split_off_a_cover(cases):
    """Takes the case with the most values not yet seen, until there are none."""
    cover, unseen = [], {item: _values(item) for item in cases}
    while not cover or any(unseen.values()):
        cover.append(max(unseen, key=lambda item: len(unseen[item])))
        seen = unseen.pop(cover[-1])
        unseen = {item: values - seen for item, values in unseen.items()}
    return cover, list(unseen)


def _values(item):
    """One for each axis of the grid. Parameters that are listed together are one axis."""
    given, axes = parameters(item), []
    for mark in item.iter_markers("parametrize"):
        names = mark.args[0]
        axes.append((names,) if isinstance(names, str) else tuple(names))
    axes += [(name,) for name in given if not any(name in axis for axis in axes)]
    return {(axis, *(id(given[name]) for name in axis)) for axis in axes}
