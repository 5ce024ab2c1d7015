"""scikit-build-core's backend. Where CUDA is wanted and there is no nvcc, it has pip fetch one."""

import os
import shutil
import sys
from typing import Any

from architectures import output_of
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

COMPILER = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*"
LEAST_DRIVER = 580


def _compiler(settings: dict[str, Any] | None) -> list[str]:
    given = (settings or {}).get("cmake.define.JAX_ROIPOOL_CUDA")
    choice = (given or os.environ.get("JAX_ROIPOOL_CUDA") or "AUTO").upper()
    has_nvcc = shutil.which("nvcc") or os.environ.get("CUDACXX")
    if choice == "OFF" or has_nvcc or sys.platform != "linux":
        return []
    if choice == "ON":
        return [COMPILER]
    drivers = output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader").split()
    if drivers and int(drivers[0].partition(".")[0]) < LEAST_DRIVER:
        sys.exit(
            f"jax_roipool would build its GPU kernels with CUDA 13, which needs NVIDIA's driver "
            f"{LEAST_DRIVER} or newer, but this machine has {drivers[0]}. Upgrade the driver, or "
            "put CUDA 12's nvcc on the PATH. To go without them, set JAX_ROIPOOL_CUDA=OFF."
        )
    return [COMPILER] if drivers else []


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return _compiler(config_settings) + build.get_requires_for_build_wheel(config_settings)


def get_requires_for_build_editable(config_settings: dict[str, Any] | None = None) -> list[str]:
    return _compiler(config_settings) + build.get_requires_for_build_editable(config_settings)
