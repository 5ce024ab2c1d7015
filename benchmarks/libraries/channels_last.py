"""PyTorch's `grid_sample` on features whose channels are last in memory."""

import torch

from benchmarks.libraries.torchvision import differentiable, sampled_points
from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case

VERSION = f"(torch {torch.__version__})"


def points(case: Case, inputs: Arrays) -> Runner:
    def operator(features: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
        return sampled_points(features.permute(0, 3, 1, 2), points)

    return differentiable(operator, case, inputs, "cpu", cotangent=(0, 2, 1))
