import functools

import hotcoco

from benchmarks.libraries import in_coco

VERSION = hotcoco.__version__

evaluation = functools.partial(in_coco.evaluate, hotcoco.COCO, hotcoco.COCOeval)
mask_iou = functools.partial(in_coco.overlap_masks, hotcoco.mask)
