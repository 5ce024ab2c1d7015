"""Sends the tests' custom calls to the driver program, for `pytest --driver COMMAND`."""

import shlex
import subprocess
import threading

import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jax_roipool import _cpu
from jax_roipool._core import custom_call

# XLA's numbers for them.
TYPES = {
    "bool": 1,
    "int32": 4,
    "int64": 5,
    "uint8": 6,
    "uint16": 7,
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
        def call(_context, results, *arrays):
            self._call(
                target, list(map(np.asarray, arrays)), list(map(np.asarray, results)), attributes
            )

        # Not `pure_callback`: it copies its operands on XLA's threads and waits for them, for ever
        # once each of those threads is in a callback.
        return buffer_callback(call, avals)(*operands)

    def _call(self, target, operands, results, attributes):
        for result in results:
            result.fill(1)  # so that an element that is never written shows
        request = _sized(target.encode()) + _numbers(3, *self._tuning)
        request += _arrays(operands) + _arrays(results) + _numbers(len(attributes))
        for name, value in sorted(attributes):
            request += _sized(name.encode()) + _array(np.asarray(custom_call._attribute(value)))
        with self._lock:
            self._process.stdin.write(request)
            self._process.stdin.flush()
            answers = [self._process.stdout.read(result.nbytes) for result in results]
        assert self._process.poll() is None, "the driver has ended: see its report"
        for result, answer in zip(results, answers, strict=True):
            result[...] = np.frombuffer(answer, result.dtype).reshape(result.shape)

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0
