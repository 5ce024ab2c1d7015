import json
import tempfile

import inputs
import lvis
import numpy as np
from from_pycocotools import annotations

np.float = float  # which lvis-api still uses


def evaluated(seed):
    found, truth = inputs.federated(seed)
    lists = {"neg_category_ids": "absent", "not_exhaustive_category_ids": "incomplete"}
    data_set = {
        "images": [
            {
                "id": i,
                **{key: [k for k in truth[x][i].tolist() if k >= 0] for key, x in lists.items()},
            }
            for i in range(len(truth["valid"]))
        ],
        "categories": [{"id": k, "frequency": "rcf"[k % 3]} for k in range(inputs.COCO_CLASSES)],
        "annotations": [
            {"id": i + 1, "area": x["areas"], **x}
            for i, x in enumerate(annotations(truth, truth["valid"], "bbox"))
        ],
    }
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(data_set, file)
        file.flush()
        labels = lvis.LVIS(file.name)
    rows = annotations(found, found["scores"] > -np.inf, "bbox")
    results = lvis.LVISResults(labels, [{"score": x["scores"], **x} for x in rows])
    evaluation = lvis.LVISEval(labels, results, "bbox")
    evaluation.run()
    curves = evaluation.eval["precision"][..., 0].swapaxes(1, 2)
    return {"seed": seed, "curves": curves, **evaluation.results}


RECORDERS = {"evaluation": lambda: {f"bbox {seed}": evaluated(seed) for seed in (0, 1)}}
