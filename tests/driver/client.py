"""Sends the tests' custom calls to the driver program, for `pytest --driver COMMAND`."""

import shlex
import subprocess
import threading

import jax
import numpy as np

from jax_roipool import _cpu
from jax_roipool._core import custom_call

# XLA's numbers for them.
TYPES = {
    "bool": 1,
    "int32": 4,
    "int64": 5,
    "uint8": 6,
    "float16": 10,
    "float32": 11,
    "float64": 12,
    "bfloat16": 16,
}


def _numbers(*values):
    return np.int64(values).tobytes()


def _sized(data):
    return _numbers(len(data)) + data


def _array(array):
    return _numbers(TYPES[array.dtype.name], array.ndim, *array.shape) + _sized(array.tobytes())


def _arrays(arrays):
    return _numbers(len(arrays)) + b"".join(map(_array, arrays))


class Driver:
    def __init__(self, command):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(shlex.split(command), stdin=pipe, stdout=pipe)
        self._lock = threading.Lock()
        self._tuning = (0, 0, 0)
        self.instruction_set = self._process.stdout.readline().decode().strip()

    def take_over(self):
        _cpu.instruction_sets = lambda: [self.instruction_set]
        _cpu.use_instruction_set = lambda name: None
        _cpu.override = lambda *tuning: setattr(self, "_tuning", tuning)
        custom_call._call_p.bind = self._bind

    def _bind(self, *operands, target, avals, batch_rank, attributes):
        # As bytes, since a callback's thread would narrow float64.
        def call(*data):
            arrays = [
                np.asarray(x).reshape(-1).view(like.dtype).reshape(like.shape)
                for x, like in zip(data, operands, strict=True)
            ]
            return self._call(target, arrays, avals, attributes)

        sizes = [jax.ShapeDtypeStruct((x.size * x.dtype.itemsize,), np.uint8) for x in avals]
        answers = jax.pure_callback(call, sizes, *(x.ravel().view(np.uint8) for x in operands))
        return [x.view(y.dtype).reshape(y.shape) for x, y in zip(answers, avals, strict=True)]

    def _call(self, target, operands, avals, attributes):
        results = [np.ones(aval.shape, aval.dtype) for aval in avals]
        request = _sized(target.encode()) + _numbers(3, *self._tuning)
        request += _arrays(operands) + _arrays(results) + _numbers(len(attributes))
        for name, value in sorted(attributes):
            request += _sized(name.encode()) + _array(np.asarray(custom_call._attribute(value)))
        with self._lock:
            self._process.stdin.write(request)
            self._process.stdin.flush()
            answers = [self._process.stdout.read(result.nbytes) for result in results]
        assert self._process.poll() is None, "the driver has ended: see its report"
        return [np.frombuffer(answer, np.uint8) for answer in answers]

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0
