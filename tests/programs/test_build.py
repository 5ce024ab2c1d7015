"""Each machine gets GPU kernels that its card can run, or one clear message."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA is for Linux")

GLIBC = "mathcalls.h(206): error: exception specification is incompatible with rsqrt"


def nvcc(release, error=""):
    """A stand-in for a compiler, which may fail at every program."""
    known = {11: "60 70 75 80 86", 12: "60 70 75 80 86 90", 13: "75 80 86 90 100 120"}[int(release)]
    return f"""case $1 in
        --version) echo 'Cuda compilation tools, release {release}' ;;
        --list-gpu-arch) printf 'compute_%s\\n' {known} ;;
        *) echo '{error}' >&2; exit {int(bool(error))} ;; esac"""


def cards(*capabilities, driver="580.65.06"):
    listed = " ".join(f"'{x}'" for x in capabilities)
    return f"case $1 in *compute_cap) printf '%s\\n' {listed} ;; *) echo '{driver}' ;; esac"


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def build(folder, smi="exit 9", on_path=(), fetched=None, **environment):
    """Goes through a build's two decisions: what pip fetches, and what CMake is told."""
    write_program(folder / "smi/nvidia-smi", smi)
    for index, body in enumerate(on_path):
        write_program(folder / f"toolkit{index}/nvcc", body)
    path = [folder / "smi", *(folder / f"toolkit{i}" for i in range(len(on_path)))]
    environment = {"PATH": ":".join(map(str, path)), "JAX_ROIPOOL_CUDA": "AUTO"} | environment

    def python(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done

    backend = "import build_backend; print(build_backend.get_requires_for_build_wheel())"
    asked = python("-c", f"import sys; sys.path.insert(0, 'cpp/cuda'); {backend}")
    if asked.returncode:
        return f"stopped before a download: {asked.stderr}"
    if "cuda-toolkit" in asked.stdout:
        assert ">=13.2" in asked.stdout
        write_program(folder / "fetched/nvidia/cu13/bin/nvcc", fetched or nvcc(13.2))
        environment["PYTHONPATH"] = str(folder / "fetched")
    if environment["JAX_ROIPOOL_CUDA"] == "OFF":
        return asked.stdout
    named = (environment.get(name, "") for name in ("JAX_ROIPOOL_CUDA", "CUDACXX", "CUDAARCHS"))
    chosen = python("-S", "cpp/cuda/toolchain.py", *named)
    if chosen.returncode:
        return f"stopped: {chosen.stderr}"
    return re.sub(rf"{re.escape(str(folder))}/(\w+).*\n", r"\1: ", chosen.stdout).strip()


H100, ON = cards("9.0"), {"JAX_ROIPOOL_CUDA": "ON"}
WITH_KERNELS = {
    "no toolkit": ({"smi": H100}, "fetched: 90-real;90-virtual"),
    "a toolkit": ({"smi": H100, "on_path": [nvcc(12.4)]}, "toolkit0: 90-real;90-virtual"),
    "CUDA 11": ({"smi": H100, "on_path": [nvcc(11.5)]}, "fetched: 90-real;90-virtual"),
    "glibc 2.42": ({"smi": H100, "on_path": [nvcc(13.0, GLIBC)]}, "fetched: 90-real;90-virtual"),
    "a broken nvcc": ({"smi": H100, "on_path": ["exit 127"]}, "fetched: 90-real;90-virtual"),
    "a V100 with two toolkits": (
        {"smi": cards("7.0"), "on_path": [nvcc(13.0), nvcc(12.9)]},
        "toolkit1: 70-real;70-virtual",
    ),
    "an old driver with two toolkits": (
        {"smi": cards("8.0", driver="535.1"), "on_path": [nvcc(13.0), nvcc(12.9)]},
        "toolkit1: 80-real;80-virtual",
    ),
    "an unknown driver": ({"smi": cards("9.0", driver="[N/A]")}, "fetched: 90-real;90-virtual"),
    "an unknown card": (
        {"smi": cards("[N/A]")},
        "fetched: 75-real;80-real;90-real;100-real;120-real;120-virtual",
    ),
    "several cards": ({"smi": cards("9.0", "8.6", "9.0")}, "fetched: 86-real;90-real;90-virtual"),
    "a later card of a known kind": ({"smi": cards("12.1")}, "fetched: 120-real;120-virtual"),
    "a card newer than nvcc": (
        {"smi": cards("12.0"), "on_path": [nvcc(12.4)]},
        "toolkit0: 90-virtual",
    ),
    "PTX that the driver may refuse": (
        {"smi": H100, "CUDAARCHS": "75-virtual"},
        "fetched: 90-real;75-virtual",
    ),
    "a P100 that is left out": ({"smi": cards("6.0", "8.6"), "CUDAARCHS": "80"}, "fetched: 80"),
    "no card": ({"on_path": [nvcc(13.0)]}, "toolkit0: 75-virtual"),
    "for distribution": (ON, "fetched: 75-real;80-real;90-real;100-real;120-real;90-virtual"),
    "for distribution, on a V100": (
        {"smi": cards("7.0"), "on_path": [nvcc(12.4)], **ON},
        "toolkit0: 70-real;75-real;80-real;90-real;90-virtual",
    ),
}
WITH_A_MESSAGE = {
    "a V100": ({"smi": cards("7.0")}, "download.*CUDA 13 has no code.* 7.0: install CUDA 12"),
    "a P100": (
        {"smi": cards("6.0"), "on_path": [nvcc(12.4)]},
        "download.*No compiler can build.* 6.0",
    ),
    "a P100 beside an A100": ({"smi": cards("6.0", "8.0")}, "download.* 6.0.*set CUDAARCHS=80"),
    "an old driver": (
        {"smi": cards("8.0", driver="535.1"), "on_path": [nvcc(13.0)]},
        "download.*driver 580 or newer, but this machine has 535. Upgrade.*CUDA 12",
    ),
    "an old driver, for distribution": ({"smi": cards("8.0", driver="470.1"), **ON}, "has 470"),
    "a named compiler": (
        {"smi": H100, "on_path": [nvcc(13.0, GLIBC)], "CUDACXX": "nvcc"},
        "download.*rsqrt.*unset CUDACXX",
    ),
    "a fetched compiler that fails": (
        {"smi": H100, "fetched": nvcc(13.2, "unsupported GNU version")},
        "stopped: .*unsupported GNU version.*CUDAHOSTCXX",
    ),
}


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_a_machine_that_gets_kernels(tmp_path, name):
    machine, expected = WITH_KERNELS[name]
    assert build(tmp_path, **machine) == expected


@pytest.mark.parametrize("name", WITH_A_MESSAGE)
def test_a_machine_that_gets_a_message(tmp_path, name):
    machine, expected = WITH_A_MESSAGE[name]
    assert re.search(f"{expected}.*JAX_ROIPOOL_CUDA=OFF", build(tmp_path, **machine), re.DOTALL)


def test_without_a_card_nothing_is_fetched_and_nothing_stops(tmp_path):
    assert build(tmp_path, on_path=[nvcc(11.5)]) == ""


def test_off_fetches_nothing_for_any_card(tmp_path):
    assert re.match(r"\[(?!.*cuda)", build(tmp_path, cards("6.0"), JAX_ROIPOOL_CUDA="OFF"))


@pytest.fixture
def configure(tmp_path):
    """Runs detect.cmake with the system's CMake, in a build folder that is kept."""
    cmake = shutil.which("cmake", path=os.defpath) or shutil.which("cmake")
    if not (cmake and shutil.which("nvcc")):
        pytest.skip("needs CMake and nvcc")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        project(trial LANGUAGES CXX)
        set(JAX_ROIPOOL_CUDA ON)
        set(Python_EXECUTABLE "{sys.executable}")
        include("{ROOT}/cpp/cuda/detect.cmake")
        message(STATUS "In use: ${{CMAKE_CUDA_COMPILER}}")
        message(STATUS "Runtime: ${{cuda_runtime}}")
    """)
    write_program(tmp_path / "bin/nvidia-smi", "exit 9")

    def configure(*options, **environment):
        path = f"{tmp_path}/bin:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "CUDACXX": "", "CUDAARCHS": ""} | environment
        command = [cmake, "-S", tmp_path, "-B", tmp_path / "build", *options]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    return configure


@pytest.mark.long
def test_a_kept_build_folder_follows_the_compiler_and_the_architectures(tmp_path, configure):
    def built_for(*options, **environment):
        return re.search("kernels for: (.+)", configure(*options, **environment))[1]

    assert built_for(CUDAARCHS="86") == "86"
    assert built_for().startswith("75-real;80-real")
    assert built_for("-DCMAKE_CUDA_ARCHITECTURES=89") == built_for() == "89"

    other = tmp_path / "with a space"
    write_program(other / "bin/nvcc", f'exec {shutil.which("nvcc")} "$@"')
    runtime = re.search("Runtime: (.+)", configure())[1]
    (other / "lib").mkdir()
    (other / "lib/libcudart_static.a").symlink_to(runtime)
    output = configure(CUDACXX=str(other / "bin/nvcc"))
    assert f"In use: {other}/bin/nvcc\n-- Runtime: {other}/lib/libcudart_static.a" in output


@pytest.mark.long
def test_cmake_stops_with_the_compilers_own_message(configure):
    output = configure(CUDAFLAGS="--no-such-flag")
    assert re.search("CMake Error.*Unknown option.*no-such-flag.*CUDA=OFF", output, re.DOTALL)
