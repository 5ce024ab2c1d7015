import inputs
import numpy as np
from scipy.optimize import linear_sum_assignment


def _least_total(costs):
    """NaN if neither all rows nor all columns can be matched."""
    try:
        return np.float64(costs[linear_sum_assignment(costs)]).sum()
    except ValueError:
        return np.nan


def _most_pairs(costs):
    allowed = np.isfinite(costs)
    return allowed[linear_sum_assignment(allowed, maximize=True)].sum()


def assignments():
    """The problems are made anew from their seed, so only the answers are stored."""
    cases = {}
    for name in inputs.ASSIGNMENT_SHAPES:
        tables = [costs[:, valid] for costs, valid in zip(*inputs.assignments(name), strict=True)]
        tables = [np.where(np.isfinite(costs), costs, np.inf) for costs in tables]
        cases[name] = {
            "totals": np.array([_least_total(costs) for costs in tables]),
            "pairs": np.int16([_most_pairs(costs) for costs in tables]),
        }
    return cases


RECORDERS = {"assignments": assignments}
