from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision
from torchvision.models.detection._utils import BalancedPositiveNegativeSampler, Matcher
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.roi_heads import paste_masks_in_image, project_masks_on_boxes
from torchvision.models.detection.rpn import RegionProposalNetwork

from benchmarks.libraries import in_torch
from benchmarks.timing import Runner, padded
from benchmarks.workloads import Arrays, Case

VERSION = torchvision.__version__


def _runner(function: Callable[[], list[torch.Tensor]], device: str) -> Runner:
    def call(count: int = 1) -> list[torch.Tensor]:
        for _ in range(count - 1):
            function()
        results = function()
        if device == "cuda":
            torch.cuda.synchronize()
        return results

    return Runner(call, lambda results: [result.detach().cpu().numpy() for result in results])


def _regions(operator: Callable[..., Any], case: Case, inputs: Arrays, device: str) -> Runner:
    maps = [
        torch.tensor(features, device=device, requires_grad=case.train)
        for features in case.workload.features(inputs)
    ]
    boxes, cotangent = (torch.tensor(inputs[key], device=device) for key in ("boxes", "cotangent"))

    def call() -> list[torch.Tensor]:
        pooled = operator(maps, boxes)
        return [pooled, *(torch.autograd.grad(pooled, maps, cotangent) if case.train else [])]

    return _runner(call, device)


def pool(case: Case, inputs: Arrays, device: str) -> Runner:
    size, scale = case.workload.output, 1 / case.workload.stride
    return _regions(
        lambda maps, boxes: torchvision.ops.roi_pool(*maps, boxes, size, scale),
        case,
        inputs,
        device,
    )


def align(case: Case, inputs: Arrays, device: str) -> Runner:
    settings = case.workload.output, 1 / case.workload.stride, case.workload.samples
    return _regions(
        lambda maps, boxes: torchvision.ops.roi_align(*maps, boxes, *settings), case, inputs, device
    )


def pyramid(case: Case, inputs: Arrays, device: str) -> Runner:
    shape = case.workload
    names = [str(level) for level in range(shape.levels)]
    pooler = torchvision.ops.MultiScaleRoIAlign(names, shape.output, case.workload.samples)
    sizes = [(shape.height * shape.stride, shape.width * shape.stride)] * shape.images

    def operator(maps: list[torch.Tensor], boxes: torch.Tensor) -> torch.Tensor:
        per_image = list(boxes[:, 1:].chunk(shape.images))
        return pooler(dict(zip(names, maps, strict=True)), per_image, sizes)

    return _regions(operator, case, inputs, device)


def nms(case: Case, inputs: Arrays, device: str) -> Runner:
    shape = case.workload
    images = list(zip(*(torch.tensor(x, device=device) for x in inputs.values()), strict=True))
    operator = torchvision.ops.batched_nms if "groups" in inputs else torchvision.ops.nms
    runner = _runner(lambda: [operator(*image, shape.threshold) for image in images], device)

    def as_rows(results: list[torch.Tensor]) -> list[np.ndarray]:
        return [np.stack([padded(row, shape.keep, -1) for row in runner.arrays(results)])]

    return Runner(runner.call, as_rows)


def multiclass_nms(case: Case, inputs: Arrays, device: str) -> Runner:
    shape = case.workload
    boxes, scores = (torch.tensor(inputs[key][0], device=device) for key in ("boxes", "scores"))

    def call() -> list[torch.Tensor]:
        rows, classes = torch.nonzero(scores > shape.score_threshold, as_tuple=True)
        chosen = boxes[rows]
        kept = torchvision.ops.batched_nms(chosen, scores[rows, classes], classes, shape.threshold)
        return [chosen[kept[: shape.keep]]]

    return _runner(call, device)


def match(case: Case, inputs: Arrays, device: str) -> Runner:
    """It is given only the valid truths."""
    anchors = torch.tensor(inputs["anchors"], device=device)
    images = torch.tensor(inputs["truth"][:, : case.workload.valid], device=device)
    matcher = Matcher(0.7, 0.3, allow_low_quality_matches=True)
    form = "cxcywhr" if case.workload.rotated else "xyxy"

    def call() -> list[torch.Tensor]:
        rows = [matcher(torchvision.ops.box_iou(truth, anchors, fmt=form)) for truth in images]
        return [torch.stack(rows).clamp(min=-1)]

    return _runner(call, device)


def sample(case: Case, inputs: Arrays, device: str) -> Runner:
    labels = torch.tensor(np.where(inputs["positive"], 1, inputs["negative"] - 1), device=device)
    sampler = BalancedPositiveNegativeSampler(case.workload.size, 0.25)
    return _runner(lambda: [torch.stack([mask.sum() for [mask] in sampler([labels])])], device)


