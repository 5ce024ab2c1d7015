"""The self-check: the catalogue's native kernels against `implementation="xla"`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_roipool._catalogue.entries import ENTRIES
from jax_roipool._catalogue.entry import MEDIUM, Entry
from jax_roipool._core import native

# A fraction of the largest value. The two implementations add in different orders, and round a
# sample's position differently.
_TOLERANCE = 1e-4


def main() -> int:
    """Returns the exit status."""
    device, info = jax.devices()[0], native.build_info()
    print("jax_roipool", ", ".join(f"{key} {value}" for key, value in info.items()))
    print("jax", jax.__version__)
    print(f"device: {device} ({device.device_kind})")
    platform = _platform_of(device)
    checks = entries_with_kernels(platform) or entries_with_kernels("cpu")
    agreeing = 0
    if obstacle := native.obstacle(platform):
        print(f"No native kernel ran, as {obstacle}")
    else:
        for entry in checks:
            fault = _fault_in(entry)
            agreeing += fault is None
            print(f"{entry.name:<42}{fault or 'agrees'}", flush=True)
        if platform == "cpu":
            print("These were the CPU kernels. No CUDA kernel ran, as JAX's device is the CPU.")
    print(f"{agreeing} of {len(checks)} agree")
    return int(agreeing < len(checks))


def entries_with_kernels(platform: str) -> list[Entry]:
    chosen = (entry for entry in ENTRIES if entry.takes("implementation"))
    return [entry for entry in chosen if platform in entry.platforms]


def _platform_of(device: Any) -> str:
    """JAX calls the cards of every maker "gpu"."""
    return "cuda" if "cuda" in device.client.platform_version.lower() else str(device.platform)


def _fault_in(entry: Entry) -> str | None:
    def results(implementation: str) -> list[Any]:
        function = jax.jit(functools.partial(entry.with_adjoints, implementation=implementation))
        return jax.tree.leaves(jax.device_get(function(entry.draw({**MEDIUM, **entry.medium}))))

    try:
        pairs = list(zip(results("native"), results("xla"), strict=True))
    except Exception as error:  # A kernel that fails must not hide the others.
        return f"FAILED with {type(error).__name__}: {' '.join(str(error).split())[:200]}"
    wrong = sum(_count_differences(*pair) for pair in pairs)
    return f"DIFFERS in {wrong} of {sum(x.size for x, _ in pairs)} values" if wrong else None


def _count_differences(actual: Any, expected: Any) -> int:
    if not jnp.issubdtype(expected.dtype, jnp.floating):
        return int((actual != expected).sum())
    rounding = 2.0**-7 if expected.dtype == jnp.bfloat16 else 0  # one unit of the last place
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return int((~np.isclose(actual, expected, rounding, _TOLERANCE * largest)).sum())
