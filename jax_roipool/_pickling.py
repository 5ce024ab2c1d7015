"""Pickles name a function or class by its module, so that name must outlive any move."""

import inspect
import sys
import types
from collections.abc import Iterable
from typing import Any

# Where the first release kept its public names. Later ones go by `jax_roipool` itself.
_FIRST_MODULES = {
    "_align": ["assign_levels", "multilevel_roi_align", "roi_align"],
    "_boxes": ["box_iou", "clip_boxes", "decode_boxes", "encode_boxes", "grid_anchors"],
    "_multi_proposal": ["multi_proposal"],
    "_native": ["build_info"],
    "_nms": ["Selection", "nms"],
    "_pool": ["roi_pool", "roi_pool_with_argmax"],
    "_proposals": ["Proposals", "generate_proposals"],
    "_score_pool": ["roi_score_pool"],
}


def pin_modules(public: Iterable[Any]) -> None:
    by_name = {member.__name__: member for member in public}
    for suffix, names in _FIRST_MODULES.items():
        module = types.ModuleType(f"jax_roipool.{suffix}")
        module.__file__ = inspect.getfile(by_name[names[0]])
        sys.modules[module.__name__] = module
        for name in names:
            setattr(module, name, by_name[name])
            by_name.pop(name).__module__ = module.__name__
    for member in by_name.values():
        member.__module__ = "jax_roipool"
