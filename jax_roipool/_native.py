"""Loads the compiled kernels and registers them with XLA."""

import importlib
import re
from importlib import metadata
from types import ModuleType
from typing import Any, NamedTuple

import jax

try:
    import jax_roipool._cpu as _cpu
except ModuleNotFoundError as error:
    raise ImportError(
        "jax_roipool's compiled module is missing: run `pip install .` in the checkout."
    ) from error


class Backend(NamedTuple):
    targets: frozenset[str]
    # Whether kernels that add up gradients want half-precision results given as float32.
    sums_in_result: bool


def check_jaxlib(built_with: str, installed: str) -> None:
    """Registering handlers from newer headers would stop jaxlib's whole CPU backend."""

    def release(version: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", version)[:3]]

    if release(built_with) > release(installed):
        raise ImportError(
            f"jax_roipool was built with jaxlib {built_with}, but {installed} is installed. "
            "Upgrade jaxlib, or reinstall jax_roipool without --no-build-isolation."
        )


def _register(module: ModuleType, platform: str) -> Backend:
    handlers = module.registrations()
    for target, handler in handlers.items():
        jax.ffi.register_ffi_target(target, handler, platform=platform)
    return Backend(frozenset(handlers), module.SUMS_IN_RESULT)


def _load_cuda() -> str | None:
    """Returns why there are no CUDA kernels, if there are none."""
    if not _cpu.CUDA_BUILT:
        return "this build of jax_roipool has no CUDA kernels"
    try:
        module = importlib.import_module("jax_roipool._cuda")
    except ImportError as error:
        return f"jax_roipool's CUDA kernels did not load ({error})"
    backends["cuda"] = _register(module, "CUDA")
    return None


check_jaxlib(_cpu.JAXLIB_VERSION, metadata.version("jaxlib"))
backends = {"cpu": _register(_cpu, "cpu")}
cuda_problem = _load_cuda()
for _target in frozenset().union(*(backend.targets for backend in backends.values())):
    jax.ffi.register_ffi_target_as_batch_partitionable(_target)


def build_info() -> dict[str, Any]:
    """Describes the installed kernels.

    Returns:
      A dict of `version`, `instruction_set` (the SIMD code in use), `threads` (the most that one
      CPU call takes), `cuda_built` and `cuda_loaded`.

    Example:
      >>> sorted(build_info())
      ['cuda_built', 'cuda_loaded', 'instruction_set', 'threads', 'version']
    """
    return {
        "version": _cpu.VERSION,
        "instruction_set": _cpu.instruction_set(),
        "threads": _cpu.threads(),
        "cuda_built": _cpu.CUDA_BUILT,
        "cuda_loaded": "cuda" in backends,
    }
