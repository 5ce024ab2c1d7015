"""Inputs that more than one peer is given. Coarse values keep the files small."""

import numpy as np


def coarse(rng, shape, levels=256):
    return (rng.randint(levels, size=shape) / 16 - levels / 32).astype(np.float32)


def scattered_boxes(rng, count, images, height, width):
    low = rng.uniform(-0.1, 0.8, (count, 2)) * [width, height]
    high = low + rng.uniform(0, 0.7, (count, 2)) * [width, height]
    return np.column_stack([rng.randint(images, size=count), low, high])


def region_case(rng, features, boxes, size, scale=1.0, **options):
    return {
        "features": features,
        "boxes": np.asarray(boxes, np.float32),
        "size": size,
        "scale": scale,
        "cotangent": coarse(rng, (len(boxes), features.shape[1], *size), 16) / 3,
        **options,
    }


# fmt: off
ODD_BOXES = [
    [0, 9, 8, 3, 2], [1, 2, 9, 10, 4], [0, 5, 5, 5, 5],  # inverted, and a point
    [1, -30, -30, -10, -10], [0, 40, 3, 60, 9], [1, -6, -4, 30, 25], [0, 12, 10, 20, 19],
]
# fmt: on


def pool_cases():
    rng = np.random.RandomState(0)
    cases = {
        f"channels_{c}": region_case(
            rng, coarse(rng, (2, c, 9, 11)), scattered_boxes(rng, 6, 2, 144, 176), (3, 4), 1 / 16
        )
        for c in (1, 3, 17, 81)
    }
    shape = (2, 3, 12, 14)
    boxes = scattered_boxes(rng, 12, 2, 12, 14)
    cases["ties"] = region_case(rng, coarse(rng, shape, 2), boxes, (2, 3))
    cases["negative"] = region_case(rng, coarse(rng, shape) - 20, boxes, (3, 3))
    cases["odd_scale"] = region_case(rng, coarse(rng, shape), boxes, (2, 2), 0.7)
    halves = np.floor(boxes) + np.array([0, 0.5, 0.5, 0.5, 0.5])
    cases["half_pixels"] = region_case(
        rng, coarse(rng, shape), [*halves, [0, -1.5, -0.5, 2.5, 4.5]], (2, 2)
    )
    cases["inverted_and_off_map"] = region_case(rng, coarse(rng, shape), ODD_BOXES, (3, 2))
    # On a ramp, reading one cell past the box always shows.
    ramp = np.add.outer(np.arange(126), np.arange(126)).astype(np.float32)[None, None]
    boxes = [[0, 1, 2, extent, extent + 1] for extent in (56, 57, 58, 114, 121)]
    cases["rounded_steps"] = region_case(rng, ramp, boxes, (7, 7))
    return cases


def position_sensitive_cases():
    rng = np.random.RandomState(0)
    cases = {}
    for name, (bins, scale, ratio) in {"three": (3, 1 / 16, 2), "seven": (7, 0.3, 0)}.items():
        boxes = scattered_boxes(rng, 12, 2, 9 / scale, 11 / scale)
        features = coarse(rng, (2, 2 * bins**2, 9, 11), 16)
        case = region_case(rng, features, boxes, (bins, bins), scale, ratio=ratio)
        cases[name] = case | {"cotangent": case["cotangent"][:, :2]}
    return cases


# Problems, rows and truths.
ASSIGNMENT_SHAPES = {
    "tall": (1200, 30, 12),
    "wide": (1200, 9, 25),
    "square": (600, 16, 16),
    "large": (6, 560, 600),
}


