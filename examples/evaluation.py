"""Scores one image's nuclei as COCO would, but with up to 1,000 detections in place of 100."""

import numpy as np

import jax_roipool as ops


def print_evaluation(kind: str, found: np.ndarray, scores: np.ndarray, truth: np.ndarray) -> None:
    evaluator = ops.Evaluator({0: "nucleus"}, kind=kind, max_detections=1000)
    evaluator.update(found, scores, np.zeros(len(found), int), truth, np.zeros(len(truth), int))
    print(f"\nThe {kind}, on the half that the model has not seen:\n{evaluator.compute()}")
