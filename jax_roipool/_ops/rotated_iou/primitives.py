"""The IoU of all pairs, and NMS's suppression with this overlap rule."""

from jax_roipool._core.custom_call import direct
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import make_primitive
from jax_roipool._ops.nms.primitives import chained, indices_result, sorting_groups
from jax_roipool._ops.rotated_iou import xla as plain

iou_p = make_primitive(
    Operator(
        name="rotated_box_iou",
        kernels=dict.fromkeys(["cpu", "cuda"], direct("jax_roipool_rotated_iou_v1")),
        results=lambda a, b, **_: [((a.shape[-2], b.shape[-2]), a.dtype)],
        plain=plain.all_pairs,
        last_operand_rank=2,
    )
)

_suppress = chained("jax_roipool_rotated_suppress_v1")
_suppress_on_cuda = sorting_groups(
    chained("jax_roipool_rotated_suppress_v1", with_ends="jax_roipool_rotated_suppress_v2")
)

suppress_p = make_primitive(
    Operator(
        name="rotated_nms_suppress",
        kernels={"cpu": _suppress, "cuda": _suppress_on_cuda},
        results=indices_result,
        plain=plain.suppress,
        last_operand_rank=1,
    )
)
