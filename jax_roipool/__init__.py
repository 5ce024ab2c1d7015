"""Region-of-interest operators for JAX."""

import pkgutil as _pkgutil
import sys as _sys

# Python started in a checkout finds this folder first; the compiled modules are in the install.
__path__ = _pkgutil.extend_path(__path__, __name__)

from jax_roipool import _saved
from jax_roipool._core.arguments import Implementation, Layout
from jax_roipool._core.native import build_info, export_checks
from jax_roipool._evaluator.evaluation import Evaluation
from jax_roipool._evaluator.evaluator import Evaluator
from jax_roipool._ops.boxes.anchors import grid_anchors, grid_points
from jax_roipool._ops.boxes.coding import clip_boxes, decode_boxes, encode_boxes
from jax_roipool._ops.boxes.distances import decode_distances, encode_distances
from jax_roipool._ops.boxes.formats import box_area, convert_boxes
from jax_roipool._ops.boxes.overlap import box_iou, paired_box_iou
from jax_roipool._ops.boxes.rotated import paired_rotated_box_iou, rotated_box_corners
from jax_roipool._ops.boxes.rotated_box_iou import rotated_box_iou
from jax_roipool._ops.evaluation.average_precision import average_precision
from jax_roipool._ops.evaluation.mask_iou import mask_iou
from jax_roipool._ops.evaluation.match_detections import match_detections
from jax_roipool._ops.points.attention import deformable_attention
from jax_roipool._ops.points.convolution import deformable_conv
from jax_roipool._ops.points.sample_points import sample_points
from jax_roipool._ops.pool.roi_pool import roi_pool, roi_pool_with_argmax
from jax_roipool._ops.pool.score_pool import roi_score_pool
from jax_roipool._ops.proposals.generate_proposals import Proposals, generate_proposals
from jax_roipool._ops.proposals.multi_proposal import multi_proposal
from jax_roipool._ops.sampling.align import multilevel_roi_align, roi_align
from jax_roipool._ops.sampling.masks import paste_masks
from jax_roipool._ops.sampling.position_sensitive import ps_roi_align, ps_roi_pool
from jax_roipool._ops.sampling.pyramid import assign_levels
from jax_roipool._ops.sampling.rotated_align import rotated_roi_align
from jax_roipool._ops.selection.merge_boxes import Merged, merge_boxes
from jax_roipool._ops.selection.multiclass_nms import Detections, multiclass_nms
from jax_roipool._ops.selection.nms import Selection, nms
from jax_roipool._ops.selection.rotated_nms import rotated_nms
from jax_roipool._ops.selection.soft_nms import Rescored, soft_nms
from jax_roipool._ops.selection.tiles import grid_tiles, merge_tiles
from jax_roipool._ops.targets.match_boxes import match_boxes
from jax_roipool._ops.targets.matches import Matches
from jax_roipool._ops.targets.one_to_one import match_one_to_one
from jax_roipool._ops.targets.sample_boxes import sample_boxes
from jax_roipool._ops.targets.task_aligned import match_task_aligned

__all__ = [
    "Detections",
    "Evaluation",
    "Evaluator",
    "Implementation",
    "Layout",
    "Matches",
    "Merged",
    "Proposals",
    "Rescored",
    "Selection",
    "assign_levels",
    "average_precision",
    "box_area",
    "box_iou",
    "build_info",
    "clip_boxes",
    "convert_boxes",
    "decode_boxes",
    "decode_distances",
    "deformable_attention",
    "deformable_conv",
    "encode_boxes",
    "encode_distances",
    "export_checks",
    "generate_proposals",
    "grid_anchors",
    "grid_points",
    "grid_tiles",
    "mask_iou",
    "match_boxes",
    "match_detections",
    "match_one_to_one",
    "match_task_aligned",
    "merge_boxes",
    "merge_tiles",
    "multi_proposal",
    "multiclass_nms",
    "multilevel_roi_align",
    "nms",
    "paired_box_iou",
    "paired_rotated_box_iou",
    "paste_masks",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align",
    "roi_pool",
    "roi_pool_with_argmax",
    "roi_score_pool",
    "rotated_box_corners",
    "rotated_box_iou",
    "rotated_nms",
    "rotated_roi_align",
    "sample_boxes",
    "sample_points",
    "soft_nms",
]

__version__: str = build_info()["version"]

_saved.pin_modules(_sys.modules[__name__])
