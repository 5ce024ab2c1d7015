"""What has to be said about an operator to make a primitive of it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jax_roipool._arguments import Shape


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operator:
    """All operands and results share zero or more leading batch axes."""

    name: str
    # The custom call. Exported functions hold it, so a released one never changes.
    target: str | None
    # The parameters that go to the kernel as attributes.
    attributes: tuple[str, ...]
    # (operand avals, **params) -> the axes after the batch's, and the type, of each result.
    results: Callable[..., Sequence[tuple[Shape, Any]]]
    # (operands, **params) -> the same results from JAX operations.
    plain: Callable[..., Sequence[jax.Array]]
    # How many axes the last operand has after the batch's.
    last_operand_rank: int
    # How many operands, at the end, have a row for each box, if every result has one too.
    box_operands: int = 0
    # Whether the results are sums, which some backends accumulate in the result itself.
    accumulates: bool = False
    # If so, only some backends have this kernel, and on the others `plain` is the native way:
    # it takes `implementation`, and hands it to the primitives that it is made of.
    composite: bool = False

    def batch_rank(self, operands: Sequence[Any]) -> int:
        return len(operands[-1].shape) - self.last_operand_rank
