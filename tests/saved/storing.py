"""Saves functions with `jax.export`, for the CPU and for CUDA, with their inputs and answers."""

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
    assert ops.build_info()["cuda_loaded"]
    arrays = {}
    for name, function, inputs, shapes in cases:
        fields = {platform: saved(function, shapes, platform) for platform in ("cpu", "cuda")}
        fields |= {f"input_{i}": array for i, array in enumerate(inputs)}
        fields |= {f"answer_{i}": np.asarray(x) for i, x in enumerate(jax.jit(function)(*inputs))}
        arrays |= {f"{name}/{field}": array for field, array in fields.items()}
    np.savez_compressed(FOLDER / f"{file}.npz", **arrays)
