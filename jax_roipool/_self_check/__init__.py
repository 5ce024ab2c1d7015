"""The self-check: each native kernel against `implementation="xla"`."""
