"""Saves functions with `jax.export`, for the CPU and for CUDA, with their inputs and answers."""

import sys
from pathlib import Path

import jax
import numpy as np
from jax import export

import jax_roipool as ops

FOLDER = Path(__file__).parent


def saved(function, shapes, platform):
    # Locations would hold this machine's paths.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    checks = ops.export_checks()
    exported = export.export(jax.jit(function), platforms=[platform], disabled_checks=checks)
    return np.frombuffer(exported(*shapes).serialize(), np.uint8)


def store(file, cases):
    """Each case is a name, a function, its inputs and their shapes. The CPU gives the answers."""
    if (FOLDER / f"{file}.npz").exists():
        sys.exit(f"{file}.npz exists, and a stored file never changes. Choose a new name.")
    if not ops.build_info()["cuda_loaded"]:
        sys.exit(
            "Functions are stored for CUDA too, and this build has no CUDA kernels. Building those "
            "needs no card and no toolkit:\n\n"
            "    JAX_ROIPOOL_CUDA=ON CUDAARCHS=75 pip install --no-deps .\n"
        )
    arrays = {}
    for name, function, inputs, shapes in cases:
        fields = {platform: saved(function, shapes, platform) for platform in ("cpu", "cuda")}
        fields |= {f"input_{i}": array for i, array in enumerate(inputs)}
        fields |= {f"answer_{i}": np.asarray(x) for i, x in enumerate(jax.jit(function)(*inputs))}
        arrays |= {f"{name}/{field}": array for field, array in fields.items()}
    np.savez_compressed(FOLDER / f"{file}.npz", **arrays)
