"""Seeded validation sets as the arguments of `Evaluator.update`, and feeding them in batches."""

import dataclasses

import numpy as np

from jax_roipool import Evaluator
from support.peers import inputs

KINDS = {"bbox": "boxes", "segm": "masks", "keypoints": "keypoints"}


def as_arguments(found, truth):
    shared = {
        f"truth_{x}": truth[x]
        for x in ("classes", "valid", "crowd", "areas", "boxes")
        if x in truth
    }
    shared |= {name: truth[name] for name in ("absent", "incomplete") if name in truth}
    shapes = {"found": found["shapes"], "truth": truth["shapes"]}
    return shapes | {"scores": found["scores"], "classes": found["classes"]} | shared


def recorded_set(name="bbox 0"):
    """The kind, and the arrays, of one of pycocotools' recorded cases."""
    kind, seed = name.split()
    pair = (inputs.people if kind == "keypoints" else inputs.validation_set)(int(seed))
    if kind == "segm":
        pair = [x | {"shapes": inputs.masks_in(x["shapes"])} for x in pair]
    return KINDS[kind], as_arguments(*pair)


def images_of(arrays, index):
    return {name: array[index] for name, array in arrays.items()}


def evaluated(arrays, classes=inputs.COCO_CLASSES, batch=8, **settings):
    evaluator = Evaluator(classes, **settings)
    for first in range(0, len(arrays["scores"]), batch):
        evaluator.update(**images_of(arrays, slice(first, first + batch)))
    return evaluator.compute()


def assert_equal_results(actual, expected, but=()):
    for field in dataclasses.fields(expected):
        if field.name not in but:
            ours, theirs = getattr(actual, field.name), getattr(expected, field.name)
            np.testing.assert_equal(ours, theirs, field.name)
