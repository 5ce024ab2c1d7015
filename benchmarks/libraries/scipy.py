import numpy as np
import scipy
from scipy.optimize import linear_sum_assignment

from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case

VERSION = scipy.__version__


def one_to_one(case: Case, inputs: Arrays) -> Runner:
    """It is given only the valid columns, already cut out."""
    pairs = zip(inputs["costs"], inputs["valid"], strict=True)
    tables = [np.ascontiguousarray(costs[:, valid]) for costs, valid in pairs]

    def as_indices(results: list[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
        indices = np.full(inputs["costs"].shape[:2], -1)
        for problem, (rows, truths) in zip(indices, results, strict=True):
            problem[rows] = truths
        return [indices]

    return Runner(lambda: [linear_sum_assignment(costs) for costs in tables], as_indices)
