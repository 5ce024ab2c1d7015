"""scikit-build-core's backend. Where CUDA is wanted and no nvcc serves, it has pip fetch one."""

import os
import sys
from typing import Any

import toolchain
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403


def _compiler(settings: dict[str, Any] | None) -> list[str]:
    def setting(cmake_name: str, variable: str) -> str:
        return (settings or {}).get(f"cmake.define.{cmake_name}") or os.environ.get(variable, "")

    choice = setting("JAX_ROIPOOL_CUDA", "JAX_ROIPOOL_CUDA").upper() or "AUTO"
    if choice == "OFF" or sys.platform != "linux":
        return []
    compiler = setting("CMAKE_CUDA_COMPILER", "CUDACXX")
    architectures = setting("CMAKE_CUDA_ARCHITECTURES", "CUDAARCHS")
    request = toolchain.Request(choice, compiler, architectures, toolchain.Machine.detect())
    return toolchain.requirements(request)


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return _compiler(config_settings) + build.get_requires_for_build_wheel(config_settings)


def get_requires_for_build_editable(config_settings: dict[str, Any] | None = None) -> list[str]:
    return _compiler(config_settings) + build.get_requires_for_build_editable(config_settings)
