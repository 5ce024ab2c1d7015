import inputs
import mask_rcnn
import numpy as np
import torch
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import paste_masks_in_image, project_masks_on_boxes
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead


def _record_regions(cases, operator):
    for case in cases.values():
        features = torch.tensor(case["features"], requires_grad=True)
        result = operator(features, torch.tensor(case["boxes"]), case)
        result.backward(torch.tensor(case["cotangent"]))
        case.update(result=result.detach().numpy(), gradient=features.grad.numpy())
    return cases


def pool():
    return _record_regions(
        inputs.pool_cases(), lambda f, boxes, c: ops.roi_pool(f, boxes, c["size"], c["scale"])
    )


def align():
    rng = np.random.RandomState(0)
    cases = {}
    settings = [(1, 0, True), (3, 0, False), (17, 2, False), (4, 3, True)]
    for channels, ratio, aligned in settings:
        odd = np.array(inputs.ODD_BOXES) * [1, 4.1, 4.1, 4.1, 4.1]
        if aligned and ratio == 0:
            odd = odd[2:]  # torchvision raises on inverted boxes here
        boxes = [*inputs.scattered_boxes(rng, 8, 2, 48, 56), *odd]
        cases[f"ratio_{ratio}_aligned_{aligned}"] = inputs.region_case(
            rng,
            inputs.coarse(rng, (2, channels, 12, 14)),
            boxes,
            (3, 4),
            0.25,
            ratio=ratio,
            aligned=aligned,
        )
    return _record_regions(
        cases,
        lambda f, boxes, c: ops.roi_align(
            f, boxes, c["size"], c["scale"], c["ratio"], c["aligned"]
        ),
    )


def pyramid():
    rng = np.random.RandomState(0)
    maps = [
        torch.tensor(inputs.coarse(rng, (2, 1, 128 >> i, 128 >> i), 4), requires_grad=True)
        for i in range(4)
    ]
    sides = np.exp(rng.uniform(np.log(30), np.log(500), (2, 12, 1))) * rng.uniform(
        0.8, 1, (2, 12, 2)
    )
    sides[0, :3] = [[112], [224], [448]]
    low = rng.uniform(0, 512 - sides).round()
    boxes = torch.tensor(np.concatenate([low, low + sides], -1), dtype=torch.float32)
    pooler = ops.MultiScaleRoIAlign(list("0123"), 3, 2)
    result = pooler(dict(zip("0123", maps, strict=True)), list(boxes), [(512, 512)] * 2)
    cotangent = inputs.coarse(rng, result.shape)
    result.backward(torch.tensor(cotangent))
    levels = pooler.map_levels(list(boxes)).reshape(2, 12)
    case = {"boxes": boxes, "levels": levels, "result": result.detach(), "cotangent": cotangent}
    for level, features in enumerate(maps):
        case |= {f"features_{level}": features.detach(), f"gradient_{level}": features.grad}
    return {"four_levels": case}


def _boxes(count, extent=100):
    low = torch.rand(count, 2) * extent
    return torch.cat([low, low + 2 + torch.rand(count, 2) * 40], 1)


def _rounded(threshold):
    return torch.tensor(threshold, dtype=torch.float32).item()


def nms():
    torch.manual_seed(0)
    scattered = _boxes(30).repeat(10, 1) + torch.randn(300, 4)
    cases = {}
    # Whole corners make many an IoU equal a threshold exactly. torchvision's CPU kernel compares
    # float32 IoU with a float64 threshold, so it is given one that is rounded already.
    for name, boxes in {"scattered": scattered, "whole": (scattered / 8).round()}.items():
        scores, groups = torch.randperm(300) / 300, torch.randint(3, (300,))
        cases[name] = {"boxes": boxes, "scores": scores, "groups": groups}
        for threshold in (0, 0.2, 0.3, 0.5, 0.7):
            cases[name][f"kept_{threshold}"] = ops.nms(boxes, scores, _rounded(threshold))
        cases[name]["kept_in_groups"] = ops.batched_nms(boxes, scores, groups, _rounded(0.3))
    return cases


def boxes():
    torch.manual_seed(0)
    a, b, deltas = _boxes(20) - 10, _boxes(20) - 10, torch.randn(20, 4) * 15
    coder = BoxCoder((10, 9, 5, 3))
    generator = AnchorGenerator([[21, 45.5]], [[0.4, 1, 3]])
    [anchors] = generator(
        ImageList(torch.zeros(1, 3, 50, 93), [(50, 93)]), [torch.zeros(1, 1, 4, 6)]
    )
    results = {
        "iou": ops.box_iou(a, b),
        "clipped": ops.clip_boxes_to_image(a, (60, 90)),
        "encoded": coder.encode_single(a, b),
        "decoded": coder.decode_single(deltas, b),
        "anchors": anchors,
    }
    return {"helpers": {"a": a, "b": b, "deltas": deltas, **results}}


