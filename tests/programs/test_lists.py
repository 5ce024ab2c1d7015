"""An operator is named in five lists. A failure here names the list, and the line to add."""

import ast
import functools
import re

import pytest

import jax_roipool
from jax_roipool._catalogue.entries import ENTRIES
from jax_roipool._catalogue.entry import MEDIUM
from jax_roipool._core import native
from support import EVALUATOR_CALLS, ROOT, lower_for, our_calls

SOURCES = {path: path.read_text() for path in sorted((ROOT / "jax_roipool/_ops").rglob("*.py"))}
FUNCTIONS = [
    (path, node)
    for path, text in SOURCES.items()
    for node in ast.walk(ast.parse(text))
    if isinstance(node, ast.FunctionDef)
]
# An operator's docstring has examples, and no other function's has.
OPERATORS = {
    node.name: ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path, node in FUNCTIONS
    if "Examples:" in (ast.get_docstring(node) or "")
}


def assert_nothing_to_add(file, lines):
    if lines:
        pytest.fail("\n    ".join([f"Add to {file}:", *lines]), pytrace=False)


def test_the_package_exports_every_operator():
    assert "roi_pool" in OPERATORS
    lines = [
        f'from {module} import {name}, and "{name}" in __all__'
        for name, module in OPERATORS.items()
        if name not in jax_roipool.__all__
    ]
    assert_nothing_to_add("jax_roipool/__init__.py", lines)


def test_the_catalogue_has_every_operator():
    missing = OPERATORS.keys() - {entry.function.__name__ for entry in ENTRIES}
    lines = [f"Entry(ops.{name}, {{its arrays, by keyword}})," for name in sorted(missing)]
    assert_nothing_to_add("jax_roipool/_catalogue/entries.py", lines)


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: jax_roipool\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.M)
    public = {*jax_roipool.__all__} - {"Implementation", "Layout"}
    missing = sorted({*public, *OPERATORS} - {*listed})
    assert_nothing_to_add("docs/api.md", [f"::: jax_roipool.{name}" for name in missing])
    assert sorted(listed) == sorted(public)


def lines_that_register(call):
    for header in sorted((ROOT / "cpp/ffi").rglob("*.h")):
        before, found, _ = header.read_text().partition(f'"{call}"')
        if found:
            struct = re.findall(r"^struct (\w+)", before, re.M)[-1]
            return f'#include "{header.relative_to(ROOT / "cpp")}", and {struct} in living_handlers'
    return f'a struct with kName = "{call}", which you first write in cpp/ffi'


@pytest.mark.parametrize("platform", native.backends)
def test_a_backend_has_just_the_calls_that_the_catalogue_makes(platform):
    """So the self-check reaches every living call, too."""
    made = set()
    for entry in (x for x in ENTRIES if x.takes("implementation") and platform in x.platforms):
        function = functools.partial(entry.with_adjoints, implementation="native")
        made |= set(our_calls(lower_for(platform, function, entry.shapes(MEDIUM | entry.medium))))
    backend = native.backends[platform]
    living = backend.module.living_calls().keys() - EVALUATOR_CALLS
    lines = [*map(lines_that_register, sorted(made - living))]
    assert_nothing_to_add(f"cpp/{backend.kind}/calls.h, and build again", lines)
    assert made == living, f"No entry of the catalogue makes {living - made}."


def test_a_search_for_a_living_calls_name_finds_its_one_caller():
    text = "".join(SOURCES.values())
    names = {name for x in native.backends.values() for name in x.module.living_calls()}
    assert {name: text.count(f'"{name}"') for name in names} == dict.fromkeys(names, 1)


def test_operands_and_settings_have_names():
    flat = [
        f"{path.name}: {node.name}"
        for path, node in FUNCTIONS
        if node.args.kwarg or getattr(node.args.vararg, "arg", None) == "operands"
    ]
    assert flat == []
