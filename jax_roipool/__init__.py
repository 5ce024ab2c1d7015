"""Region-of-interest operators for JAX."""

import pkgutil as _pkgutil

# Python started in a checkout finds this folder first; the compiled modules are in the install.
__path__ = _pkgutil.extend_path(__path__, __name__)

from jax_roipool import _pickling
from jax_roipool._core.arguments import Implementation, Layout
from jax_roipool._core.native import build_info, export_checks
from jax_roipool._ops.align.api import multilevel_roi_align, roi_align
from jax_roipool._ops.align.pyramid import assign_levels
from jax_roipool._ops.boxes.anchors import grid_anchors
from jax_roipool._ops.boxes.coding import clip_boxes, decode_boxes, encode_boxes
from jax_roipool._ops.boxes.formats import box_area, convert_boxes
from jax_roipool._ops.boxes.matching import Matches, match_boxes
from jax_roipool._ops.boxes.overlap import box_iou, paired_box_iou
from jax_roipool._ops.boxes.sampling import sample_boxes
from jax_roipool._ops.masks.api import paste_masks
from jax_roipool._ops.multi_proposal.api import multi_proposal
from jax_roipool._ops.multiclass_nms.api import Detections, multiclass_nms
from jax_roipool._ops.nms.api import Selection, nms
from jax_roipool._ops.pool.api import roi_pool, roi_pool_with_argmax
from jax_roipool._ops.position_sensitive.api import ps_roi_align, ps_roi_pool
from jax_roipool._ops.proposals.api import Proposals, generate_proposals
from jax_roipool._ops.rotated_align.api import rotated_roi_align
from jax_roipool._ops.rotated_iou.api import (
    paired_rotated_box_iou,
    rotated_box_corners,
    rotated_box_iou,
    rotated_nms,
)
from jax_roipool._ops.score_pool.api import roi_score_pool
from jax_roipool._ops.soft_nms.api import Rescored, soft_nms

__all__ = [
    "Detections",
    "Implementation",
    "Layout",
    "Matches",
    "Proposals",
    "Rescored",
    "Selection",
    "assign_levels",
    "box_area",
    "box_iou",
    "build_info",
    "clip_boxes",
    "convert_boxes",
    "decode_boxes",
    "encode_boxes",
    "export_checks",
    "generate_proposals",
    "grid_anchors",
    "match_boxes",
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
    "soft_nms",
]

__version__: str = build_info()["version"]

_pickling.pin_modules(
    globals()[name] for name in __all__ if name not in ("Implementation", "Layout")
)
