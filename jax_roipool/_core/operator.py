"""What has to be said about an operator to make a primitive of it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jax_roipool._core.custom_call import Kernel, Result


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operator:
    """All operands and results share zero or more leading batch axes."""

    name: str
    # The custom calls for "cpu" and for "cuda". Plain JAX can be a primitive without any, for the
    # sake of its sharding types: those of gathers and loops would otherwise need annotations.
    kernels: Mapping[str, Kernel] = dataclasses.field(default_factory=dict)
    # (operand avals, **params) -> the axes after the batch's, and the type, of each result.
    results: Callable[..., Sequence[Result]]
    # (operands, **params) -> the same results from JAX operations.
    plain: Callable[..., Sequence[jax.Array]]
    # How many axes the last operand has after the batch's.
    last_operand_rank: int
    # How many operands, at the end, have a row for each box, if every result has one too.
    box_operands: int = 0
    # Whether only some backends have this kernel. On the others `plain` is the native way:
    # it takes `implementation`, and hands it to the primitives that it is made of.
    composite: bool = False

    def batch_rank(self, operands: Sequence[Any]) -> int:
        return len(operands[-1].shape) - self.last_operand_rank
