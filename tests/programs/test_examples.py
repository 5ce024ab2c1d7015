"""The example programs."""

import re

import pytest

from support import needs_cpu_kernels, run_python

pytestmark = [needs_cpu_kernels, pytest.mark.extras, pytest.mark.process, pytest.mark.long]

PNG = b"\x89PNG"


def assert_it_learned(output, kinds):
    rows = re.findall(r"^The (\w+), on.*?^nucleus +(\S+) +(\S+)", output, re.MULTILINE | re.DOTALL)
    assert [kind for kind, *_ in rows] == kinds
    for _, strict, loose in rows:
        assert 0.05 < float(strict) < float(loose) > 0.3


def test_quickstart(tmp_path):
    output = run_python("examples/quickstart.py", "--out", tmp_path / "figure.png")
    assert "pooled (15, 5, 5, 1)" in output
    assert (tmp_path / "figure.png").read_bytes().startswith(PNG)


@pytest.mark.default_cases("--pooler=pool-1")
@pytest.mark.parametrize(("flag", "devices"), [("--pooler=pool", "1"), ("--masks", "2")])
def test_the_detector_learns(tmp_path, flag, devices):
    options = ["--steps", 100, flag, "--out", tmp_path]
    output = run_python("examples/train_detector.py", *options, JAX_NUM_CPU_DEVICES=devices)
    assert_it_learned(output, ["boxes", "masks"][: 1 + (flag == "--masks")])
    assert (tmp_path / "detections.png").read_bytes().startswith(PNG)


@pytest.mark.default_cases("task-aligned")
@pytest.mark.parametrize("matcher", ["task-aligned", "one-to-one"])
def test_the_one_stage_detector_learns(tmp_path, matcher):
    options = ["--steps", 200, "--matcher", matcher, "--out", tmp_path]
    output = run_python("examples/train_one_stage.py", *options)
    assert_it_learned(output, ["boxes"])
    assert (tmp_path / "detections.png").read_bytes().startswith(PNG)


def test_both_descents_of_the_gallery_arrive(tmp_path):
    output = run_python("examples/gallery.py", "--out", tmp_path / "gallery.png")
    ious = [tuple(map(float, pair)) for pair in re.findall(r"(\S+) -> (\S+)", output)]
    assert [before < 0.8 and after > 0.95 for before, after in ious] == [True, True]
    assert (tmp_path / "gallery.png").read_bytes().startswith(PNG)


def test_the_deformable_layer_learns_where_to_look():
    before, after = re.findall(r"\d\.\d+", run_python("examples/deformable_layer.py"))
    assert float(after) < 0.01 < 0.3 < float(before)
