"""How a call is timed."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

MOST_QUEUED = 50


class Runner(NamedTuple):
    """`call` runs and waits; `arrays` turns what it returned into channels-first NumPy arrays.

    For a library that runs on a GPU, `call(n)` queues `n` calls and waits once.
    """

    call: Callable[..., Any]
    arrays: Callable[[Any], list[np.ndarray]]


def padded(row: np.ndarray, size: int, fill: float) -> np.ndarray:
    """A peer's result of any length, as ours has it."""
    return np.append(row, [fill] * size)[:size]


def channels_first(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, -1, 1).copy()


def with_channels_last(runner: Runner) -> Runner:
    """For a peer's result to be compared with an operator that has only that layout."""
    return runner._replace(arrays=lambda x: [np.moveaxis(runner.arrays(x)[0], 1, -1)])


def seconds(call: Callable[[], Any]) -> float:
    """One call, with the release of its result."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def repeat(call: Callable[[], Any], budget: float) -> list[float]:
    """The seconds of each call, for about `budget` seconds in all."""
    end = time.perf_counter() + budget
    times = [seconds(call)]
    while time.perf_counter() < end:
        times.append(seconds(call))
    return times


def repeat_queued(call: Callable[..., Any], budget: float) -> list[float]:
    """As `repeat`, with calls queued back to back, so that the host's delays are hidden."""
    count = int(np.clip(budget / 3 / seconds(call), 1, MOST_QUEUED))
    return [total / count for total in repeat(lambda: call(count), budget)]


def median_milliseconds(*calls: Callable[[], Any], budget: float = 2.0) -> list[float]:
    """Runs warmed-up calls in turn, at least 3 times and for `budget` seconds each."""
    rounds: list[list[float]] = []
    start = time.perf_counter()
    while len(rounds) < 3 or time.perf_counter() - start < budget * len(calls):
        rounds.append([seconds(call) for call in calls])
    return [1e3 * statistics.median(times) for times in zip(*rounds, strict=True)]
