"""Saves entries of the catalogue as FILE.npz: `record.py FILE ENTRY ...`.

Run it once, with a CUDA build and the oldest supported jax, when a custom call is new or learns a
new form. The file never changes afterwards.
"""

import argparse

import jax
from storing import store

from jax_roipool._catalogue.entries import ENTRIES
from jax_roipool._catalogue.entry import SMALL


def case_of(entry):
    inputs, structure = jax.tree.flatten(entry.draw({**SMALL, "B": 2}))

    def function(*inputs):
        return jax.tree.leaves(entry.with_adjoints(structure.unflatten(inputs)))

    return entry.name, function, inputs, inputs


if __name__ == "__main__":
    by_name = {entry.name: entry for entry in ENTRIES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("entries", nargs="+", choices=by_name, metavar="entry")
    arguments = parser.parse_args()
    store(arguments.file, [case_of(by_name[name]) for name in arguments.entries])
