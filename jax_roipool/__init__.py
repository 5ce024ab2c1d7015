"""Region-of-interest operators for JAX."""

import pkgutil as _pkgutil

# Python started in a checkout finds this folder first; the compiled modules are in the install.
__path__ = _pkgutil.extend_path(__path__, __name__)

from jax_roipool._native import build_info
from jax_roipool._pool import roi_pool, roi_pool_with_argmax

__all__ = [
    "build_info",
    "roi_pool",
    "roi_pool_with_argmax",
]
