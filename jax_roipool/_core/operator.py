"""`Operator`, the description from which primitive.py makes a JAX primitive."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import jax

from jax_roipool._core.arguments import Implementation
from jax_roipool._core.custom_call import Call, Result

# A named tuple of arrays. A field may also be a tuple of arrays, or None. All of the arrays, and
# the operator's results, share zero or more leading axes: the batch.
Operands = TypeVar("Operands")
# A named tuple of static values, or None. If the operator has kernels, one of the fields is
# `implementation`.
Settings = TypeVar("Settings")


class Choice(NamedTuple):
    """The settings of an operator that has no other setting than its implementation."""

    implementation: Implementation


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operator(Generic[Operands, Settings]):
    """Describes one primitive: the shapes of its results, and the ways to compute them.

    `batch_rank` and `results` may read only an operand's `shape`, `ndim` and `dtype`.
    """

    name: str
    # How many leading axes the batch has.
    batch_rank: Callable[[Operands], int]
    # For each result, its axes after the batch's, and its type.
    results: Callable[[Operands, Settings], Sequence[Result]]
    # Computes the results with JAX's own operations.
    plain: Callable[[Operands, Settings], Sequence[jax.Array]]
    # For "cpu" and for "cuda", a function that computes the results with custom calls. The mapping
    # may be empty: inside a primitive, the gathers and loops of plain JAX need no sharding
    # annotations.
    kernels: Mapping[str, Callable[[Call, Operands, Settings], Sequence[jax.Array]]] = (
        dataclasses.field(default_factory=dict)
    )
    # Whether `plain` is the native way on a backend without a kernel, and so no reason to warn.
    # `plain` then hands `implementation` to the primitives that it is made of.
    composite: bool = False
    # The operands that have a row for each box, if every result has such rows too. When `vmap`
    # maps only these operands, the mapped axis joins the axis of boxes, and the features are not
    # copied.
    per_box: tuple[str, ...] = ()
    # The operands whose batch axes may have length 1, to be shared along those axes. `plain` and
    # the kernels must accept such an operand. See repeats.py.
    shareable: tuple[str, ...] = ()
