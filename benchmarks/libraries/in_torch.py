"""Operators that torchvision lacks, in whole-array PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import grid_sample
from torchvision.ops import complete_box_iou_loss


def task_aligned(
    scores: Tensor,
    boxes: Tensor,
    points: Tensor,
    truth: Tensor,
    labels: Tensor,
    truth_valid: Tensor,
) -> list[Tensor]:
    """`match_task_aligned` with its defaults, on `[B, G, R]` tables."""
    low, high = truth[:, :, None, :2], truth[:, :, None, 2:]
    is_candidate = ((points > low) & (points < high)).all(-1) & truth_valid[..., None]
    # The costly part is computed for the candidates alone.
    image, own, row = pairs = is_candidate.nonzero(as_tuple=True)
    u, t = torch.zeros(2, *is_candidate.shape, device=scores.device)
    overlaps = (1 - complete_box_iou_loss(truth[image, own], boxes[image, row])).clamp(min=0)
    u[pairs], t[pairs] = overlaps, scores[image, row, labels[image, own]] ** 0.5 * overlaps**6

    best, rows = t.topk(10)
    is_chosen = torch.zeros_like(is_candidate).scatter_(-1, rows, best > 0)
    count = is_chosen.sum(1)
    indices = torch.where(count > 1, u.max(1).indices, is_chosen.max(1).indices)
    indices = torch.where(count > 0, indices, -1)
    owns = indices[:, None] == torch.arange(truth.shape[1], device=scores.device)[:, None]
    u, t = u * owns, t * owns
    return [indices, (t * u.amax(-1, True) / (t.amax(-1, True) + 1e-9)).amax(1)]


def deformable_attention(
    values: Tensor, sizes: Sequence[tuple[int, int]], points: Tensor, weights: Tensor
) -> Tensor:
    """With one `grid_sample` for each level, in which each head is an image."""
    maps = values.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in sizes], -1)
    grids, weights = (x.transpose(1, 2).flatten(0, 1) for x in (2 * points - 1, weights))
    total = 0
    for level, size in enumerate(sizes):
        samples = grid_sample(
            maps[level].unflatten(-1, size), grids[:, :, level], align_corners=False
        )
        total = total + (samples * weights[:, None, :, level]).sum(-1)
    return total.unflatten(0, (len(values), -1)).permute(0, 3, 1, 2)
