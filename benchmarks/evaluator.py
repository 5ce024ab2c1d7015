"""What the evaluator costs apart from its steady speed: `python -m benchmarks.evaluator`.

Each figure is from a fresh process, so that nothing has been compiled.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable

import jax
import numpy as np

import jax_roipool as ops
from benchmarks.libraries import in_coco
from benchmarks.results import Ellipses, Validation
from benchmarks.timing import median_milliseconds, seconds
from benchmarks.workloads import Case


def first_result() -> str:
    from pycocotools import coco, cocoeval

    def load(data_set: dict) -> coco.COCO:
        labels = coco.COCO()
        labels.dataset = data_set
        labels.createIndex()
        return labels

    workload = Validation(images=100)
    inputs = workload.inputs(np.random.default_rng(0))
    jax.jit(lambda x: x + 1)(0).block_until_ready()  # as the model would have started XLA

    def ours() -> None:
        evaluator = ops.Evaluator(workload.classes)
        for batch in workload.batches(inputs):
            evaluator.update(**batch)
        evaluator.compute()

    case = Case("", "evaluation", workload, False, (None, None))
    theirs = in_coco.evaluate(load, cocoeval.COCOeval, case, inputs).call
    return f"first result of 100 images: {seconds(ours):.2f} s; pycocotools {seconds(theirs):.2f} s"


def masks() -> str:
    found, truth = jax.device_put(
        [*Ellipses(size=(640, 640)).inputs(np.random.default_rng(0)).values()]
    )
    scores, classes = jax.device_put((np.linspace(1, 0, 100), np.zeros(100, int)))

    def evaluate() -> None:
        evaluator = ops.Evaluator(1, kind="masks")
        evaluator.update(found, scores, classes, truth, classes)
        evaluator.compute()

    calls = evaluate, lambda: ops.mask_iou(found, truth).block_until_ready()
    for call in calls:
        call()
    return "100 by 100 masks of 640 x 640: {:.1f} ms; mask_iou {:.1f} ms".format(
        *median_milliseconds(*calls)
    )


def at_the_size_of_lvis() -> str:
    """No detection is left out, as COCO's rule is used."""
    workload = Validation(images=32, detections=300, classes=1203)
    batch, evaluator = workload.inputs(np.random.default_rng(0)), ops.Evaluator(workload.classes)

    def peak_megabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    evaluator.update(**batch)
    before, start = peak_megabytes(), time.perf_counter()
    for _ in range(20_000 // 32 - 1):
        evaluator.update(**batch)
    kept = peak_megabytes() - before
    evaluator.compute()
    return (
        f"20,000 images of 300 detections in 1,203 classes: {time.perf_counter() - start:.1f} s, "
        f"{kept:.0f} MB before compute and {peak_megabytes() - before:.0f} MB at its peak"
    )


def main() -> None:
    measures: list[Callable[[], str]] = [first_result, masks, at_the_size_of_lvis]
    for measure in measures:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            print(process.apply(measure), flush=True)


if __name__ == "__main__":
    main()
