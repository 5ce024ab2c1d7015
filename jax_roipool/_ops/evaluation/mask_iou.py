"""How much masks overlap."""

from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._core.custom_call import Result, direct
from jax_roipool._core.division import ratio
from jax_roipool._core.operator import Choice, Operator
from jax_roipool._core.primitive import NamedPrimitive
from jax_roipool._core.staging import staged

_Kind: TypeAlias = Literal["iou", "ioa", "ios"]
# Plain JAX multiplies this many pixels at a time. float32 counts exactly up to 2^24.
_PIXELS_IN_A_STEP = 1 << 15


def mask_iou(
    a: ArrayInput, b: ArrayInput, *, kind: _Kind = "iou", implementation: Implementation = None
) -> jax.Array:
    """The overlap of every mask of `a` with every mask of `b`.

    Pixels are counted exactly. An empty mask overlaps nothing.

    Args:
      a: `[*B, M, H, W]` booleans, or integers that are true where they are not 0.
      b: `[*B, N, H, W]`. The leading axes broadcast.
      kind: what the shared pixels are divided by: the union for `"iou"`, the area of `b` for
        `"ioa"`, and the smaller area for `"ios"`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists. Only the CPU has a
        kernel; elsewhere every value means a matrix product in plain JAX.

    Returns:
      `[*B, M, N]` float32.

    Raises:
      ValueError: if the shapes do not fit together, or `kind` is unknown.
      TypeError: if the masks are floats.

    Examples:
      >>> mask_iou([[[1, 1, 1, 0]]], [[[0, 1, 1, 1]], [[0, 0, 0, 0]]]).tolist()
      [[0.5, 0.0]]
    """
    a, b = _masks("a", a), _masks("b", b)
    if a.shape[-2:] != b.shape[-2:]:
        raise ValueError(
            f"a and b must have the same height and width, but got shapes {a.shape} and {b.shape}."
        )
    check.check_broadcast("a and b", a.shape[:-3], b.shape[:-3])
    check.check_limit("H * W of the masks", a.shape[-2] * a.shape[-1], check.MAX_INDEX)
    return _overlaps(
        (a, b),
        kind=check.choice("kind", kind, get_args(_Kind)),
        implementation=check.implementation(implementation),
    )


def _masks(name: str, value: Any) -> jax.Array:
    masks = check.any_array(name, value)
    if masks.ndim < 3:
        raise ValueError(
            f"{name} must have shape [..., masks, H, W], but got {masks.shape}. For one mask, pass "
            f"{name}[None]."
        )
    if jnp.issubdtype(masks.dtype, jnp.inexact):
        raise TypeError(
            f"{name} must hold booleans or integers, but got {masks.dtype}. Pass {name} > 0.5 for "
            f"probabilities, or {name} > 0 for logits."
        )
    return masks


@staged
def _overlaps(
    maps: tuple[jax.Array, jax.Array], *, kind: str, implementation: Implementation
) -> jax.Array:
    shared, area_a, area_b = mask_counts(*maps, implementation)
    return mask_overlap(shared, area_a, area_b, kind)


def mask_counts(a: jax.Array, b: jax.Array, implementation: Implementation) -> list[jax.Array]:
    """The pixels that each pair shares, and those of each mask of `a` and of `b`."""
    rank = max(a.ndim, b.ndim)
    as_bytes = (masks if check.is_bytes(masks.dtype) else masks != 0 for masks in (a, b))
    operands = _Masks(*(lax.expand_dims(x, range(rank - x.ndim)) for x in as_bytes))
    return _count_p(operands, Choice(implementation))


def mask_overlap(shared: jax.Array, area_a: jax.Array, area_b: jax.Array, kind: str) -> jax.Array:
    area_a, area_b = area_a[..., :, None], area_b[..., None, :]
    whole = {"iou": area_a + (area_b - shared), "ioa": area_b, "ios": jnp.minimum(area_a, area_b)}
    return ratio(shared.astype(np.float32), jnp.maximum(whole[kind], 1).astype(np.float32))


class _Masks(NamedTuple):
    a: jax.Array  # [*B, M, H, W] of bytes
    b: jax.Array  # [*B, N, H, W]


def _count(operands: _Masks, _: Choice) -> list[jax.Array]:
    a, b = operands
    pixels = a.shape[-2] * a.shape[-1]
    a, b = (masks.reshape(*masks.shape[:-2], pixels) for masks in (a, b))
    batch, rows, columns = (
        jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2]),
        a.shape[-2],
        b.shape[-2],
    )
    zeros = [jnp.zeros((*batch, *x), jnp.int32) for x in ((rows, columns), (rows,), (columns,))]
    if pixels == 0:
        return zeros
    length = jax.core.min_dim(pixels, _PIXELS_IN_A_STEP)

    def add_piece(step: jax.Array, counts: list[jax.Array]) -> list[jax.Array]:
        # The last piece is moved back to fit, so its first pixels have been counted already.
        start = jnp.minimum(step * length, pixels - length)
        is_new = start + jnp.arange(length, dtype=jnp.int32) >= step * length
        pieces = (lax.dynamic_slice_in_dim(masks, start, length, -1) for masks in (a, b))
        of_a, of_b = (is_new & check.with_plain_booleans(x).astype(bool) for x in pieces)
        shared = jnp.matmul(
            of_a.astype(jnp.bfloat16), of_b.astype(jnp.bfloat16).mT, preferred_element_type="f4"
        )
        more = shared.astype(jnp.int32), of_a.sum(-1, jnp.int32), of_b.sum(-1, jnp.int32)
        return [old + new for old, new in zip(counts, more, strict=True)]

    steps = jnp.int32((pixels - 1) // _PIXELS_IN_A_STEP + 1)
    counts: list[jax.Array] = lax.fori_loop(jnp.int32(0), steps, add_piece, zeros)
    return counts


def _results(operands: _Masks, _: Choice) -> list[Result]:
    rows, columns = operands.a.shape[-3], operands.b.shape[-3]
    return [(shape, jnp.int32) for shape in ((rows, columns), (rows,), (columns,))]


_count_p = NamedPrimitive(
    Operator[_Masks, Choice](
        name="mask_counts",
        batch_rank=lambda operands: operands.a.ndim - 3,
        results=_results,
        plain=_count,
        kernels={"cpu": direct("jax_roipool_mask_counts_v1")},
        composite=True,
        shareable=("a", "b"),
    )
)
