"""The arguments of one `update`, and their checks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import Shape
from jax_roipool._core.order import saturated_int32
from jax_roipool._evaluator.image_ids import as_words
from jax_roipool._evaluator.protocols import Settings


class Batch(NamedTuple):
    """NumPy's or JAX's arrays, or None for what was not given."""

    found: Any
    scores: Any
    classes: Any
    truth: Any
    truth_classes: Any
    valid: Any
    truth_valid: Any
    truth_crowd: Any
    truth_ignored: Any
    truth_areas: Any
    truth_boxes: Any
    absent: Any
    incomplete: Any
    image_ids: Any  # ids on the host become words, as JAX would narrow 64-bit integers
    image_valid: Any


def checked_batch(given: Batch, settings: Settings) -> Batch:
    _check_which_are_given(given, settings)
    scores = _reals("scores", given.scores)
    truth_classes = _integers("truth_classes", given.truth_classes)
    if scores.ndim == 0:
        raise ValueError("scores must have shape [..., D], but got (). For one, pass [score].")
    images = scores.shape[:-1]
    _check_list_for_each_image("truth_classes", truth_classes, images)

    def each(name: str, read: Callable[[str, Any], Any], shape: Shape, of: str) -> Any:
        if getattr(given, name) is None:
            return None
        array = read(name, getattr(given, name))
        check.check_shape(name, array, shape, f"one entry for each {of}")
        return array

    of_detections = scores.shape, "of the scores"
    of_truths = truth_classes.shape, "of the truth_classes"
    found, truth = _shapes(given, scores.shape, truth_classes.shape, settings)
    image_ids = each("image_ids", _image_ids, images, "image")
    return Batch(
        found=found,
        scores=scores,
        classes=each("classes", _integers, *of_detections),
        truth=truth,
        truth_classes=truth_classes,
        valid=each("valid", _flags, *of_detections),
        truth_valid=each("truth_valid", _flags, *of_truths),
        truth_crowd=each("truth_crowd", _flags, *of_truths),
        truth_ignored=each("truth_ignored", _flags, *of_truths),
        truth_areas=each("truth_areas", _reals, *of_truths),
        truth_boxes=_truth_boxes(given.truth_boxes, truth_classes.shape),
        absent=_class_list("absent", given.absent, images),
        incomplete=_class_list("incomplete", given.incomplete, images),
        image_ids=as_words(image_ids, np) if isinstance(image_ids, np.ndarray) else image_ids,
        image_valid=each("image_valid", _flags, images, "image"),
    )


def _check_which_are_given(given: Batch, settings: Settings) -> None:
    is_of_keypoints, is_federated = settings.kind == "keypoints", settings.protocol.is_federated
    for name, user, is_needed in [
        ("truth_boxes", "kind='keypoints'", is_of_keypoints),
        ("absent", "protocol='lvis'", is_federated),
        ("incomplete", "protocol='lvis'", is_federated),
    ]:
        if is_needed and getattr(given, name) is None:
            raise ValueError(f"{user} needs {name}, but got none.")
        if not is_needed and getattr(given, name) is not None:
            raise ValueError(f"{name} is for {user}, and this evaluator would not use it.")
    if is_of_keypoints and given.truth_areas is None:
        raise ValueError("kind='keypoints' needs truth_areas, which scale the distances.")
    if given.classes is None:
        raise TypeError("classes must be an array, but got None. For one class, pass zeros.")


def _check_list_for_each_image(name: str, array: Any, images: Shape) -> None:
    if array.ndim == 0 or array.shape[:-1] != images:
        expected = ", ".join([*map(str, images), "N"])
        raise ValueError(
            f"{name} must have shape [{expected}], with the leading axes of the scores, but got "
            f"{array.shape}."
        )


def _integers(name: str, value: Any) -> Any:
    array = check.as_given(name, value)
    array = check.integer_array(name, array, array.shape)
    return saturated_int32(array) if isinstance(array, np.ndarray) else array


def _flags(name: str, value: Any) -> Any:
    array = check.as_given(name, value)
    array = check.integer_array(name, array, array.shape, "booleans")
    return array.astype(bool, copy=False) if isinstance(array, np.ndarray) else array


def _image_ids(name: str, value: Any) -> Any:
    array = check.as_given(name, value)
    return check.integer_array(name, array, array.shape, "integers of up to 64 bits")


def _class_list(name: str, value: Any, images: Shape) -> Any:
    if value is None:
        return None
    array = _integers(name, value)
    _check_list_for_each_image(name, array, images)
    return array


def _truth_boxes(value: Any, truths: Shape) -> Any:
    if value is None:
        return None
    return _rows("truth_boxes", _reals("truth_boxes", value), truths, [(4,)], "a box")


def _reals(name: str, value: Any) -> Any:
    """A JAX array is converted in the step, so that a batch runs only one program."""
    if isinstance(value, jax.Array):
        check.real_array(name, np.empty(0, value.dtype))
        return value
    return check.real_array(name, value)


def _masks(name: str, value: Any) -> Any:
    masks = check.as_given(name, value)
    if masks.size and jax.numpy.issubdtype(masks.dtype, np.inexact):
        raise TypeError(
            f"{name} must hold booleans or bytes, but got {masks.dtype}. Pass {name} > 0.5 for "
            f"probabilities, or {name} > 0 for logits."
        )
    return masks if check.is_bytes(masks.dtype) or isinstance(masks, jax.Array) else masks != 0


def _rows(name: str, array: Any, rows: Shape, forms: list[Shape], what: str) -> Any:
    """`array` must have one of the `forms` for each row. An empty list gets the first form."""
    if 0 in rows and array.shape == rows:
        return np.zeros((*rows, *forms[0]), array.dtype)
    if array.shape not in [(*rows, *form) for form in forms]:
        expected = " or ".join(str((*rows, *form)) for form in forms)
        counted_by = "scores" if name == "found" else "truth_classes"
        raise ValueError(
            f"{name} must have shape {expected} ({what} for each of the {counted_by}), but got "
            f"{array.shape}."
        )
    return array


def _shapes(given: Batch, detections: Shape, truths: Shape, settings: Settings) -> tuple[Any, Any]:
    """Returns `found` and `truth`, checked against the shapes that the kind of detection needs."""
    read = _masks if settings.kind == "masks" else _reals
    found, truth = read("found", given.found), read("truth", given.truth)
    points = len(settings.sigmas)
    sizes = [x.shape[-2:] for x in (truth, found) if x.ndim == len(truths) + 2]
    forms: dict[str, list[Shape]] = {
        "boxes": [(4,)],
        "rotated": [(5,)],
        "keypoints": [(points, 3), (points, 2)],
        "masks": sizes[:1] or [(1, 1) if found.size + truth.size == 0 else ("H", "W")],
    }
    what = {
        "boxes": "with kind='boxes', four numbers",
        "rotated": "with kind='rotated', five numbers",
        "keypoints": "as many points as there are sigmas,",
        "masks": "a mask of the truth's height and width",
    }[settings.kind]
    return (
        _rows("found", found, detections, forms[settings.kind], what),
        _rows("truth", truth, truths, forms[settings.kind][:1], what),
    )
