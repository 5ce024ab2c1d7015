"""The public class, which holds the state between its three verbs."""

from collections.abc import Iterable, Mapping, Sequence

import jax

from jax_roipool._core import arguments as check
from jax_roipool._core.arguments import ArrayInput, Implementation
from jax_roipool._evaluator import processes, records, sums
from jax_roipool._evaluator.batch import Batch, checked_batch
from jax_roipool._evaluator.classes import Classes
from jax_roipool._evaluator.evaluation import Evaluation
from jax_roipool._evaluator.image_ids import MIXED_IDS
from jax_roipool._evaluator.padding import Padder
from jax_roipool._evaluator.protocols import Kind, ProtocolName, checked_settings
from jax_roipool._evaluator.step import Judged, judge_batch

# Finished batches leave their device this many at a time, as NumPy is slow on small arrays.
_BATCHES_IN_A_MOVE = 16


class Evaluator:
    """Scores a detector on a data set, batch by batch, by the rules of COCO, LVIS or VOC.

    It is a plain Python object, to be called outside `jit`. It keeps about 20 bytes for each
    detection, and never a mask. `"coco"` equals pycocotools within 1e-6, and `"lvis"` equals
    lvis-api.

    Args:
      classes: a count `K` for the ids 0 to `K - 1`, the data set's own ids in any order, or a
        mapping from those ids to names. There may be up to 30,000 classes.
      kind: what is detected. `"boxes"` are `[..., 4]` as `(x1, y1, x2, y2)`; `"rotated"` boxes are
        `[..., 5]` as in `rotated_box_iou`; `"masks"` are `[..., H, W]` booleans or bytes, true
        where they are not 0; and `"keypoints"` are `[..., J, 2 or 3]`, with a truth of `[..., J,
        3]` whose last number is positive for a labelled point.
      protocol: `"coco"`, `"lvis"`, `"voc"`, or `"voc07"`, which is also DOTA's. The manual's page
        on evaluation has their rules.
      thresholds: the overlaps at which a detection matches, each above 0 and at most 1. By default
        0.5 to 0.95 in steps of 0.05, and for VOC 0.5 alone.
      max_detections: how many of the best detections count, for each image and class. By default
        100, 20 for keypoints, and all for VOC. For LVIS the limit is for each image, and by default
        300.
      area_bounds: the two areas that part small from medium, and medium from large.
      sigmas: for keypoints, how far the labels of each point scatter. By default COCO's 17.
      subsets: names for lists of class ids. Each adds a number over those classes alone:
        `{"rare": [...]}` adds `"AP rare"`.
      implementation: `"native"`, `"xla"`, or `None` for native where it exists. Only the CPU has a
        kernel for the matching; elsewhere the matching is plain JAX whatever the value.

    Raises:
      ValueError: if a setting is unknown or out of range, an id is repeated, or a subset has an
        unknown class.
      TypeError: if an id is no integer.

    Examples:
      >>> evaluator = Evaluator({3: "cat", 7: "dog"})
      >>> evaluator.update([[0, 0, 9, 9]], [0.8], [3], [[0, 0, 9, 9], [5, 5, 20, 20]], [3, 7])
      >>> result = evaluator.compute()
      >>> result.numbers["AP"], result.confusion.tolist()
      (0.5, [[1, 0, 0], [0, 0, 1], [0, 0, 0]])
    """

    def __init__(
        self,
        classes: int | Iterable[int] | Mapping[int, str],
        *,
        kind: Kind = "boxes",
        protocol: ProtocolName = "coco",
        thresholds: float | Sequence[float] | None = None,
        max_detections: int | None = None,
        area_bounds: Sequence[float] = (32**2, 96**2),
        sigmas: Sequence[float] | None = None,
        subsets: Mapping[str, Iterable[int]] | None = None,
        implementation: Implementation = None,
    ) -> None:
        self._classes = Classes(classes)
        self._settings = checked_settings(
            self._classes,
            kind=kind,
            protocol=protocol,
            thresholds=thresholds,
            max_detections=max_detections,
            area_bounds=area_bounds,
            sigmas=sigmas,
            implementation=implementation,
        )
        if not isinstance(subsets, Mapping | None):
            raise TypeError(f"subsets must map names to lists of ids, but got {subsets!r}.")
        self._subsets = {
            name: self._classes.subset(f"subsets[{name!r}]", ids)
            for name, ids in (subsets or {}).items()
        }
        if taken := self._subsets.keys() & {size.name for size in self._settings.sizes}:
            raise ValueError(f"subsets cannot have the name {min(taken)!r}, a range of area's.")
        self._padder = Padder(rows_are_masks=kind == "masks")
        self.reset()

    def reset(self) -> None:
        """Forgets all batches."""
        self._on_device: list[Judged] = []
        self._on_host: list[records.Records] = []
        self._has_ids: bool | None = None

    def update(
        self,
        found: ArrayInput,
        scores: ArrayInput,
        classes: ArrayInput,
        truth: ArrayInput,
        truth_classes: ArrayInput,
        *,
        valid: ArrayInput | None = None,
        truth_valid: ArrayInput | None = None,
        truth_crowd: ArrayInput | None = None,
        truth_ignored: ArrayInput | None = None,
        truth_areas: ArrayInput | None = None,
        truth_boxes: ArrayInput | None = None,
        absent: ArrayInput | None = None,
        incomplete: ArrayInput | None = None,
        image_ids: ArrayInput | None = None,
        image_valid: ArrayInput | None = None,
    ) -> None:
        """Adds a batch. It runs one compiled step where the batch lies, and does not wait for it.

        `*B` is any leading axes, or none for one image. Any length may differ from one batch to the
        next, and may be 0. NumPy arrays and lists are padded to a few lengths, so that few programs
        are compiled. A `jax.Array`, or a new size of mask, compiles once for each shape.

        Args:
          found: `[*B, D, ...]`: the detections, of the evaluator's `kind` and in any order.
          scores: `[*B, D]`. NaN and `-inf` mark padding.
          classes: `[*B, D]` ids. A negative class that is not among the ids marks padding.
          truth: `[*B, G, ...]`.
          truth_classes: `[*B, G]` ids, with padding marked as in `classes`.
          valid: `[*B, D]` booleans; false marks padding.
          truth_valid: `[*B, G]` booleans; false marks padding.
          truth_crowd: `[*B, G]` booleans: ignored truths that any number of detections may match.
            The overlap with a crowd is the part of the detection that lies in the crowd, except for
            keypoints.
          truth_ignored: `[*B, G]` booleans: truths that need not be found, such as VOC's
            "difficult" ones. A detection that matches such a truth does not count.
          truth_areas: `[*B, G]`, in place of the truths' own areas. COCO's files give the areas of
            the masks. Keypoints need this argument.
          truth_boxes: `[*B, G, 4]` as `(x1, y1, x2, y2)`, which keypoints need. A truth with no
            labelled point is ignored, and distances are then from its box, grown threefold.
          absent: `[*B, N]` ids padded with -1, which LVIS needs: the classes that are known not to
            be in the image, its `neg_category_ids`.
          incomplete: `[*B, N]` ids padded with -1, which LVIS needs: the classes that are not
            labelled completely in the image, its `not_exhaustive_category_ids`.
          image_ids: `[*B]` integers of up to 64 bits. An image whose id has come before does not
            count. Equal scores go by the image's id, or without ids by its arrival, and then by
            row.
          image_valid: `[*B]` booleans; an image that is marked false does not count.

        Raises:
          ValueError: if the shapes do not fit together, or the kind or the protocol lacks an
            argument or has no use for one. Earlier batches are kept.
          TypeError: if an argument is traced, or of the wrong type.
        """
        given = Batch(
            found=found,
            scores=scores,
            classes=classes,
            truth=truth,
            truth_classes=truth_classes,
            valid=valid,
            truth_valid=truth_valid,
            truth_crowd=truth_crowd,
            truth_ignored=truth_ignored,
            truth_areas=truth_areas,
            truth_boxes=truth_boxes,
            absent=absent,
            incomplete=incomplete,
            image_ids=image_ids,
            image_valid=image_valid,
        )
        _refuse_tracers(given)
        if self._has_ids not in (None, image_ids is not None):
            raise ValueError(MIXED_IDS)
        batch = self._padder.pad(checked_batch(given, self._settings))
        judged = judge_batch(batch, self._settings)
        _refuse_tracers(judged.scores)
        self._on_device += processes.own_parts(judged, batch)
        self._has_ids = image_ids is not None
        waiting = self._on_device[:_BATCHES_IN_A_MOVE]
        if len(waiting) == _BATCHES_IN_A_MOVE and all(x.ranks.is_ready() for x in waiting[::-1]):
            self._move_to_host()

    def compute(self, score_threshold: float | None = None) -> Evaluation:
        """The result of all batches so far. It can be called at any time, and again.

        With several processes, every process must call `compute`, and each gets the result over the
        batches of all processes.

        Args:
          score_threshold: the lowest score to keep for `f1` and `confusion`. By default, the score
            that gives the highest F1.

        Returns:
          An `Evaluation`.

        Raises:
          ValueError: if a detection or a truth that is no padding had an unknown class.
        """
        if score_threshold is not None:
            score_threshold = check.number("score_threshold", score_threshold)
        while self._on_device or not self._on_host:
            self._move_to_host()
        self._on_host = [records.joined(self._on_host)]
        everything = records.joined(processes.of_all_processes(self._on_host[0]))
        detections, truths = records.rows_that_count(everything, self._classes)
        return sums.evaluate(
            detections, truths, self._classes, self._settings, self._subsets, score_threshold
        )

    def _move_to_host(self) -> None:
        batches = jax.device_get(self._on_device[:_BATCHES_IN_A_MOVE])
        self._on_host.append(records.recorded(batches, self._classes, self._settings))
        del self._on_device[:_BATCHES_IN_A_MOVE]


def _refuse_tracers(arrays: object) -> None:
    if check.is_traced(arrays):
        raise TypeError(
            "Evaluator.update keeps state, so it cannot be traced. Return the detections from the "
            "jitted function, and call update outside it."
        )
