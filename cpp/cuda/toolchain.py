"""Chooses the CUDA compiler and the GPUs to build for: `toolchain.py AUTO|ON NVCC ARCHITECTURES`.

If a card is listed, or the choice is ON, the build must give kernels that the card can run, or stop
and say why. NVCC and ARCHITECTURES are what the user named, and may be empty. The output is the
compiler's path and a CMake list of architectures, a line each, or nothing for a build without CUDA.

An architecture is a compute capability times ten. Machine code runs on later cards of its own major
version. PTX runs on all later cards, but only with a driver that is as new as the compiler.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

# Earlier releases of CUDA 13 refuse the headers of glibc 2.42, and the newest GCC.
REQUIREMENT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]>=13.2,<14"
FETCHED_RELEASE = 13
# For each major release of CUDA that can build the kernels.
LEAST_DRIVER = {12: 525, 13: 580}
# Kernels take their problems as grid constants, which came with sm_70. CUDA 13 starts at sm_75.
LEAST_ARCHITECTURE = {12: 70, 13: 75}
FOR_DISTRIBUTION = (75, 80, 90, 100, 120)

WITH_CUDA_12 = "install CUDA 12's toolkit, put its nvcc on the PATH, and use jax[cuda12]"
WITHOUT_KERNELS = "To go without the GPU kernels, set JAX_ROIPOOL_CUDA=OFF."


class Machine(NamedTuple):
    """What `nvidia-smi` says. It may list a card, and give `[N/A]` for the rest."""

    has_card: bool
    driver: int | None
    cards: frozenset[int]

    @classmethod
    def detect(cls) -> "Machine":
        drivers, capabilities = (
            output_of("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader")
            for field in ("driver_version", "compute_cap")
        )
        driver = re.search(r"^\d+", drivers, re.MULTILINE)
        cards = re.findall(r"^(\d+)\.(\d)\s*$", capabilities, re.MULTILINE)
        return cls(
            bool(drivers.strip()),
            int(driver[0]) if driver else None,
            frozenset(int(major + minor) for major, minor in cards),
        )


class Request(NamedTuple):
    choice: str
    named_compiler: str
    named_architectures: str
    machine: Machine

    @property
    def needs_kernels(self) -> bool:
        return self.choice == "ON" or self.machine.has_card


def output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def compilers_on_this_machine(request: Request) -> list[str]:
    if request.named_compiler:
        return [shutil.which(request.named_compiler) or request.named_compiler]
    found = (shutil.which("nvcc", path=folder) for folder in os.get_exec_path())
    return list(dict.fromkeys(filter(None, found)))


def fetched_compilers() -> list[str]:
    paths = (Path(folder, "nvidia", f"cu{FETCHED_RELEASE}", "bin", "nvcc") for folder in sys.path)
    return [str(path) for path in paths if path.exists()][:1]


def fault_of_release(release: int, request: Request) -> str | None:
    """Why kernels from this major release of CUDA would not run on the machine, and the cure."""
    if release < min(LEAST_DRIVER):
        return f"CUDA {release} is too old, as the kernels need CUDA 12 or newer."
    release, (_, driver, cards) = min(release, max(LEAST_DRIVER)), request.machine
    if named := re.findall(r"\d+", request.named_architectures):
        cards = frozenset(map(int, named))
    if too_old := sorted(card for card in cards if card < LEAST_ARCHITECTURE[release]):
        card = f"a card of compute capability {too_old[0] / 10}"
        if too_old[0] < min(LEAST_ARCHITECTURE.values()):
            fault = f"No compiler can build the kernels for {card}, as they need 7.0 or more."
        else:
            fault = f"CUDA {release} has no code for {card}: {WITH_CUDA_12}."
        if len(too_old) < len(cards):
            fault += f" To build for the newer cards alone, set CUDAARCHS={max(cards)}."
        return fault
    if driver is not None and driver < LEAST_DRIVER[release]:
        other_cure = f", or {WITH_CUDA_12}" if driver >= LEAST_DRIVER[12] else ""
        return (
            f"CUDA {release} needs NVIDIA's driver {LEAST_DRIVER[release]} or newer, but this "
            f"machine has {driver}. Upgrade the driver{other_cure}."
        )
    return None


def fault_of_compiler(nvcc: str, request: Request) -> str | None:
    release = re.search(r"release (\d+)", output_of(nvcc, "--version"))
    if not release:
        return "It does not run, or is not NVIDIA's compiler."
    return fault_of_release(int(release[1]), request) or fault_in_a_trial(nvcc)


def fault_in_a_trial(nvcc: str) -> str | None:
    """Builds a small program, which shows a host compiler or a C library that nvcc refuses."""
    flags = shlex.split(os.environ.get("CUDAFLAGS", ""))
    if host_compiler := os.environ.get("CUDAHOSTCXX"):
        flags += ["-ccbin", host_compiler]
    with tempfile.TemporaryDirectory() as folder:
        source = "#include <cuda_bf16.h>\n#include <cmath>\n__global__ void k() {}\nint main() {}\n"
        Path(folder, "trial.cu").write_text(source)
        libraries = f"-L{Path(nvcc).parents[1] / 'lib'}"  # detect.cmake says why
        command = [nvcc, "-std=c++17", *flags, libraries, "trial.cu"]
        trial = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if trial.returncode == 0:
        return None
    message = "\n".join((trial.stderr + trial.stdout).strip().splitlines()[:12])
    return (
        f"It cannot build a small program:\n{message}\n"
        "If it refuses the host's compiler, name one that it takes in CUDAHOSTCXX."
    )


def first_that_serves(compilers: list[str], request: Request) -> tuple[str | None, list[str]]:
    """The compiler if there is one, and what is wrong with each compiler before it."""
    faults = []
    for nvcc in compilers:
        if not (fault := fault_of_compiler(nvcc, request)):
            return nvcc, faults
        faults.append(f"{nvcc}: {fault}")
    return None, faults


def refusal(faults: list[str], request: Request) -> SystemExit:
    if request.named_compiler:
        faults = [*faults, "To let the build choose a compiler, unset CUDACXX."]
    lines = ["jax_roipool cannot build GPU kernels for this machine.", *faults, WITHOUT_KERNELS]
    return SystemExit("\n".join(lines))


def requirements(request: Request) -> list[str]:
    """What pip must fetch. If no compiler could serve, this stops before the download."""
    if not request.needs_kernels:
        return []
    nvcc, faults = first_that_serves(compilers_on_this_machine(request), request)
    if nvcc:
        return []
    if request.named_compiler:
        raise refusal(faults, request)
    if fault := fault_of_release(FETCHED_RELEASE, request):
        raise refusal(faults if any(fault in x for x in faults) else [*faults, fault], request)
    return [REQUIREMENT]


def architectures(nvcc: str, request: Request) -> list[str]:
    listed = re.findall(r"compute_(\d+)", output_of(nvcc, "--list-gpu-arch"))
    known = sorted(n for n in map(int, listed) if n >= min(LEAST_ARCHITECTURE.values()))
    has_card, _, cards = request.machine
    if request.named_architectures:
        chosen = request.named_architectures.split(";")
        if not all(name[:1].isdigit() for name in chosen):  # such as "native", which stands alone
            return chosen
    elif request.choice == "ON":
        chosen = [*(f"{n}-real" for n in FOR_DISTRIBUTION if n in known), "90-virtual"]
    else:
        # A card of an unknown kind gets machine code for every major version.
        cards = cards or frozenset(known if has_card else [])
        newest = max((n for n in known if n <= max(cards, default=75)), default=75)
        chosen = [f"{newest}-virtual"]
    return with_machine_code(chosen, cards, known)


def with_machine_code(chosen: list[str], cards: frozenset[int], known: list[int]) -> list[str]:
    """Adds machine code for the cards that lack it. A card newer than the compiler runs PTX."""
    built = [int(re.match(r"\d+", name)[0]) for name in chosen if not name.endswith("-virtual")]
    added = []
    for card in sorted(cards):
        runnable = [n for n in known if n // 10 == card // 10 and n <= card]
        if runnable and not set(runnable) & {*built, *added}:
            added.append(max(runnable))
    return [*(f"{n}-real" for n in added), *chosen]


def main(choice: str, named_compiler: str, named_architectures: str) -> None:
    request = Request(choice, named_compiler, named_architectures, Machine.detect())
    compilers = compilers_on_this_machine(request)
    if request.needs_kernels and not named_compiler:
        compilers += fetched_compilers()
    nvcc, faults = first_that_serves(compilers, request)
    if nvcc:
        print(nvcc, ";".join(architectures(nvcc, request)), sep="\n")
    elif request.needs_kernels:
        no_compiler = "There is no nvcc. On Linux, pip fetches one, but for --no-build-isolation."
        raise refusal(faults or [no_compiler], request)


if __name__ == "__main__":
    main(*sys.argv[1:])
