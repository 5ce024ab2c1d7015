"""Records the peers' results: `python tests/golden/record.py mxnet|torchvision`.

Recorded with MXNet 1.9.1 (which needs NumPy 1.23) and torchvision 0.29.1. Arrays are stored in
the peers' own layout, with their inputs.
"""

import importlib
import sys
from pathlib import Path

import numpy as np


def main():
    peer = sys.argv[1]
    for operator, record in importlib.import_module(f"from_{peer}").RECORDERS.items():
        arrays = {
            f"{case}/{field}": value
            for case, fields in record().items()
            for field, value in fields.items()
        }
        np.savez_compressed(Path(__file__).with_name(f"{operator}_{peer}.npz"), **arrays)


if __name__ == "__main__":
    main()
