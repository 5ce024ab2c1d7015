import inputs
import lap
import numpy as np


def tracking():
    """Each row's column, as a tracker gets it. The frames are made anew from their seed."""
    costs, tracks, detections = inputs.frames()
    indices = np.full(costs.shape[:2], -1, np.int8)
    for own, table, rows, columns in zip(indices, costs, tracks, detections, strict=True):
        if rows.any() and columns.any():
            given = np.float64(table[rows][:, columns])
            _, found, _ = lap.lapjv(given, extend_cost=True, cost_limit=inputs.COST_LIMIT)
            own[rows] = np.where(found < 0, -1, np.flatnonzero(columns)[found])
    return {"frames": {"indices": indices}}


RECORDERS = {"tracking": tracking}
