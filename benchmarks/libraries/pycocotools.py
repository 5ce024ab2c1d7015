"""Only its masks are timed, as hotcoco is the faster evaluator."""

import functools
import importlib.metadata

from pycocotools import mask

from benchmarks.libraries import in_coco

VERSION = importlib.metadata.version("pycocotools")

mask_iou = functools.partial(in_coco.overlap_masks, mask)
