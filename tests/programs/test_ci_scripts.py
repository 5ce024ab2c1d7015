"""The scripts of the build and of .ci, among made-up programs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT


def run_with(tmp_path, script, *arguments, **programs):
    return run_among(tmp_path, ["bash", ROOT / ".ci" / script, *arguments], programs)


def run_among(tmp_path, command, programs):
    """With these shell scripts in place of the programs of their names."""
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GPU_LOGS": str(tmp_path)}
    return subprocess.run(
        command,
        env=os.environ | environment | {"GPU_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("step", ["test", "sanitize"])
@pytest.mark.parametrize(("status", "outcome"), [(0, "passed"), (1, "FAILED")])
@pytest.mark.default_cases("0-passed-test", "1-FAILED-sanitize")
def test_gpu_sees_a_shard_that_ended_while_another_was_awaited(tmp_path, step, status, outcome):
    python = f'case "$*" in *"--shard 0/"*) sleep 0.3 ;; *"--shard 1/"*) exit {status} ;; esac'
    done = run_with(tmp_path, "gpu", step, python3=python, nproc="echo 3")
    assert done.stdout.splitlines()[-1].startswith(f"{step}: {outcome}")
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
    assert "README.md has no test command" in done.stderr


def test_run_names_what_it_skipped_in_its_last_line(bare_checkout, tmp_path):
    """On a machine that has the system's programs, but for compilers, Pythons and installers."""
    (tmp_path / "bin").mkdir()
    for program in {
        x.name: x for top in ("/bin", "/usr/bin") for x in Path(top).iterdir()
    }.values():
        if not program.name.startswith(("nvcc", "qemu", "python", "apt")):
            (tmp_path / "bin" / program.name).symlink_to(program)
    machine = {"PATH": str(tmp_path / "bin"), "PYENV_ROOT": str(tmp_path)}
    done = run_steps(bare_checkout, "h100", "wheel", "neon", **machine)
    assert re.search("Skipped:.*nvcc.*newest jax.*NEON", done.stdout.splitlines()[-1]), done.stderr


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


@pytest.mark.parametrize(
    ("choice", "cards", "expected"),
    [
        ("AUTO", "exit 9", "75-virtual"),
        ("AUTO", "echo 9.0; echo 8.6; echo 9.0", "86-real;90-real;90-virtual"),
        ("AUTO", "echo 12.0", "75-virtual"),  # newer than this nvcc
        ("ON", "echo 8.6", "75-real;80-real;90-real;90-virtual"),
    ],
)
def test_the_gpus_that_are_built_for(tmp_path, choice, cards, expected):
    programs = {"nvcc": "printf 'compute_%s\\n' 75 80 86 90", "nvidia-smi": cards}
    script = ROOT / "cpp" / "cuda" / "architectures.py"
    done = run_among(tmp_path, [sys.executable, script, choice, "nvcc"], programs)
    assert done.stdout.strip() == expected


@pytest.mark.long
@pytest.mark.process
@pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("cmake")), reason="needs both tools")
def test_a_kept_build_folder_follows_the_compiler_and_the_architectures_of_today(tmp_path):
    """CUDACXX names the compiler, while the PATH has another toolkit, with an empty runtime."""
    other, nvcc = tmp_path / "other", shutil.which("nvcc")
    for name in ("bin/nvcc", "include/cuda_runtime.h", "lib64/libcudart_static.a"):
        (other / name).parent.mkdir(parents=True, exist_ok=True)
        (other / name).write_text("#!/bin/sh\necho 'release 12.9, V12.9.1'\n")
        (other / name).chmod(0o755)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        project(trial LANGUAGES CXX)
        set(JAX_ROIPOOL_CUDA ON)
        set(Python_EXECUTABLE {sys.executable})
        include({ROOT}/cpp/cuda/detect.cmake)
        message(STATUS "Runtime: ${{cuda_runtime}}")
    """)

    def configure(*options, architectures=""):
        chosen = {"PATH": f"{other}/bin:{os.environ['PATH']}", "CUDACXX": nvcc}
        environment = os.environ | chosen | {"CUDAARCHS": architectures}
        command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", *options]
        output = subprocess.check_output(command, env=environment, text=True)
        assert str(other) not in re.search("Runtime: (.+)", output)[1]
        return re.search("kernels for: (.+)", output)[1]

    assert configure(architectures="86") == "86"
    assert configure().startswith("75-real;80-real")
    assert configure("-DCMAKE_CUDA_ARCHITECTURES=89") == configure() == "89"


@pytest.mark.parametrize(
    ("choice", "programs", "outcome"),
    [
        ("AUTO", {"nvidia-smi": "echo 580.65.06; echo 580.65.06"}, "cuda-toolkit"),
        ("ON", {"nvidia-smi": "exit 9"}, "cuda-toolkit"),
        ("AUTO", {"nvidia-smi": "exit 9"}, "nothing"),
        ("OFF", {"nvidia-smi": "echo 580.65.06"}, "nothing"),
        ("AUTO", {"nvidia-smi": "echo 535.1", "nvcc": ""}, "nothing"),
        ("AUTO", {"nvidia-smi": "echo 535.1"}, "this machine has 535.1. Upgrade the driver"),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="CUDA is for Linux")
def test_who_gets_the_compiler_from_pypi(tmp_path, choice, programs, outcome):
    script = f"""
import os, sys
os.environ.update(PATH={str(tmp_path)!r}, CUDACXX="", JAX_ROIPOOL_CUDA={choice!r})
os.chdir({str(ROOT)!r})
sys.path.insert(0, "cpp/cuda")
import build_backend
fetched = [x for x in build_backend.get_requires_for_build_wheel() if "cuda" in x]
print(fetched or "nothing")
"""
    done = run_among(tmp_path, [sys.executable, "-c", script], programs)
    assert outcome in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
