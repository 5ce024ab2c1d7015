"""Several processes: each keeps the images that lie on its devices, and `compute` shares them."""

import io

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from jax_roipool._evaluator.batch import Batch
from jax_roipool._evaluator.records import Records
from jax_roipool._evaluator.step import Judged


def own_parts(judged: Judged, batch: Batch) -> list[Judged]:
    """This process's images. Of an image that several devices hold, only the first copy counts."""
    if judged.scores.is_fully_addressable:
        return [judged]
    # XLA may split each result its own way, but an image's rows must be on one device.
    given = next(
        x.sharding for x in batch if isinstance(x, jax.Array) and not x.is_fully_addressable
    )
    assert isinstance(given, NamedSharding)
    by_image = PartitionSpec(*given.spec.partitions[: batch.scores.ndim - 1])
    judged = jax.device_put(judged, given.update(spec=by_image))
    firsts = [shard for shard in judged.scores.addressable_shards if shard.replica_id == 0]
    firsts.sort(key=lambda shard: [axis.start or 0 for axis in shard.index])
    by_device = [{x.device: x.data for x in array.addressable_shards} for array in judged]
    return [Judged._make(parts[shard.device] for parts in by_device) for shard in firsts]


def of_all_processes(own: Records) -> list[Records]:
    """Every process must call this. The records travel as bytes, which JAX does not narrow."""
    if jax.process_count() == 1:
        return [own]
    columns, structure = jax.tree.flatten(own)
    stream = io.BytesIO()
    for column in columns:
        np.save(stream, column)
    data = np.frombuffer(stream.getvalue(), np.uint8)
    with jax.set_mesh(None):
        kilobytes = multihost_utils.process_allgather(np.int32(len(data) // 1024 + 1))
        padded = np.pad(data, (0, 1024 * int(kilobytes.max()) - len(data)))
        streams = map(io.BytesIO, multihost_utils.process_allgather(padded))
    return [jax.tree.unflatten(structure, [np.load(x) for _ in columns]) for x in streams]
