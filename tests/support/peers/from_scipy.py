import inputs
import numpy as np
from scipy.optimize import linear_sum_assignment


def _least_total(costs):
    """Of the matchings with the most pairs. SciPy would refuse one that cannot be completed."""
    allowed = np.isfinite(costs)
    dear = 4 * len(costs) * np.float64(abs(costs[allowed]).max(initial=1))
    chosen = costs[linear_sum_assignment(np.where(allowed, np.float64(costs), dear))]
    return np.float64(chosen[np.isfinite(chosen)]).sum()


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
