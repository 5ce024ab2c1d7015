"""The scripts of .ci, among made-up programs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT


def run_with(tmp_path, script, *arguments, **programs):
    """With these shell scripts in place of the programs of their names."""
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GPU_LOGS": str(tmp_path)}
    return subprocess.run(
        ["bash", ROOT / ".ci" / script, *arguments],
        env=os.environ | environment | {"GPU_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(("status", "outcome"), [(0, "passed"), (1, "FAILED")])
def test_gpu_sees_a_shard_that_ended_while_another_was_awaited(tmp_path, status, outcome):
    python = f'case "$*" in *"--shard 0/"*) sleep 0.3 ;; *"--shard 1/"*) exit {status} ;; esac'
    done = run_with(tmp_path, "gpu", "sanitize", python3=python, nproc="echo 3")
    assert done.stdout.splitlines()[-1].startswith(f"sanitize: {outcome}")
    assert done.returncode == status


@pytest.mark.parametrize(("status", "outcome"), [(0, "passed"), (1, "FAILED")])
def test_gpu_reports_the_outcome_of_its_tests(tmp_path, status, outcome):
    done = run_with(tmp_path, "gpu", "test", python3=f"exit {status}")
    assert done.stdout.splitlines()[-1].startswith(f"test: {outcome}")
    assert done.returncode == status


@pytest.fixture
def bare_checkout(tmp_path):
    """Our scripts, in a repository with nothing else."""
    shutil.copytree(ROOT / ".ci", tmp_path / "checkout" / ".ci")
    (tmp_path / "checkout" / "README.md").touch()
    subprocess.run(["git", "init", "-q", tmp_path / "checkout"], check=True)
    return tmp_path / "checkout"


def run_steps(checkout, *steps, **environment):
    environment = os.environ | {"CI_WORK": ""} | environment
    command = [checkout / ".ci" / "run", *steps]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_run_fails_if_the_readme_has_no_test_command(bare_checkout):
    done = run_steps(bare_checkout, "tests")
    assert done.returncode == 1
    assert "README.md has no command with" in done.stderr


def test_run_names_what_it_skipped_in_its_last_line(bare_checkout, tmp_path):
    """On a machine that has the system's programs, but for compilers, Pythons and installers."""
    (tmp_path / "bin").mkdir()
    for program in {
        x.name: x for top in ("/bin", "/usr/bin") for x in Path(top).iterdir()
    }.values():
        if not program.name.startswith(("nvcc", "qemu", "python", "apt")):
            (tmp_path / "bin" / program.name).symlink_to(program)
    machine = {"PATH": str(tmp_path / "bin"), "PYENV_ROOT": str(tmp_path)}
    done = run_steps(bare_checkout, "newest", "wheel", "neon", **machine)
    assert re.search("Skipped:.*newest jax.*wheel.*NEON", done.stdout.splitlines()[-1]), done.stderr


@pytest.mark.parametrize(
    ("path", "included", "status"),
    [
        ("cpu/selection/a.cc", "common/boxes/b.h", 0),
        ("common/boxes/a.h", "common/selection/b.h", 1),
        ("ffi/proposals/a.h", "saved/b.h", 1),
        ("cuda/runtime/a.cuh", "common/boxes/b.h", 1),
    ],
)
def test_includes_follow_the_order_of_the_families(tmp_path, path, included, status):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "cpp" / path).parent.mkdir(parents=True)
    (tmp_path / "cpp" / path).write_text(f'#include "{included}"')
    assert subprocess.call([sys.executable, ROOT / ".ci" / "includes"], cwd=tmp_path) == status
