"""An example call. Its axes have names, so that it can be made small, large or symbolic."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Sizes: TypeAlias = Mapping[str, Any]
Arrays: TypeAlias = dict[str, Any]

# B images of H x W cells with C channels, R boxes to pool, N candidates, G truths and K classes.
SMALL: Sizes = {"B": 4, "H": 6, "W": 7, "C": 2, "R": 5, "N": 20, "G": 5, "K": 3}
# Enough for the kernels to share out their work.
MEDIUM: Sizes = {"B": 2, "H": 40, "W": 40, "C": 6, "R": 60, "N": 1500, "G": 9, "K": 4}
# A real detector's.
LARGE: Sizes = {"B": 2, "H": 100, "W": 152, "C": 256, "R": 512, "N": 20_000, "G": 100, "K": 80}


def _as_drawn(uniform: Any, _: Sizes) -> Any:
    return uniform


@dataclasses.dataclass(frozen=True)
class Array:
    # Such as "B H W 6*C". An array without B is shared by the images.
    axes: str
    # Makes the array's values from uniform random numbers in [0, 1).
    fill: Callable[[Any, Sizes], Any] = _as_drawn
    dtype: Any = np.float32

    def shape(self, sizes: Sizes) -> jax.ShapeDtypeStruct:
        lengths = [
            math.prod(int(x) if x.isdigit() else sizes[x] for x in axis.split("*"))
            for axis in self.axes.split()
        ]
        return jax.ShapeDtypeStruct(tuple(lengths), self.dtype)

    def draw(self, rng: np.random.Generator, sizes: Sizes) -> Any:
        return np.asarray(self.fill(rng.random(self.shape(sizes).shape), sizes), self.dtype)

    @property
    def is_shared(self) -> bool:
        return not self.axes.startswith("B")


@dataclasses.dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    # The function's arguments, by keyword. Each value of `arrays` is an `Array` or a list of
    # `Array`s, and `settings` has the static arguments.
    arrays: Arrays
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    # If a function has several entries, a label that tells this entry from the first.
    variant: str = ""
    # The arrays whose derivatives have kernels of their own.
    adjoints: tuple[str, ...] = ()
    has_forward_mode: bool = True
    # Whether the method defines its results as constants, which have no derivative.
    is_constant: bool = False
    # The matmul precision to call with, for a function whose products follow JAX's default
    # precision, which on a GPU may be TF32.
    precision: str | None = None
    # The platforms with kernels, if the function takes `implementation`. Elsewhere "native" is
    # plain JAX too.
    platforms: tuple[str, ...] = ("cpu", "cuda")
    # Axis lengths that replace the lengths in MEDIUM and in LARGE.
    medium: Sizes = dataclasses.field(default_factory=dict)
    large: Sizes = dataclasses.field(default_factory=dict)
    # Limits on a GPU's temporary memory at the large size, gradients included. The first limit is
    # for the native kernels, and the second for plain JAX.
    megabytes: tuple[int, ...] = (1,)

    @property
    def name(self) -> str:
        return f"{self.function.__name__}, {self.variant}".removesuffix(", ")

    def takes(self, keyword: str) -> bool:
        return keyword in inspect.signature(self.function).parameters

    def call(self, arrays: Arrays, **options: Any) -> Any:
        """Options that the function does not have are left out."""
        options = {key: value for key, value in options.items() if self.takes(key)}
        with jax.default_matmul_precision(self.precision):
            return self.function(**arrays, **{**self.settings, **options})

    def with_adjoints(self, arrays: Arrays, **options: Any) -> Any:
        """The results, the gradients of `adjoints`, and the tangent when the last of them moves."""
        if not self.adjoints:
            return self.call(arrays, **options)

        def first_result(*moved: Any) -> Any:
            given = arrays | dict(zip(self.adjoints[-len(moved) :], moved, strict=True))
            first, *others = jax.tree.leaves(self.call(given, **options))
            return first, others

        moved = [arrays[name] for name in self.adjoints]
        result, pull_back, others = jax.vjp(first_result, *moved, has_aux=True)
        waves = jnp.cos(jnp.arange(result.size, dtype="f4")).reshape(result.shape)
        everything = [result, others, pull_back(waves.astype(result.dtype))]
        if self.has_forward_mode:
            everything.append(jax.jvp(first_result, moved[-1:], moved[-1:], has_aux=True)[1])
        return everything

    def shapes(self, sizes: Sizes) -> Arrays:
        return dict(jax.tree.map(lambda array: array.shape(sizes), self.arrays))

    def draw(self, sizes: Sizes, seed: int = 0) -> Arrays:
        rng = np.random.default_rng(seed)
        return dict(jax.tree.map(lambda array: array.draw(rng, sizes), self.arrays))
