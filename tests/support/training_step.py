"""Prints the change of the weights in one data-parallel step: ADDRESS PROCESSES INDEX."""

import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

sys.path[0] = str(Path(__file__).parents[1])
address, processes, index = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if processes > 1:
    jax.distributed.initialize(address, processes, index, coordinator_bind_address=address)


def main():
    from support.operators import OPERATORS, small_problem  # starts the backend

    assert jax.device_count() == processes
    mesh = jax.make_mesh((processes,), ("data",), (AxisType.Auto,))
    problem = [
        jax.make_array_from_callback(x.shape, NamedSharding(mesh, P("data")), x.__getitem__)
        for x in small_problem(images=4)
    ]

    def loss(weights, images, boxes, target):
        results = (operator.call(images @ weights, boxes) for operator in OPERATORS.values())
        return sum(((result - target) ** 2).mean() for result in results)

    gradient = jax.jit(jax.grad(loss), out_shardings=NamedSharding(mesh, P()))
    print(*(-0.1 * np.asarray(gradient(np.float32([[1, 2], [-1, 0.5]]), *problem))).ravel())


main()