def rpn(case: Case, inputs: Arrays, device: str) -> Runner:
    """What its region proposal network does after the head."""
    shape, levels = case.workload, range(case.workload.levels)
    scores, deltas = (
        [torch.tensor(inputs[f"{name}{level}"], device=device) for level in levels]
        for name in ("scores", "deltas")
    )
    generator = AnchorGenerator([[32 << level] for level in levels], [[0.5, 1, 2]] * len(levels))
    generator.set_cell_anchors(torch.float32, device)
    strides = [[4 << level] * 2 for level in levels]
    anchors = generator.grid_anchors([x.shape[1:3] for x in scores], strides)
    counts, anchors = list(map(len, anchors)), [torch.cat(anchors)] * shape.images
    limit = {"testing": shape.keep}
    network = RegionProposalNetwork(generator, None, 0.7, 0.3, 256, 0.5, limit, limit, 0.7).eval()
    sizes = [(4 * shape.height, 4 * shape.width)] * shape.images

    def call() -> list[torch.Tensor]:
        all_scores, all_deltas = (
            torch.cat([x.flatten(1, 3) for x in xs], 1) for xs in (scores, deltas)
        )
        boxes = network.box_coder.decode(all_deltas.view(-1, 4), anchors).view_as(all_deltas)
        return [torch.stack(network.filter_proposals(boxes, all_scores, sizes, counts)[0])]

    return _runner(call, device)


def task_aligned(case: Case, inputs: Arrays, device: str) -> Runner:
    """It is padded only to the batch's most truths."""
    tensors = {name: torch.tensor(array, device=device) for name, array in inputs.items()}
    most = inputs["truth_valid"].sum(-1).max()
    tensors |= {name: tensors[name][:, :most] for name in ("truth", "labels", "truth_valid")}
    return _runner(lambda: in_torch.task_aligned(**tensors), device)


def paste(case: Case, inputs: Arrays, device: str) -> Runner:
    masks, boxes = (torch.tensor(inputs[key], device=device) for key in ("masks", "boxes"))
    size = case.workload.size
    return _runner(lambda: [paste_masks_in_image(masks[:, None], boxes, size) >= 0.5], device)


def mask_targets(case: Case, inputs: Arrays, device: str) -> Runner:
    masks, boxes = (
        torch.tensor(x, device=device) for x in (case.workload.whole_masks(), inputs["boxes"])
    )
    indices = torch.tensor(case.workload.owners(), device=device)
    return _runner(lambda: [project_masks_on_boxes(masks, boxes, indices, 28)], device)


def ps_align(case: Case, inputs: Arrays, device: str) -> Runner:
    settings = case.workload.output, 1 / case.workload.stride, case.workload.samples
    return _regions(
        lambda maps, boxes: torchvision.ops.ps_roi_align(*maps, boxes, *settings),
        case,
        inputs,
        device,
    )


def rotated_iou(case: Case, inputs: Arrays, device: str) -> Runner | None:
    if not hasattr(torch.ops.torchvision, "box_iou_rotated"):  # as in 0.26
        return None
    boxes = torch.tensor(inputs["boxes"][0], device=device)
    return _runner(lambda: [torchvision.ops.box_iou(boxes, boxes[:200], fmt="cxcywhr")], device)


def differentiable(
    operator: Callable[..., Any], case: Case, inputs: Arrays, device: str, **orders: tuple[int, ...]
) -> Runner:
    """`orders` give the arrays PyTorch's layout beforehand. The result has the cotangent's."""
    orders = {name: orders.get(name, tuple(range(x.ndim))) for name, x in inputs.items()}
    *tensors, cotangent = (
        torch.tensor(x.transpose(orders[name]).copy(), device=device, requires_grad=case.train)
        for name, x in inputs.items()
    )

    def call() -> list[torch.Tensor]:
        result = operator(*tensors)
        return [*(torch.autograd.grad(result, tensors, cotangent) if case.train else []), result]

    def in_our_layout(results: list[torch.Tensor]) -> list[np.ndarray]:
        pairs = zip(runner.arrays(results), list(orders.values())[-len(results) :], strict=True)
        return [array.transpose(np.argsort(order)) for array, order in pairs]

    runner = _runner(call, device)
    return Runner(runner.call, in_our_layout)


def attention(case: Case, inputs: Arrays, device: str) -> Runner:
    def operator(values: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        return in_torch.deformable_attention(values, case.workload.sizes, *others)

    return differentiable(operator, case, inputs, device)


def convolution(case: Case, inputs: Arrays, device: str) -> Runner:
    def operator(*tensors: torch.Tensor) -> torch.Tensor:
        return torchvision.ops.deform_conv2d(*tensors[:3], padding=1, mask=tensors[3])

    orders = dict.fromkeys(inputs, (0, 3, 1, 2)) | {"kernel": (3, 2, 0, 1)}
    return differentiable(operator, case, inputs, device, **orders)


def sampled_points(features: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    grid = 2 * points[:, None] / points.new_tensor(features.shape[:1:-1]) - 1
    return torch.nn.functional.grid_sample(features, grid, align_corners=False)[:, :, 0]


def points(case: Case, inputs: Arrays, device: str) -> Runner:
    orders = {"features": (0, 3, 1, 2), "cotangent": (0, 2, 1)}
    return differentiable(sampled_points, case, inputs, device, **orders)
