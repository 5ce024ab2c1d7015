"""The one place that makes a primitive. An operator's rules get their operands by name."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, xla

from jax_roipool._core import lowering, sharding
from jax_roipool._core.batching import batch
from jax_roipool._core.names import Tree, are_among, flat_or_none, named
from jax_roipool._core.operator import Operands, Operator, Settings
from jax_roipool._core.repeats import Repeats, broadcast_shared


class NamedPrimitive(Generic[Operands, Settings]):
    """An operator as a JAX primitive, with abstract evaluation, batching, sharding and lowering.

    The primitive has no derivative until one of the `define` methods is called.
    """

    def __init__(self, operator: Operator[Operands, Settings]) -> None:
        self._operator = operator
        self._primitive = primitive = Primitive(operator.name)
        primitive.multiple_results = True
        primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
        primitive.def_abstract_eval(self._abstract_eval)
        batching.fancy_primitive_batchers[primitive] = functools.partial(batch, operator, primitive)
        lowering.register(operator, primitive)

    def __call__(self, operands: Operands, settings: Settings) -> list[jax.Array]:
        arrays, tree = jax.tree.flatten(operands)
        rank = self._operator.batch_rank(operands)
        arrays, repeats = broadcast_shared(arrays, are_among(tree, self._operator.shareable), rank)
        results: list[jax.Array] = self._primitive.bind(
            *sharding.agree(arrays, rank), tree=tree, settings=settings, repeats=repeats
        )
        return results

    def _abstract_eval(self, *avals: Any, tree: Tree, settings: Settings, repeats: Repeats) -> Any:
        return [
            sharding.result_aval(avals, len(repeats[0]), trailing, dtype)
            for trailing, dtype in self._operator.results(named(tree, avals), settings)
        ]

    def define_jvp(
        self, rule: Callable[[Operands, Operands, Settings], tuple[Sequence[Any], Sequence[Any]]]
    ) -> None:
        """`rule(operands, their tangents, settings)` returns the results and their tangents.

        An operand that does not move has a symbolic zero for a tangent: see `has_tangent`.
        """

        def jvp(primals: Any, tangents: Any, *, tree: Tree, settings: Settings, **_: Any) -> Any:
            return rule(named(tree, primals), named(tree, tangents), settings)

        ad.primitive_jvps[self._primitive] = jvp

    def define_no_jvp(self, message: str) -> None:
        """Makes any request for a derivative raise `NotImplementedError` with this message."""

        def refuse(*_: Any) -> NoReturn:
            raise NotImplementedError(message)

        self.define_jvp(refuse)

    def define_transpose(
        self, field: str, rule: Callable[[list[jax.Array], Operands, Settings], Any]
    ) -> None:
        """`rule(the results' cotangents, operands, settings)` returns the cotangent of `field`.

        The primitive is linear in that operand, of which the rule may read only shapes and types.
        """

        def transpose(
            cotangents: Any, *given: Any, tree: Tree, settings: Settings, **_: Any
        ) -> Any:
            if not has_tangent(*cotangents):
                return [None] * len(given)
            operands = named(tree, [x.aval if ad.is_undefined_primal(x) else x for x in given])
            linear = rule([*map(ad.instantiate_zeros, cotangents)], operands, settings)
            found = zip(flat_or_none(tree, field, linear), given, strict=True)
            return [cotangent if ad.is_undefined_primal(x) else None for cotangent, x in found]

        ad.primitive_transposes[self._primitive] = transpose

    def define_linear(
        self,
        field: str,
        transpose: Callable[[list[jax.Array], Operands, Settings], Any],
        slope: Callable[[Operands, Operands, Settings], jax.Array | None] = lambda *_: None,
    ) -> None:
        """Declares the primitive linear in the operand `field`.

        `transpose(the results' cotangents, operands, settings)` returns that operand's cotangent.
        `slope(operands, their tangents, settings)` returns what the other operands' tangents add to
        the tangent of the only result, or None if they add nothing.
        """

        def jvp(operands: Any, tangents: Any, settings: Settings) -> tuple[Any, Any]:
            results, from_others = self(operands, settings), slope(operands, tangents, settings)
            linear = getattr(tangents, field)
            if not jax.tree.leaves(linear):  # A symbolic zero has no leaves.
                zeros = [*map(zero_tangent, results)]
                return results, zeros if from_others is None else [from_others]
            pushed = self(operands._replace(**{field: as_arrays(linear)}), settings)
            return results, pushed if from_others is None else [pushed[0] + from_others]

        self.define_jvp(jvp)
        self.define_transpose(field, transpose)

    def as_transpose(self, field: str) -> Callable[[list[jax.Array], Any, Settings], jax.Array]:
        """A transpose rule that calls this primitive, with the cotangent as its operand `field`."""

        def rule(cotangents: list[jax.Array], operands: Any, settings: Settings) -> jax.Array:
            return self(operands._replace(**{field: cotangents[0]}), settings)[0]

        return rule


def zero_tangent(array: jax.Array) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def has_tangent(*tangents: Any) -> bool:
    """Whether any of the tangents is more than a symbolic zero."""
    return not all(isinstance(tangent, ad.Zero) for tangent in tangents)


def as_arrays(tangents: Any) -> Any:
    """A tangent, or a tuple of tangents, with arrays of zeros in place of symbolic zeros."""
    return jax.tree.map(ad.instantiate_zeros, tangents, is_leaf=lambda x: isinstance(x, ad.Zero))
