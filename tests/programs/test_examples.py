"""The example programs, and the examples in docstrings and in the manual."""

import doctest
import re

import jax.numpy as jnp
import pytest

import jax_roipool
from support import ROOT, needs_cpu_kernels, python_in, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FUNCTIONS = [name for name in jax_roipool.__all__ if name.islower()]
PNG = b"\x89PNG"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_examples(name):
    names = {"jnp": jnp, **vars(jax_roipool)}
    examples = doctest.DocTestParser().get_doctest(names[name].__doc__, names, name, None, None)
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted > 0
    assert outcome.failed == 0


@needs_cpu_kernels
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_python_in_the_manual(page):
    assert python_in(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_manual(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()


@needs_cpu_kernels
@pytest.mark.extras
@pytest.mark.process
def test_quickstart(tmp_path):
    output = run_python("examples/quickstart.py", "--out", tmp_path / "figure.png")
    assert "pooled (15, 5, 5, 1)" in output
    assert (tmp_path / "figure.png").read_bytes().startswith(PNG)


@needs_cpu_kernels
@pytest.mark.extras
@pytest.mark.process
@pytest.mark.exhaustive
@pytest.mark.parametrize(("flag", "devices"), [("--pooler=pool", "1"), ("--masks", "2")])
def test_the_detector_learns(tmp_path, flag, devices):
    options = ["--steps", 100, flag, "--out", tmp_path]
    output = run_python("examples/train_detector.py", *options, JAX_NUM_CPU_DEVICES=devices)
    figures = dict(re.findall(r"^(.*)AP@0\.5: (\d\.\d{3})$", output, re.MULTILINE))
    assert list(figures) == ["", "mask "][: 1 + (flag == "--masks")]
    assert min(map(float, figures.values())) > 0.3
    assert (tmp_path / "detections.png").read_bytes().startswith(PNG)


@needs_cpu_kernels
@pytest.mark.extras
@pytest.mark.process
@pytest.mark.parametrize(
    "matcher", ["task-aligned", pytest.param("one-to-one", marks=pytest.mark.exhaustive)]
)
def test_the_one_stage_detector_learns(tmp_path, matcher):
    options = ["--steps", 200, "--matcher", matcher, "--out", tmp_path]
    output = run_python("examples/train_one_stage.py", *options)
    assert float(output.splitlines()[-1].removeprefix("AP@0.5: ")) > 0.3
    assert (tmp_path / "detections.png").read_bytes().startswith(PNG)


@needs_cpu_kernels
@pytest.mark.extras
@pytest.mark.process
def test_both_descents_of_the_gallery_arrive(tmp_path):
    output = run_python("examples/gallery.py", "--out", tmp_path / "gallery.png")
    ious = [tuple(map(float, pair)) for pair in re.findall(r"(\S+) -> (\S+)", output)]
    assert [before < 0.8 and after > 0.95 for before, after in ious] == [True, True]
    assert (tmp_path / "gallery.png").read_bytes().startswith(PNG)
