"""Checks of single arguments. Each message names the argument, what came and what is expected."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_roipool._core import sharding

ArrayInput: TypeAlias = ArrayLike | Sequence[Any]
Layout: TypeAlias = Literal["NHWC", "NCHW"]
Implementation: TypeAlias = Literal["native", "xla"] | None
Shape: TypeAlias = sharding.Shape
T = TypeVar("T")

MAX_INDEX = 2**31 - 1
_FLOAT_TYPES = (jnp.float32, jnp.float64, jnp.bfloat16, jnp.float16)


def is_traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _refuse_traced(name: str, value: object) -> None:
    if is_traced(value):
        raise TypeError(
            f"{name} must be static, but got a traced value. Pass a Python value, and under "
            "jax.jit close over it or list it in static_argnames."
        )


def refuse_masked(name: str, value: object) -> None:
    if any(isinstance(leaf, np.ma.MaskedArray) for leaf in jax.tree.leaves(value)):
        raise ValueError(
            f"{name} must not be a NumPy masked array, as its mask would be lost. Pass "
            f"{name}.filled(0), and mark the real entries with `valid`."
        )


def _scalar(name: str, value: Any, kinds: tuple[type, ...], expected: str) -> Any:
    _refuse_traced(name, value)
    refuse_masked(name, value)
    if jax.export.is_symbolic_dim(value):
        raise TypeError(
            f"{name} cannot be symbolic, but got {value}. Export a function for each value."
        )
    is_numpy = isinstance(value, np.ndarray | np.generic | jax.Array) and value.ndim == 0
    item = value.item() if is_numpy else value
    if not isinstance(item, kinds) or (isinstance(item, bool) and bool not in kinds):
        raise TypeError(f"{name} must be {expected}, but got {value!r}.")
    return item


def integer(name: str, value: Any, low: int = 1, high: int = MAX_INDEX) -> int:
    result = int(_scalar(name, value, (int,), "an int"))
    if not low <= result <= high:
        expected = (
            f"between {low:,} and {high:,}" if low > 0 or result < low else f"at most {high:,}"
        )
        raise ValueError(f"{name} must be {expected}, but got {result}.")
    return result


def length(name: str, value: Any) -> Any:
    """A positive int, or a symbolic dimension."""
    return value if jax.export.is_symbolic_dim(value) else integer(name, value)


def _float(name: str, value: Any) -> float:
    item = _scalar(name, value, (int, float), "a number")
    try:
        return float(item)
    except OverflowError:
        return math.inf if item > 0 else -math.inf


def number(name: str, value: Any, low: float = -math.inf) -> float:
    result = _float(name, value)
    if not result >= low:
        expected = "a number" if low == -math.inf else f"at least {low:g}"
        raise ValueError(f"{name} must be {expected}, but got {result}.")
    return result


def threshold(name: str, value: Any, dtype: Any, low: float = -math.inf) -> Any:
    """A scalar of type `dtype`: a JAX array if `value` is traced, and else a NumPy array."""
    if not is_traced(value):
        with np.errstate(over="ignore"):
            return np.array(number(name, value, low)).astype(dtype)
    array = real_array(name, value)
    check_shape(name, array, (), "one number; use jax.vmap for several")
    return jax.lax.stop_gradient(array.astype(dtype))


def iou_threshold(name: str, value: Any, dtype: Any, low: float = 0) -> Any:
    if not is_traced(value) and number(name, value, low) > 1:
        raise ValueError(
            f"{name} must be at most 1, but got {value}. An overlap is a fraction, not in per cent."
        )
    return threshold(name, value, dtype, low)


def score_threshold(value: Any, dtype: Any) -> Any:
    return threshold("score_threshold", -math.inf if value is None else value, dtype)


def positive(name: str, value: Any) -> float:
    result = _float(name, value)
    if not 0 < result < math.inf:
        raise ValueError(f"{name} must be positive and finite, but got {result}.")
    return result


def flag(name: str, value: Any) -> bool:
    return bool(_scalar(name, value, (bool, int), "True or False"))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def several(name: str, value: Any, check: Callable[[str, Any], T]) -> tuple[T, ...]:
    """A static, non-empty sequence; one value counts as a sequence of one."""
    _refuse_traced(name, value)
    refuse_masked(name, value)
    if isinstance(value, jax.Array):
        value = np.asarray(value)  # under jit, its items would be traced
    items = tuple(check(name, item) for item in (value if _is_sequence(value) else [value]))
    if not items:
        raise ValueError(f"{name} must hold at least one value, but is empty.")
    return items


def pair(name: str, value: Any, check: Callable[[str, Any], T]) -> tuple[T, T]:
    if _is_sequence(value) and len(value) != 2:
        raise ValueError(f"{name} must be one value or a (height, width) pair, but got {value!r}.")
    items = several(name, value, check)
    return items[0], items[-1]


def choice(name: str, value: Any, options: tuple[str | None, ...]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in options:
        listed = " or ".join(map(repr, options))
        raise ValueError(f"{name} must be {listed}, but got {value!r}.")
    return value


def is_channels_last(layout: Any) -> bool:
    return bool(choice("layout", layout, ("NHWC", "NCHW")) == "NHWC")


def implementation(value: Any) -> Implementation:
    chosen: Implementation = choice("implementation", value, ("native", "xla", None))
    return chosen


def as_given(name: str, value: Any) -> Any:
    """A JAX array, or a NumPy array whose 64-bit values JAX has not narrowed yet."""
    if isinstance(value, jax.Array):
        return value
    refuse_masked(name, value)
    try:
        array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    except (ValueError, TypeError) as error:
        if not isinstance(value, list | tuple):
            raise TypeError(f"{name} must be an array, but got {type(value).__name__}.") from error
        remedy = "Pad its rows to one length."
        if name == "boxes":
            remedy = (
                "Pad every image to one number of boxes, and pass `valid` to mark the real ones."
            )
        raise ValueError(f"{name} must be rectangular, but got a ragged list. {remedy}") from error
    if array.dtype == object and any(map(jax.export.is_symbolic_dim, array.ravel())):
        return jnp.asarray(value)
    if array.dtype.kind in "OSU":
        raise TypeError(f"{name} must be an array of numbers, but got {type(value).__name__}.")
    return in_native_order(array)


def in_native_order(array: Any) -> Any:
    """JAX refuses an array in the foreign byte order, or worse, reads it as if it were native."""
    if isinstance(array, np.ndarray) and not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder())
    return array


def with_plain_booleans(array: jax.Array) -> jax.Array:
    """A boolean is true if its byte is not 0, but some of XLA's operations read only one bit."""
    return array.astype(np.uint8) != 0 if array.dtype == bool else array


