"""The rules of COCO, LVIS and VOC, and the settings that an evaluator makes of them."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import Implementation
from jax_roipool._evaluator.classes import Classes

Kind: TypeAlias = Literal["boxes", "rotated", "masks", "keypoints"]
ProtocolName: TypeAlias = Literal["coco", "lvis", "voc", "voc07"]

CURVE_RECALLS = tuple(np.linspace(0, 1, 101).tolist())
NO_LIMIT = check.MAX_INDEX
# COCO also gives the recall of an image's best detection of each class, and of its best ten.
SHORT_LIMITS = 1, 10
_COCO_THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10).tolist())
# How far people's labels of each point scatter, as a part of the person's size: the nose, and then
# left and right of the eyes, ears, shoulders, elbows, wrists, hips, knees and ankles.
_COCO_SIGMAS = (
    0.026,
    *np.repeat([0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2).tolist(),
)


class Protocol(NamedTuple):
    thresholds: tuple[float, ...]
    max_detections: int
    # The recalls over which AP is a mean. Without any, AP is the area under the curve.
    recalls: tuple[float, ...]
    # VOC matches by a rule of its own, and has no ranges of area.
    is_voc: bool = False
    # LVIS labels only some classes in each image, and its limit is for all classes together.
    is_federated: bool = False


_PROTOCOLS = {
    "coco": Protocol(_COCO_THRESHOLDS, 100, CURVE_RECALLS),
    "lvis": Protocol(_COCO_THRESHOLDS, 300, CURVE_RECALLS, is_federated=True),
    "voc": Protocol((0.5,), NO_LIMIT, (), is_voc=True),
    "voc07": Protocol((0.5,), NO_LIMIT, tuple(np.arange(0, 1.1, 0.1).tolist()), is_voc=True),
}
_KEYPOINT_DETECTIONS = 20


class AreaRange(NamedTuple):
    """A range of areas that includes both of its ends."""

    name: str
    low: float
    high: float


class Settings(NamedTuple):
    """What the compiled step depends on."""

    kind: Kind
    protocol_name: ProtocolName
    thresholds: tuple[float, ...]
    max_detections: int
    # The ranges of area from index 1 on. Range 0 is not listed, and holds every area.
    sizes: tuple[AreaRange, ...]
    sigmas: tuple[float, ...]
    negative_ids: tuple[int, ...]
    implementation: Implementation

    @property
    def protocol(self) -> Protocol:
        return _PROTOCOLS[self.protocol_name]

    @property
    def ranges(self) -> int:
        return 1 + len(self.sizes)

    @property
    def short_limits(self) -> tuple[int, ...]:
        return SHORT_LIMITS if self.protocol_name == "coco" and self.kind != "keypoints" else ()


def checked_settings(
    classes: Classes,
    *,
    kind: Any,
    protocol: Any,
    thresholds: Any,
    max_detections: Any,
    area_bounds: Any,
    sigmas: Any,
    implementation: Any,
) -> Settings:
    kind = check.choice("kind", kind, get_args(Kind))
    rules = _PROTOCOLS[check.choice("protocol", protocol, get_args(ProtocolName))]
    if max_detections is None:
        is_of_people = (kind, protocol) == ("keypoints", "coco")
        max_detections = _KEYPOINT_DETECTIONS if is_of_people else rules.max_detections
    if sigmas is not None and kind != "keypoints":
        raise ValueError(f"sigmas are for kind='keypoints', but the kind is {kind!r}.")
    if rules.is_federated and -1 in classes.ids:
        raise ValueError("classes cannot have the id -1 with protocol='lvis', as -1 pads `absent`.")
    sizes = _sizes(area_bounds)
    return Settings(
        kind,
        protocol,
        check.several(
            "thresholds", rules.thresholds if thresholds is None else thresholds, _overlap
        ),
        check.integer("max_detections", max_detections),
        ()
        if rules.is_voc
        else sizes[kind == "keypoints" :],  # COCO labels no small person's points
        check.several("sigmas", _COCO_SIGMAS if sigmas is None else sigmas, check.positive),
        tuple(classes.ids[classes.ids < 0].tolist()),
        check.implementation(implementation),
    )


def _overlap(name: str, value: Any) -> float:
    if not check.iou_threshold(name, value, np.float32) >= np.finfo(np.float32).tiny:
        raise ValueError(f"{name} must be above 0, or any two shapes would match, but got {value}.")
    return check.number(name, value)


def _sizes(area_bounds: Any) -> tuple[AreaRange, ...]:
    bounds = check.several("area_bounds", area_bounds, check.positive)
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(
            "area_bounds must be two rising areas, those between small, medium and large, but got "
            f"{area_bounds!r}."
        )
    return (
        AreaRange("small", 0, bounds[0]),
        AreaRange("medium", *bounds),
        AreaRange("large", bounds[1], math.inf),
    )
