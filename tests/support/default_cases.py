"""`@pytest.mark.default_cases(...)` names the cases of a test that run by default.

Most of a case's time is compiling it, so a large grid runs just enough cases to have each value of
each parameter. Its others are marked `exhaustive`. A name is a case's id, or the start of several
and a `*`.
"""

import collections

import pytest


def _is_named(case, name):
    return case.startswith(name[:-1]) if name.endswith("*") else case == name


def mark_the_others(config, items):
    cases = collections.defaultdict(list)
    for item in items:
        if not (mark := item.get_closest_marker("default_cases")):
            continue
        cases[item.nodeid.partition("[")[0], mark.args].append(item.callspec.id)
        runs_all = config.getoption("--cuda-on-host") and item.get_closest_marker("cuda_grid")
        if not (runs_all or any(_is_named(item.callspec.id, name) for name in mark.args)):
            item.add_marker(pytest.mark.exhaustive)
    if not (config.getoption("--implementation") or any("[" in x for x in config.args)):
        _check_names(cases)


def _check_names(cases):
    for (test, names), ids in cases.items():
        for name in names:
            if not any(_is_named(case, name) for case in ids):
                raise pytest.UsageError(f"{test} has no case {name!r}, but only {ids}.")
