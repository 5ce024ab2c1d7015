import numpy as np
import shapely
from shapely import affinity


def _polygon(x, y, width, height, degrees):
    upright = shapely.box(-width / 2, -height / 2, width / 2, height / 2)
    return affinity.translate(affinity.rotate(upright, -degrees), x, y)


def _iou(a, b):
    a, b = _polygon(*np.float64(a)), _polygon(*np.float64(b))
    # On a fine grid, its clipping is robust for edges that nearly coincide.
    shared = shapely.intersection(a, b, grid_size=2.0**-30).area
    return shared / (a.area + b.area - shared)


def rotated():
    rng = np.random.RandomState(0)
    count = 200
    long = np.exp(rng.uniform(0, np.log(4000), count))
    short = np.maximum(long / np.exp(rng.uniform(0, np.log(100), count)), 1)
    a = np.column_stack(
        [rng.uniform(0, 20000, (count, 2)), long, short, rng.uniform(-360, 360, count)]
    )
    a[::5, 4] = 90 * rng.randint(-4, 4, count // 5)
    along = (
        np.column_stack([np.cos(np.radians(a[:, 4])), -np.sin(np.radians(a[:, 4]))]) * long[:, None]
    )
    scales = np.column_stack([short, short, long, short, 90 * short / long])
    partners = {
        "same": a,
        "nearly_same": a * (1 + rng.normal(0, 1e-7, a.shape)),
        "touching": a + np.pad(along, [(0, 0), (0, 3)]),
        "sharing_edges": a + np.pad(along * rng.rand(count, 1), [(0, 0), (0, 3)]),
        "quarter_turned": a[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, 90],
        "near": a + rng.uniform(-0.5, 0.5, a.shape) * scales,
        "any": np.column_stack([a[:, :2] + along * rng.rand(count, 1), rng.permutation(a)[:, 2:]]),
    }
    a, cases = np.float32(a), {}
    for name, b in partners.items():
        cases[name] = {"a": a, "b": np.float32(b), "iou": list(map(_iou, a, np.float32(b)))}
    crowd = np.float32(rng.uniform([0, 0, 5, 3, -180], [50, 50, 40, 20, 180], (70, 5)))
    cases["crowd"] = {
        "boxes": crowd,
        "iou": np.float32([[_iou(x, y) for y in crowd] for x in crowd]),
    }
    return cases


def rectangles():
    """Any four points, convex or not, and then labels that are nearly rectangles."""
    rng = np.random.RandomState(0)
    boxes = rng.uniform([0, 0, 5, 2, -180], [4000, 4000, 300, 40, 180], (100, 5))
    labels = [shapely.get_coordinates(_polygon(*box))[:4].round() for box in boxes]
    points = np.float32([*rng.uniform(0, 100, (100, 4, 2)), *labels])
    areas = shapely.area(shapely.oriented_envelope(shapely.multipoints(points - points[:, :1])))
    return {"corners": {"points": points, "areas": areas}}


RECORDERS = {"rectangles": rectangles, "rotated": rotated}
