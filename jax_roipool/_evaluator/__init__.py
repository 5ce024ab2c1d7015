"""The evaluator: the one part of the package that keeps state. It composes the operators.

A batch is checked in `batch.py`, judged on its device in `step.py`, and kept on the host in
`records.py`. `sums.py` makes an `Evaluation` of all the records.
"""
