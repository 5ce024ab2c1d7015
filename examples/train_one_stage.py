"""Trains a one-stage detector on the left half of a micrograph, and scores it on the right half."""

import argparse

import nuclei
import numpy as np
from evaluation import print_evaluation
from flax import nnx
from one_stage import OneStage
from training import normalise, parse_arguments, save_figure, train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matcher", choices=["task-aligned", "one-to-one"], default="task-aligned")
    arguments = parse_arguments(parser, steps=1200, out="one_stage")

    (left, right), (left_labels, right_labels) = (np.split(x, 2, axis=1) for x in nuclei.load())
    model = OneStage(arguments.matcher, nnx.Rngs(arguments.seed))
    train(model, left, left_labels, arguments.steps, arguments.seed)

    results = nnx.jit(OneStage.detect)(model, normalise(right)[None])
    boxes, scores = (np.asarray(array[0]) for array in results)
    save_figure(arguments.out, right, right_labels, boxes[scores > 0.3])
    print_evaluation("boxes", boxes, scores, nuclei.boxes_around(right_labels))


if __name__ == "__main__":
    main()
