"""Region-of-interest operators for JAX."""

import pkgutil as _pkgutil

# Python started in a checkout finds this folder first; the compiled modules are in the install.
__path__ = _pkgutil.extend_path(__path__, __name__)

from jax_roipool._align import assign_levels, multilevel_roi_align, roi_align
from jax_roipool._boxes import box_iou, clip_boxes, decode_boxes, encode_boxes, grid_anchors
from jax_roipool._multi_proposal import multi_proposal
from jax_roipool._native import build_info
from jax_roipool._nms import Selection, nms
from jax_roipool._pool import roi_pool, roi_pool_with_argmax
from jax_roipool._proposals import Proposals, generate_proposals
from jax_roipool._score_pool import roi_score_pool

__all__ = [
    "Proposals",
    "Selection",
    "assign_levels",
    "box_iou",
    "build_info",
    "clip_boxes",
    "decode_boxes",
    "encode_boxes",
    "generate_proposals",
    "grid_anchors",
    "multi_proposal",
    "multilevel_roi_align",
    "nms",
    "roi_align",
    "roi_pool",
    "roi_pool_with_argmax",
    "roi_score_pool",
]