def one_or_several(name: str, value: Any, rank: int) -> list[Any]:
    """A list of arrays of at least this rank is several arrays; any other list is one array."""
    if not isinstance(value, list | tuple):
        return [value]
    if not value:
        raise ValueError(f"{name} must hold at least one array, but is empty.")
    return list(value) if any(getattr(item, "ndim", 0) >= rank for item in value) else [value]


def _canonical(array: Any) -> Any:
    """NumPy's arrays are left for the inner `jit` to move, as `jnp.asarray` would compile too."""
    with np.errstate(over="ignore"):
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def any_array(name: str, value: Any) -> jax.Array:
    given = as_given(name, value)
    array = _canonical(given)
    if array.dtype != given.dtype and given.dtype.kind in "iu" and np.any(array != given):
        raise ValueError(
            f"{name} holds integers that do not fit in {array.dtype}. Turn on jax_enable_x64."
        )
    return cast(jax.Array, array)


def float_array(name: str, value: Any, or_bytes: bool = False) -> jax.Array:
    array = as_given(name, value)
    if array.dtype not in _FLOAT_TYPES and not (or_bytes and is_bytes(array.dtype)):
        expected = "float32, float64, bfloat16" + (
            ", float16, uint8 or bool" if or_bytes else " or float16"
        )
        raise TypeError(
            f"{name} must be {expected}, but got {array.dtype}. "
            "Convert it with .astype(jnp.float32)."
        )
    return cast(jax.Array, _canonical(array))


