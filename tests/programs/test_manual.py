"""The docstrings, and the code and links in the manual."""

import doctest
import inspect
import re

import jax
import jax.numpy as jnp
import pytest

import jax_roipool
from support import ROOT, needs_cpu_kernels, python_in

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEED_EXTRAS = "recipes.md", "tutorial.md"
FUNCTIONS = [name for name in jax_roipool.__all__ if name.islower()]


@pytest.mark.parametrize("name", [*FUNCTIONS, "Evaluator"])
def test_docstring_examples(name):
    names = {"jnp": jnp, **vars(jax_roipool)}
    examples = doctest.DocTestParser().get_doctest(names[name].__doc__, names, name, None, None)
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted > 0
    assert outcome.failed == 0


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_has_every_argument_and_section(name):
    function = getattr(jax_roipool, name)
    parameters = list(inspect.signature(function).parameters)
    sections = dict(re.findall(r"^(\w+):\n((?:  .*\n?)+)", inspect.getdoc(function), re.MULTILINE))
    wanted = ["Args", "Returns", "Raises", "Examples"] if parameters else ["Returns", "Examples"]
    assert list(sections) == wanted
    assert re.findall(r"^  (\w+):", sections.get("Args", ""), re.MULTILINE) == parameters


@pytest.mark.parametrize("method", ["__init__", "update", "compute"])
def test_the_evaluators_docstrings_have_every_argument(method):
    function = getattr(jax_roipool.Evaluator, method)
    text = inspect.getdoc(jax_roipool.Evaluator if method == "__init__" else function)
    described = re.findall(r"^  ([a-z_]+):", text, re.MULTILINE)
    assert ["self", *described] == list(inspect.signature(function).parameters)


@needs_cpu_kernels
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page,
            id=page.name,
            marks=[pytest.mark.extras, pytest.mark.long] * (page.name in NEED_EXTRAS),
        )
        for page in PAGES
        if "```python" in page.read_text()
    ],
)
def test_python_in_the_manual(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    # Flax and Keras are not written for JAX's strict modes.
    with jax.numpy_dtype_promotion("standard" if page.name in NEED_EXTRAS else "strict"):
        assert python_in(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_of_code_escapes_the_tests_and_links_lead_somewhere(page):
    # What a page includes from a source file runs with that file.
    text = re.sub(r'```\w+ title="(.*)"\n--8<-- "\1(:\w+)?"\n```', "", page.read_text())
    assert set(re.findall(r"```(.*)", text)[::2]) <= {"python", "sh", "text"}
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


def test_the_walkthrough_names_files_that_exist():
    text = (ROOT / "docs/walkthrough.md").read_text()
    folders = (ROOT / name for name in ("jax_roipool", "cpp", "tests", "docs"))
    files = [path.as_posix() for folder in folders for path in folder.rglob("*.*")]
    names = re.findall(r"`([\w/.]+\.(?:py|h|cc|cu|cuh|md))`", text)
    assert len(names) > 30
    assert [name for name in names if not any(x.endswith(f"/{name}") for x in files)] == []
