"""Prints the GPUs to build for, as a CMake list: `architectures.py AUTO|ON NVCC`.

Machine code runs on later cards of its own major version, and PTX on all later cards.
"""

import re
import subprocess
import sys

OLDEST = 75
FOR_DISTRIBUTION = (75, 80, 90, 100, 120)


def output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def architectures(choice: str, nvcc: str) -> list[str]:
    known = set(map(int, re.findall(r"compute_(\d+)", output_of(nvcc, "--list-gpu-arch"))))
    if choice == "ON":
        return [*(f"{n}-real" for n in FOR_DISTRIBUTION if n in known), "90-virtual"]
    listed = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    cards = {int(major + minor) for major, minor in re.findall(r"(\d+)\.(\d)", listed)}
    # Kernels take their problems as grid constants, which came with sm_70.
    native = sorted(n for n in cards & known if n >= 70)
    return [*(f"{n}-real" for n in native), f"{max(native, default=OLDEST)}-virtual"]


if __name__ == "__main__":
    print(";".join(architectures(*sys.argv[1:])))