@torch.no_grad()
def rpn():
    torch.manual_seed(0)
    head = RPNHead(32, 3)
    for weights in head.parameters():
        weights.normal_(0, 0.07)
    generator = AnchorGenerator([[16], [32], [64]], [[0.5, 1, 2]] * 3)
    limits = [{"testing": 100}, {"testing": 150}]
    network = RegionProposalNetwork(generator, head, 0.7, 0.3, 256, 0.5, *limits, 0.7).eval()
    sizes = [(64, 96), (30, 41)]
    maps = [torch.randn(2, 32, 64 // stride, 96 // stride) for stride in (8, 16, 32)]
    proposals, _ = network(ImageList(torch.zeros(2, 3, 64, 96), sizes), dict(enumerate(maps)))
    case = {"image_size": sizes, "proposals_0": proposals[0], "proposals_1": proposals[1]}
    for level, (scores, deltas) in enumerate(zip(*head(maps), strict=True)):
        case |= {f"scores_{level}": scores, f"deltas_{level}": deltas}
    return {"pyramid": case}


def targets():
    torch.manual_seed(0)
    a, b = _boxes(20, 30).requires_grad_(), _boxes(20, 30)
    overlaps = {"a": a.detach(), "b": b, "area": ops.box_area(b)}
    for kind, name in {"giou": "generalized", "diou": "distance", "ciou": "complete"}.items():
        loss = getattr(ops, f"{name}_box_iou_loss")(a, b)
        overlaps[kind] = getattr(ops, f"{name}_box_iou")(a, b).detach()
        overlaps[f"{kind}_loss"] = loss.detach()
        [overlaps[f"{kind}_gradient"]] = torch.autograd.grad(loss.sum(), a)
    overlaps |= {name: ops.box_convert(b, "xyxy", name) for name in ("xywh", "cxcywh")}

    # A grid of anchors, among which many tie for a truth's best IoU.
    generator = AnchorGenerator([[16, 32]], [[0.5, 1, 2]])
    images = ImageList(torch.zeros(1, 3, 128, 128), [(128, 128)])
    [anchors], truth = generator(images, [torch.zeros(1, 1, 16, 16)]), _boxes(11, 80)
    matches = {"anchors": anchors, "truth": truth}
    for allowed in (False, True):
        matches[f"low_quality_{allowed}"] = Matcher(0.6, 0.3, allowed)(ops.box_iou(truth, anchors))
    return {"overlaps": overlaps, "matches": matches}


def masks():
    rng = np.random.RandomState(0)
    boxes = torch.tensor(inputs.scattered_boxes(rng, 12, 12, 30, 40)[:, 1:], dtype=torch.float32)
    boxes[:3] = torch.tensor([[2, 2, 6, 6], [5.5, 3, 5.5, 9], [-20, -9, 70, 55]])
    cases = {}
    for name, shape in {"square": (7, 7), "oblong": (4, 9)}.items():
        small = torch.tensor(inputs.coarse(rng, (12, *shape)))
        pasted = paste_masks_in_image(small[:, None], boxes, (30, 40))[:, 0]
        # detectron2 pastes with this very call.
        x, y = (
            (torch.arange(n) + 0.5 - boxes[:, i, None]) / (boxes[:, i + 2] - boxes[:, i])[:, None]
            for i, n in enumerate((40, 30))
        )
        grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), -1) * 2 - 1
        sampled = torch.nn.functional.grid_sample(small[:, None], grid, align_corners=False)[:, 0]
        cases[name] = {"masks": small, "boxes": boxes, "pasted": pasted, "sampled": sampled}
    whole = torch.tensor(rng.randint(2, size=(12, 30, 40), dtype=np.uint8))
    projected = project_masks_on_boxes(whole, boxes, torch.arange(12), 5)
    return {**cases, "targets": {"masks": whole, "boxes": boxes, "projected": projected}}


def ps_align():
    return _record_regions(
        inputs.position_sensitive_cases(),
        lambda f, boxes, c: ops.ps_roi_align(f, boxes, c["size"], c["scale"], c["ratio"]),
    )


def rotated():
    boxes = np.random.RandomState(0).uniform([0, 0, 5, 3, -180], [50, 50, 40, 20, 180], (30, 5))
    a, b = torch.tensor(boxes, dtype=torch.float32).split([10, 20])
    return {"pairs": {"a": a, "b": b, "iou": ops.box_iou(a, b, fmt="cxcywhr")}}


def rotated_targets():
    rng = np.random.RandomState(0)
    boxes = rng.uniform([0, 0, 10, 6, -180], [60, 60, 40, 20, 180], (420, 5))
    truth, anchors = torch.tensor(boxes, dtype=torch.float32).split([20, 400])
    case = {"truth": truth, "anchors": anchors}
    case["corners"] = ops.box_convert(truth, "cxcywhr", "xyxyxyxy")
    iou = ops.box_iou(truth, anchors, fmt="cxcywhr")
    for allowed in (False, True):
        case[f"low_quality_{allowed}"] = Matcher(0.6, 0.3, allowed)(iou)
    return {"matches": case}


RECORDERS = {
    "rotated_targets": rotated_targets,
    "ps_align": ps_align,
    "rotated": rotated,
    "targets": targets,
    "masks": masks,
    "pool": pool,
    "align": align,
    "pyramid": pyramid,
    "nms": nms,
    "boxes": boxes,
    "rpn": rpn,
    "mask_rcnn": mask_rcnn.record,
}
