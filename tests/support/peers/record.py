"""Records the peers' results: `python tests/support/peers/record.py PEER [OPERATOR ...]`.

Recorded with MXNet 1.9.1 (which needs NumPy 1.23), torch 2.14.1, torchvision 0.29.1, OpenVINO
2026.5, SciPy 1.17, lap 0.5, pycocotools 2.0, lvis 0.5.3 and shapely 2.
Results are stored with their inputs.
"""

import importlib
import sys
from pathlib import Path

import numpy as np


def main():
    peer, *operators = sys.argv[1:]
    recorders = importlib.import_module(f"from_{peer}").RECORDERS
    for operator in operators or recorders:
        arrays = {
            f"{case}/{field}": value
            for case, fields in recorders[operator]().items()
            for field, value in fields.items()
        }
        np.savez_compressed(Path(__file__).with_name(f"{operator}_{peer}.npz"), **arrays)


if __name__ == "__main__":
    main()