def is_bytes(dtype: Any) -> bool:
    return dtype in (np.uint8, np.bool_)


def score_array(name: str, value: Any) -> jax.Array:
    """Like `real_array`, but floats keep their type."""
    array = as_given(name, value)
    return float_array(name, array) if array.dtype in _FLOAT_TYPES else real_array(name, array)


def real_array(name: str, value: Any, exact_integers: bool = True) -> jax.Array:
    """Any real array, as float32; float64 stays float64.

    With `exact_integers`, 64-bit mode takes integers that float32 might round as float64.
    """
    array = as_given(name, value)
    if not (jnp.issubdtype(array.dtype, jnp.floating) or jnp.issubdtype(array.dtype, jnp.integer)):
        raise TypeError(f"{name} must hold floats or integers, but got {array.dtype}.")
    if array.dtype != np.float64:
        is_wide = array.dtype.itemsize >= 4 and jnp.issubdtype(array.dtype, jnp.integer)
        array = array.astype(jnp.result_type(float) if exact_integers and is_wide else np.float32)
    return cast(jax.Array, _canonical(array))


def box_array(
    name: str, value: Any, axes: str = "R", numbers: int = 4, sibling: str = ""
) -> jax.Array:
    """Rows of four or five numbers. `axes` names the axes that must come before a row's axis.

    `sibling` is the function to recommend for rows of the other length.
    """
    array = real_array(name, value, exact_integers=False)
    if isinstance(value, list | tuple) and array.shape[-1] == 0:
        array = array.reshape(*array.shape, numbers)
    if array.ndim <= len(axes) or array.shape[-1] != numbers:
        expected = ", ".join(["...", *axes, str(numbers)])
        message = f"{name} must have shape [{expected}], but got {array.shape}."
        if sibling and {numbers, *array.shape[-1:]} == {4, 5}:
            message += f" For {'rotated' if numbers == 4 else 'upright'} boxes, use {sibling}."
        raise ValueError(message)
    return sharding.with_whole_rows(array)


def upright_or_rotated(name: str, value: Any, rotated: bool, axes: str = "R") -> jax.Array:
    """The boxes of a function that has a `rotated` flag."""
    return box_array(name, value, axes, 5 if rotated else 4, f"rotated={not rotated}")


def integer_array(name: str, value: Any, shape: Shape, expected: str = "integers") -> Any:
    """Integers or booleans with one entry for each box; possibly still a NumPy array."""
    array = as_given(name, value)
    check_shape(name, array, shape, "one entry for each box")
    if 0 in shape:
        return array.astype(np.int32)
    if not (array.dtype == bool or jnp.issubdtype(array.dtype, jnp.integer)):
        raise TypeError(f"{name} must hold {expected}, but got {array.dtype}.")
    return array


def valid_mask(valid: Any, shape: Shape, name: str = "valid") -> jax.Array | None:
    if valid is None:
        return None
    return cast(jax.Array, integer_array(name, valid, shape, "booleans").astype(bool))


def check_shape(name: str, array: Any, shape: Shape, meaning: str, remedy: str = "") -> None:
    if array.shape != shape:
        message = f"{name} must have shape {shape} ({meaning}), but got {array.shape}. {remedy}"
        raise ValueError(message.rstrip())


def check_broadcast(names: str, first: Shape, second: Shape) -> None:
    try:
        jnp.broadcast_shapes(first, second)
    except ValueError:
        raise ValueError(
            f"The leading axes of {names} must broadcast together, but are {first} and {second}."
        ) from None


def check_limit(what: str, size: Any, limit: int) -> None:
    """Symbolic sizes pass here; the kernels check them when they are known."""
    if isinstance(size, int) and size > limit:
        raise ValueError(f"{what} must be at most {limit:,}, but is {size:,}.")


def geometry_type(dtype: Any) -> np.dtype[Any]:
    """The type of the geometry and the sums that go with values of `dtype`."""
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def widest_geometry_type(*arrays: jax.Array) -> np.dtype[Any]:
    return np.result_type(*(geometry_type(array.dtype) for array in arrays))
