"""Trains a two-stage detector on the left half of a micrograph, and scores it on the right half."""

import argparse

import jax
import nuclei
import numpy as np
from detector import Detector
from evaluation import print_evaluation
from flax import nnx
from training import normalise, parse_arguments, save_figure, train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pooler", choices=["pool", "align"], default="align")
    parser.add_argument("--masks", action="store_true", help="also train a mask head")
    arguments = parse_arguments(parser, steps=700, out="detector")

    (left, right), (left_labels, right_labels) = (np.split(x, 2, axis=1) for x in nuclei.load())
    model = Detector(arguments.pooler, None, nnx.Rngs(arguments.seed), arguments.masks)
    train(model, left, left_labels, arguments.steps, arguments.seed)

    results = nnx.jit(Detector.detect)(model, normalise(right)[None])
    valid = np.asarray(results[0].valid[0])
    found, masks = jax.tree.map(lambda array: np.asarray(array[0])[valid], results)
    truth, true_masks = nuclei.boxes_around(right_labels), nuclei.masks_of(right_labels)
    sure = jax.tree.map(lambda array: array[found.scores > 0.5], (found.boxes, masks))
    save_figure(arguments.out, right, right_labels, *sure)
    print_evaluation("boxes", found.boxes, found.scores, truth)
    if arguments.masks:
        print_evaluation("masks", masks, found.scores, true_masks)


if __name__ == "__main__":
    main()
