"""A whole deformable attention layer in Flax. Run as a program, it learns where to look."""

import argparse
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import jax_roipool as ops


class DeformableAttention(nnx.Module):
    """Each head of each query reads a few points on each level, around the query's own point."""

    def __init__(self, width: int, heads: int, levels: int, points: int, rngs: nnx.Rngs) -> None:
        self.shape = heads, levels, points
        count, zeros = math.prod(self.shape), nnx.initializers.zeros
        self.value_proj = nnx.Linear(width, width, rngs=rngs)
        self.sampling_offsets = nnx.Linear(width, 2 * count, kernel_init=zeros, rngs=rngs)
        self.attention_weights = nnx.Linear(width, count, kernel_init=zeros, rngs=rngs)
        self.output_proj = nnx.Linear(width, width, rngs=rngs)
        # At first, each head looks along a ray of its own, with its points a cell apart.
        angles = 2 * np.pi * np.arange(heads) / heads
        rays = np.stack([np.cos(angles), np.sin(angles)], -1)[:, None, None]
        starts = np.broadcast_to(rays * np.arange(1, points + 1)[:, None], (*self.shape, 2))
        self.sampling_offsets.bias[...] = jnp.float32(starts.ravel())

    def __call__(
        self, queries: jax.Array, centres: jax.Array, maps: Sequence[jax.Array]
    ) -> jax.Array:
        """Queries `[B, Q, C]`, their `(x, y)` from 0 to 1 `[B, Q, 2]`, and maps `[B, H, W, C]`."""
        sizes, rows = [x.shape[1:3] for x in maps], (*queries.shape[:2], self.shape[0])
        cells = jnp.concatenate([x.reshape(len(x), -1, x.shape[-1]) for x in maps], 1)
        values = self.value_proj(cells).reshape(*cells.shape[:2], self.shape[0], -1)
        offsets = self.sampling_offsets(queries).reshape(*rows, *self.shape[1:], 2)
        sides = np.float32(sizes)[None, None, None, :, None, ::-1]
        points = centres[:, :, None, None, None] + offsets / sides
        weights = nnx.softmax(self.attention_weights(queries).reshape(*rows, -1))
        read = ops.deformable_attention(values, sizes, points, weights.reshape(points.shape[:-1]))
        return self.output_proj(read.reshape(queries.shape))


def main() -> None:
    """Each cell must say what lies two cells to its right and one below."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    side, width = 16, 8
    layer = DeformableAttention(width, heads=2, levels=2, points=2, rngs=nnx.Rngs(0))
    optimiser = nnx.Optimizer(layer, optax.adam(0.03), wrt=nnx.Param)
    centres = ops.grid_points((side, side), 1 / side).reshape(1, -1, 2)

    @nnx.jit
    def step(layer: DeformableAttention, optimiser: nnx.Optimizer, key: jax.Array) -> jax.Array:
        coarse = jax.random.normal(key, (1, side // 2, side // 2, width))
        fine = jax.image.resize(coarse, (1, side, side, width), "linear")
        wanted = ops.sample_points(fine, side * centres + jnp.array([[[2.0, 1.0]]]))

        def loss(layer: DeformableAttention) -> jax.Array:
            found = layer(fine.reshape(wanted.shape), centres, [fine, coarse])
            return ((found - wanted) ** 2).mean()

        error, gradients = nnx.value_and_grad(loss)(layer)
        optimiser.update(layer, gradients)
        return error

    errors = [step(layer, optimiser, key) for key in jax.random.split(jax.random.key(0), 400)]
    print(f"mean squared error: {errors[0]:.4f} -> {errors[-1]:.4f}")


if __name__ == "__main__":
    main()
