import inputs
import numpy as np
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def annotations(arrays, valid, kind):
    for image, row in np.argwhere(valid).tolist():
        own = {
            name: x[image, row].tolist() for name, x in arrays.items() if x.shape[:2] == valid.shape
        }
        shape = {}
        if kind == "keypoints":
            points = np.array(own["shapes"])
            shape = {"keypoints": points.ravel().tolist(), "num_keypoints": sum(points[:, 2] > 0)}
        if kind == "segm":
            shape = {"segmentation": encoded(inputs.masks_in(np.array(own["shapes"])))}
        elif kind == "bbox" or "boxes" in own:
            x1, y1, x2, y2 = own.get("boxes", own["shapes"])
            shape["bbox"] = [x1, y1, x2 - x1, y2 - y1]
        yield {"image_id": image, "category_id": own["classes"], **own, **shape}


def encoded(masks):
    return run_lengths.encode(np.asfortranarray(masks, np.uint8))


def evaluated(seed, kind):
    found, truth = (inputs.people if kind == "keypoints" else inputs.validation_set)(seed)
    side = inputs.COCO_SIDE
    labels = COCO()
    labels.dataset = {
        "info": {},
        "images": [{"id": i, "height": side, "width": side} for i in range(len(truth["valid"]))],
        "categories": [{"id": k} for k in range(inputs.COCO_CLASSES)],
        "annotations": [
            {"id": i + 1, "iscrowd": int(x["crowd"]), "area": x["areas"], **x}
            for i, x in enumerate(annotations(truth, truth["valid"], kind))
        ],
    }
    labels.createIndex()
    results = annotations(found, found["scores"] > -np.inf, kind)
    evaluation = COCOeval(
        labels, labels.loadRes([{"score": x["scores"], **x} for x in results]), kind
    )
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    # [areas, thresholds, classes], with -1 for a class without truths
    precisions = np.moveaxis(evaluation.eval["precision"][..., -1].mean(1), -1, 0)
    # [thresholds, classes, recalls], over all areas
    curves, scores = (
        evaluation.eval[x][..., 0, -1].swapaxes(1, 2) for x in ("precision", "scores")
    )
    recorded = {"numbers": evaluation.stats, "precisions": precisions}
    return {"seed": seed, "curves": curves, "scores": scores, **recorded}


def evaluation():
    """The data sets are made anew from their seeds."""
    kinds = "bbox", "segm", "keypoints"
    return {f"{kind} {seed}": evaluated(seed, kind) for kind in kinds for seed in (0, 1)}


RECORDERS = {"evaluation": evaluation}
