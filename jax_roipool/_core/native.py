"""Loads the compiled kernels and registers them with XLA."""

import contextlib
import functools
import importlib
import os
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jaxlib.version


@contextlib.contextmanager
def _keeping_affinity() -> Iterator[None]:
    """Restores this thread's CPU affinity afterwards.

    With OMP_PROC_BIND, OpenMP pins the thread that loads it, and so every thread started from
    there.
    """
    if sys.platform != "linux":
        yield
        return
    cpus = os.sched_getaffinity(0)
    yield
    if os.sched_getaffinity(0) != cpus:  # A hardened service may forbid the call.
        os.sched_setaffinity(0, cpus)


try:
    with _keeping_affinity():
        import jax_roipool._cpu as _cpu
except ModuleNotFoundError as error:
    raise ImportError(
        "jax_roipool's compiled module is missing: run `pip install .` in the checkout."
    ) from error

# The sizes that the kernels carve their workspaces by.
sizes = _cpu
# The one kernel that is called on the host's own arrays.
fill_curves = _cpu.fill_curves

_REBUILD = (
    "To build them for this machine: JAX_ROIPOOL_CUDA=ON pip install --force-reinstall --no-deps "
    "--no-cache-dir --no-binary jax-roipool jax-roipool (in a clone, write . for the last word)."
)
_OLD_DRIVER = (
    "The driver is older than the CUDA that built the kernels: upgrade the driver, or build the "
    f"kernels again. {_REBUILD}"
)
_OTHER_CARD = f"The kernels were not built for this card. {_REBUILD}"
_CURES = {
    "cudaErrorNoKernelImageForDevice": _OTHER_CARD,
    "cudaErrorInvalidDeviceFunction": _OTHER_CARD,
    "cudaErrorInsufficientDriver": _OLD_DRIVER,
    "cudaErrorUnsupportedPtxVersion": _OLD_DRIVER,
    "cudaErrorCallRequiresNewerDriver": _OLD_DRIVER,
}


class Backend(NamedTuple):
    # Which of an operator's kernels the backend runs: "cpu" or "cuda".
    kind: str
    targets: frozenset[str]
    module: ModuleType


def check_jaxlib(built_with: str, installed: str) -> None:
    """Registering handlers from newer headers would stop jaxlib's whole CPU backend."""

    def release(version: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", version)[:3]]

    if release(built_with) > release(installed):
        raise ImportError(
            f"jax_roipool was built with jaxlib {built_with}, but {installed} is installed. "
            "Upgrade jaxlib, or reinstall jax_roipool without --no-build-isolation."
        )


def register(module: ModuleType, kind: str, platform: str) -> None:
    handlers = module.registrations()
    if platform == "CUDA":  # cpp/cuda/solve.h says why kernels are loaded first
        loaders = module.loaders()
        handlers = {x: {"initialize": loaders[x], "execute": handlers[x]} for x in handlers}
    for target, handler in handlers.items():
        jax.ffi.register_ffi_target(target, handler, platform=platform)
    backends[platform.lower()] = Backend(kind, frozenset(handlers), module)


def _load_cuda() -> str | None:
    """Returns why there are no CUDA kernels, if there are none."""
    if not _cpu.CUDA_BUILT:
        return f"this build of jax_roipool has no CUDA kernels. {_REBUILD}"
    try:
        register(importlib.import_module("jax_roipool._cuda"), "cuda", "CUDA")
    except ImportError as error:
        return f"jax_roipool's CUDA kernels did not load ({error}). {_REBUILD}"
    return None


@functools.cache
def _probe_cards() -> str | None:
    try:
        cards = jax.local_devices(backend="cuda")
    except RuntimeError:
        return None  # the function is lowered for another machine
    for card in cards:
        if error := backends["cuda"].module.probe(card.local_hardware_id):
            cure = _CURES.get(error, "Check the driver with nvidia-smi.")
            return f"jax_roipool's kernels cannot run on this {card.device_kind} ({error}). {cure}"
    return None


def obstacle(platform: str | None) -> str | None:
    """Why a platform cannot run native kernels, and the cure; None if it can."""
    if platform == "cuda":
        return _cuda_obstacle or _probe_cards()
    if platform == "cpu":
        return None
    return "jax_roipool has native kernels for CPU and CUDA devices only."


check_jaxlib(_cpu.JAXLIB_VERSION, jaxlib.version.__version__)
backends: dict[str, Backend] = {}
register(_cpu, "cpu", "cpu")
_cuda_obstacle = _load_cuda()
_TARGETS = sorted(frozenset().union(*(backend.targets for backend in backends.values())))
for _target in _TARGETS:
    jax.ffi.register_ffi_target_as_batch_partitionable(_target)


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """For `jax.export.export`'s `disabled_checks`: allows each of this build's custom calls.

    Returns:
      A list, to which other checks can be added.

    Examples:
      >>> import jax
      >>> pool = jax.jit(lambda features: roi_pool(features, [[0, 0, 1, 1]], 1))
      >>> saved = jax.export.export(pool, disabled_checks=export_checks())(jnp.ones((2, 2, 1)))
      >>> saved.call(jnp.ones((2, 2, 1))).shape
      (1, 1, 1, 1)
    """
    return [jax.export.DisabledSafetyCheck.custom_call(target) for target in _TARGETS]


def build_info() -> dict[str, Any]:
    """Describes the installed kernels.

    Returns:
      A dict of `version`, `instruction_set` (the SIMD code in use), `threads` (the most that one
      CPU call takes), `cuda_built` and `cuda_loaded`.

    Examples:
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
