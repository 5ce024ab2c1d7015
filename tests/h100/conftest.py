"""XLA's whole GPU compiler, run for H100s that are not there: `pytest tests/h100`.

It needs a build with CUDA kernels, the CUDA toolkit, and JAX's CUDA plugin at jax's own version:
`pip install --no-deps jax-cuda13-plugin jax-cuda13-pjrt`. Set JAX_PLATFORMS=cpu.
"""

import functools

import jax
import numpy as np
import pytest
from jax.experimental import topologies
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

# An H100 SXM, in the fields of XLA's description of a card.
CARD = {
    "cuda_compute_capability": "{ major: 9 }",
    "clock_rate_ghz": 1.98,
    "core_count": 132,
    "fpus_per_core": 128,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 79 << 30,
    "memory_bandwidth": 3_350_000_000_000,
}


@functools.cache
def _cards(count):
    fields = " ".join(f"{name}: {value}" for name, value in CARD.items())
    target = f'platform_name: "CUDA" device_description_str: "H100" gpu_device_info {{ {fields} }}'
    jax.devices()  # loads the plugin
    return topologies.get_topology_desc(
        platform="cuda", topology=f"1x1x{count}", target_config=target
    ).devices


@pytest.fixture
def compile_for_h100():
    """Gives a program that can be read, but not run.

    The arguments are arrays or their shapes. The first's leading axes are split over the cards.
    Further keywords are options of XLA.
    """

    def compile_for_h100(function, first, *others, cards=1, axis_type=AxisType.Auto, **options):
        mesh = jax.sharding.Mesh(np.array(_cards(cards)), ("data",), (axis_type,))

        def placed(arrays, spec):
            sharding = jax.NamedSharding(mesh, spec if cards > 1 else P())
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arrays
            )

        lowered = jax.jit(function).lower(placed(first, P("data")), *placed(others, P()))
        return lowered.compile(options)

    return compile_for_h100
