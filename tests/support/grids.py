"""Which cases of a test's grid of parameters run when.

Most of a case's time is compiling it. So by default a grid runs just enough cases for each value of
each parameter to meet each implementation. The others are marked `exhaustive`, and CI runs them.

The exception is the plain versions in grids of types or layouts. They only cast and transpose for
those, so their other cases would reach nothing new, and are deselected.
"""

import collections

import pytest


def parameters(item):
    return getattr(getattr(item, "callspec", None), "params", {})


def thin_out(config, items):
    grids = collections.defaultdict(list)
    for item in items:
        grids[item.nodeid.partition("[")[0], parameters(item).get("implementation")].append(item)
    needless = []
    for (_, implementation), cases in grids.items():
        for item in _beyond_a_cover(cases):
            if implementation == "xla" and {"dtype", "layout"} & parameters(item).keys():
                needless.append(item)
            else:
                item.add_marker(pytest.mark.exhaustive)
    config.hook.pytest_deselected(items=needless)
    items[:] = [item for item in items if item not in needless]


def _beyond_a_cover(cases):
    """Takes the case with the most values not yet seen, until there are none. Returns the rest."""
    unseen = {item: _values(item) for item in cases}
    while any(unseen.values()):
        seen = unseen.pop(max(unseen, key=lambda item: len(unseen[item])))
        unseen = {item: values - seen for item, values in unseen.items()}
    return list(unseen) if len(cases) > 1 else []


def _values(item):
    """One for each axis of the grid. Parameters that are listed together are one axis."""
    given, axes = parameters(item), []
    for mark in item.iter_markers("parametrize"):
        names = mark.args[0]
        axes.append((names,) if isinstance(names, str) else tuple(names))
    axes += [(name,) for name in given if not any(name in axis for axis in axes)]
    return {(axis, *(id(given[name]) for name in axis)) for axis in axes}
