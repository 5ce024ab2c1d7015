"""`python -m jax_roipool` checks the native kernels on this machine's default device."""

import sys

from jax_roipool._self_check import main

sys.exit(main())
