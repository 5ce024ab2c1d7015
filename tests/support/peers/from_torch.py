"""Deformable sampling. The arrays are stored channels last, and the gradients in their order."""

import sys
from pathlib import Path

import inputs
import numpy as np
import torch
from torch.nn.functional import grid_sample
from torchvision.ops import deform_conv2d

sys.path.append(str(Path(__file__).parents[3]))
from benchmarks.libraries import in_torch


def _with_gradients(rng, function, *arrays, **settings):
    tensors = [torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in arrays]
    result = function(*tensors)
    cotangent = inputs.coarse(rng, result.shape, 16)
    result.backward(torch.tensor(cotangent))
    case = {"result": result.detach().numpy(), "cotangent": cotangent, **settings}
    for i, tensor in enumerate(tensors):
        case |= {f"input_{i}": tensor.detach().numpy(), f"gradient_{i}": tensor.grad.numpy()}
    return case


def _quarter_cells(rng, shape, reach):
    """A quarter of the coordinates are whole, and with sides of 2^n no rounding moves them."""
    return rng.randint(-4 * reach, 4 * reach + 1, shape) / 4


def _sampled(rng, padding):
    def sample(features, points):
        grid = (points / torch.tensor([8, 4]) - 1)[:, None]
        features = features.permute(0, 3, 1, 2)
        return grid_sample(features, grid, padding_mode=padding, align_corners=False)[:, :, 0].mT

    points = _quarter_cells(rng, (2, 200, 2), 10) * [1, 0.5] + [8, 4]
    points[0, :2] = [[1e6, 3], [2, -1e9]]
    return _with_gradients(rng, sample, inputs.coarse(rng, (2, 8, 16, 5)), points)


def _attended(rng):
    sizes = [(8, 4), (2, 2), (1, 4)]
    shape = (2, 9, 3, len(sizes), 4)
    return _with_gradients(
        rng,
        lambda values, *others: in_torch.deformable_attention(values, sizes, *others),
        inputs.coarse(rng, (2, 40, 3, 6)),
        0.5 + _quarter_cells(rng, (*shape, 2), 6) / 8,
        inputs.coarse(rng, shape, 32),
        sizes=sizes,
    )


def _convolved(rng, taps, groups, offset_groups, has_mask, **settings):
    def convolve(features, offsets, kernel, mask=None):
        features, offsets = features.permute(0, 3, 1, 2), offsets.permute(0, 3, 1, 2)
        mask = mask.permute(0, 3, 1, 2) if has_mask else None
        weight = kernel.permute(3, 2, 0, 1)
        return deform_conv2d(features, offsets, weight, None, *settings.values(), mask).movedim(
            1, 3
        )

    stride, padding, dilation = map(np.array, settings.values())
    pixels = 2, *((7, 6) + 2 * padding - dilation * np.subtract(taps, 1) - 1) // stride + 1
    points = offset_groups * np.prod(taps)
    arrays = [
        inputs.coarse(rng, (2, 7, 6, 12)),
        _quarter_cells(rng, (*pixels, 2 * points), 3),
        inputs.coarse(rng, (*taps, 12 // groups, 6), 32),
        inputs.coarse(rng, (*pixels, points), 32),
    ]
    return _with_gradients(rng, convolve, *arrays[: 3 + has_mask], **settings)


def points():
    rng = np.random.RandomState(0)
    plain = {"strides": (1, 1), "padding": (1, 1), "dilation": (1, 1)}
    odd = {"strides": (2, 1), "padding": (0, 2), "dilation": (1, 2)}
    return {
        "zeros": _sampled(rng, "zeros"),
        "border": _sampled(rng, "border"),
        "attention": _attended(rng),
        "conv": _convolved(rng, (3, 3), 1, 1, True, **plain),
        "conv_in_groups": _convolved(rng, (2, 3), 3, 2, True, **odd),
        "conv_without_mask": _convolved(rng, (3, 1), 2, 4, False, **odd),
    }


RECORDERS = {"points": points}