def assignments(name):
    """Costs and valid truths. In turn: normal, tied, sparse, huge, gated, nearly of rank one."""
    rng = np.random.RandomState(0)
    count, rows, truths = shape = ASSIGNMENT_SHAPES[name]
    costs, chance = rng.normal(size=shape), rng.uniform(size=shape)
    costs[1::6] = costs[1::6].round()
    forbidden = chance[2::6] < rng.uniform(0.3, 0.97, (count // 6, 1, 1))
    costs[2::6][forbidden] = rng.choice([np.inf, -np.inf, np.nan], forbidden.sum())
    costs[3::6] = 3e38 * (2 * chance[3::6] - 1)
    costs[4::6][chance[4::6] < 0.7] = 1e5
    costs[5::6] = chance[5::6, :, :1] * chance[5::6, :1] + 0.01 * costs[5::6]
    share = rng.uniform(0.85 if rows > 100 else 0, 1.1, (count, 1))
    return costs.astype(np.float32), rng.uniform(size=(count, truths)) < share


COST_LIMIT = 0.375


def frames():
    """A tracker's costs, with its valid tracks and detections."""
    rng = np.random.RandomState(0)
    costs = rng.uniform(size=(300, 14, 12)) ** rng.uniform(0.2, 2, (300, 1, 1))
    valid = [rng.uniform(size=(300, n)) < rng.uniform(0.2, 1.1, (300, 1)) for n in (14, 12)]
    return costs.astype(np.float32), *valid


COCO_SIDE, COCO_CLASSES = 160, 6


def validation_set(seed, images=24, detections=30, truths=10):
    """Whole-number boxes, so that overlaps tie and fall exactly on thresholds.

    Scores tie too. Some images have no truths, and some no detections. Class 4 has no truths, and
    class 5 nothing at all. Class 0 has 100 truths that count, so each of its recalls is on a step.
    """
    rng = np.random.RandomState(seed)
    sides = 4 * np.exp(rng.uniform(0.7, 3.6, (images, truths, 1))) * rng.uniform(0.8, 1, 2)
    sides = sides.astype(int) // 4 * 4
    low = (rng.rand(images, truths, 2) * (COCO_SIDE - sides)).astype(int) // 4 * 4
    shapes = np.concatenate([low, low + sides], -1)
    shapes[:, 1] = shapes[:, 0]
    valid, crowd = rng.rand(images, truths) < 0.9, rng.rand(images, truths) < 0.1
    valid[:2] = False
    classes = rng.randint(1, 4, (images, truths))
    classes.flat[rng.permutation(np.flatnonzero(valid & ~crowd))[:100]] = 0
    classes[crowd & (rng.rand(images, truths) < 0.5)] = 0
    areas = (masks_in(shapes).sum((-2, -1))).astype(np.float32)
    areas[:, 2], areas[::2, 3] = 32**2, 96**2
    truth = {"shapes": shapes, "classes": classes, "areas": areas, "valid": valid, "crowd": crowd}

    seen = np.arange(images)[:, None], rng.randint(truths, size=(images, detections))
    moved = rng.normal(0, 0.07, (images, detections, 4)) * np.tile(sides[seen], 2)
    scores = -np.sort(-rng.randint(1, 40, (images, detections)) / 64)
    scores[np.arange(detections) >= rng.randint(20, 40, (images, 1))] = -np.inf
    scores[1:3] = -np.inf
    is_mistaken = rng.rand(images, detections) < 0.15
    found = {
        "shapes": (shapes[seen] + 2 * np.round(moved / 2).astype(int)).clip(0, COCO_SIDE),
        "classes": np.where(is_mistaken, rng.randint(5, size=scores.shape), classes[seen]),
        "scores": np.float32(scores),
    }
    return found, truth


def people(seed):
    """`validation_set`'s boxes as one class of people with 17 points, some of them unlabelled."""
    found, truth = validation_set(seed)
    rng = np.random.RandomState(seed)
    pose = rng.rand(17, 2)

    def points_in(boxes):
        low, high = boxes[..., None, :2], boxes[..., None, 2:]
        return np.round(low + pose * (high - low) + rng.normal(0, 0.5, (*low.shape[:-2], 17, 2)))

    rows = truth["valid"].shape
    labels = rng.randint(3, size=(*rows, 17, 1)) * (rng.rand(*rows, 1, 1) < 0.8)
    labelled = np.concatenate([points_in(truth["shapes"]) * (labels > 0), labels], -1)
    seen = np.concatenate(
        [points_in(found["shapes"]), np.ones((*found["scores"].shape, 17, 1))], -1
    )
    return (
        found | {"shapes": seen, "classes": 0 * found["classes"]},
        truth | {"shapes": labelled, "boxes": truth["shapes"], "classes": 0 * truth["classes"]},
    )


def federated(seed):
    """Without crowds, and with LVIS's lists. Images have more detections than LVIS's 300."""
    found, truth = validation_set(seed, detections=330)
    rng = np.random.RandomState(seed)
    found["scores"] = np.float32(rng.randint(1, 200, found["scores"].shape) / 256)
    found["scores"][1] = -np.inf
    lists = rng.randint(-1, COCO_CLASSES, (2, len(truth["valid"]), 2))
    return found, truth | {"crowd": 0 * truth["crowd"], "absent": lists[0], "incomplete": lists[1]}


def masks_in(boxes):
    """The ellipse in each box."""
    x1, y1, x2, y2 = np.moveaxis(boxes, -1, 0)[..., None, None]
    doubled = 2 * np.arange(COCO_SIDE) + 1
    x, y, width, height = doubled - x1 - x2, doubled[:, None] - y1 - y2, x2 - x1, y2 - y1
    return (x * height) ** 2 + (y * width) ** 2 < (width * height) ** 2
