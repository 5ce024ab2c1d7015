import inputs
import torch
from torchvision import ops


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


RECORDERS = {"pool": pool}
