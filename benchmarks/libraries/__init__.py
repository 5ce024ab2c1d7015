"""One module for each library: its `VERSION`, and a function for each operator that it has.

The function takes a case and its inputs and returns a Runner, or None if it cannot run that case.
`in_jax`, `in_torch` and `in_coco` are no libraries: they hold what several of those share.
"""
