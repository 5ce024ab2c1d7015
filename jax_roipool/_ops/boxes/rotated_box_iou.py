"""The IoU of all pairs of rotated boxes. docs/walkthrough.md includes the marked parts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import direct
from jax_roipool._core.operator import Choice, Operator
from jax_roipool._core.primitive import NamedPrimitive, as_arrays
from jax_roipool._core.staging import staged
from jax_roipool._ops.boxes import rotated_geometry as plain
from jax_roipool._ops.boxes.rotated_slopes import iou_tangent


# --8<-- [start:function]
def rotated_box_iou(
    a: ArrayInput, b: ArrayInput, *, implementation: Implementation = None
) -> jax.Array:
    """The intersection over union of every pair of rotated boxes.

    Boxes without area, or not finite, overlap nothing. The result has the same first derivatives as
    `paired_rotated_box_iou`. Their time grows with the number of pairs that overlap.

    Args:
      a: `[*B, N, 5]` as `(cx, cy, w, h, degrees)`, anticlockwise as seen with y down.
      b: `[*B, M, 5]`. The leading axes broadcast.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists.

    Returns:
      `[*B, N, M]`, in `[0, 1]`.

    Raises:
      ValueError: if the shapes do not fit together.

    Examples:
      >>> rotated_box_iou([[0, 0, 4, 2, 0]], [[0, 0, 2, 2, 90], [0, 2, 4, 2, 0]]).tolist()
      [[0.5, 0.0]]
    """
    a = check.box_array("a", a, "N", numbers=5, sibling="box_iou")
    b = check.box_array("b", b, "M", numbers=5, sibling="box_iou")
    check.check_broadcast("a and b", a.shape[:-2], b.shape[:-2])
    return _all_pairs(a, b, implementation=check.implementation(implementation))


@staged
def _all_pairs(a: jax.Array, b: jax.Array, *, implementation: Implementation) -> jax.Array:
    batch, real = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2]), jnp.result_type(a, b)
    a, b = (jnp.broadcast_to(x.astype(real), (*batch, *x.shape[-2:])) for x in (a, b))
    return iou_p(Pairs(a, b), Choice(implementation))[0]
    # --8<-- [end:function]


# --8<-- [start:primitive]
class Pairs(NamedTuple):
    a: jax.Array  # [*B, N, 5]
    b: jax.Array  # [*B, M, 5]


iou_p = NamedPrimitive(
    Operator[Pairs, Choice](
        name="rotated_box_iou",
        batch_rank=lambda pairs: pairs.a.ndim - 2,
        results=lambda pairs, _: [((pairs.a.shape[-2], pairs.b.shape[-2]), pairs.a.dtype)],
        plain=lambda pairs, _: [plain.all_pairs(pairs.a, pairs.b)],
        kernels=dict.fromkeys(["cpu", "cuda"], direct("jax_roipool_rotated_iou_v1")),
    )
)


def _iou_jvp(pairs: Pairs, tangents: Pairs, choice: Choice) -> tuple[Any, Any]:
    [iou] = iou_p(pairs, choice)
    return [iou], [iou_tangent(pairs, iou, as_arrays(tangents))]


iou_p.define_jvp(_iou_jvp)
# --8<-- [end:primitive]
