"""Writes own_name.bin, with commit c448df9 installed. It never changes.

That release did not register `Selection`, so a user who saved one gave it a name of their own.
"""

from pathlib import Path

import jax
import numpy as np
from jax import export
from record import saved

import jax_roipool as ops

if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)
    export.register_namedtuple_serialization(ops.Selection, serialized_name="my_model.Selection")
    inputs = np.zeros((3, 4), np.float32), np.zeros(3, np.float32)
    blob = saved(lambda boxes, scores: ops.nms(boxes, scores, 0.5), inputs, "cpu")
    blob.tofile(Path(__file__).with_name("own_name.bin"))
