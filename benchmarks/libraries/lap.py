import lap
import numpy as np

from benchmarks.timing import Runner
from benchmarks.workloads import Arrays, Case

VERSION = lap.__version__


def one_to_one(case: Case, inputs: Arrays) -> Runner:
    """It is given only the valid columns, already cut out and in float64."""
    pairs = zip(inputs["costs"], inputs["valid"], strict=True)
    tables = [np.ascontiguousarray(costs[:, valid], np.float64) for costs, valid in pairs]
    is_oblong = any(len(costs) != len(costs.T) for costs in tables)
    return Runner(
        lambda: [lap.lapjv(costs, extend_cost=is_oblong)[1] for costs in tables],
        lambda results: [np.stack(results)],
    )
