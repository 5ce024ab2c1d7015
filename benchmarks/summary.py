"""Medians of several runs, and each operator's range: `python -m benchmarks.summary RUN.json...`.

With `--json`, it also writes the medians as a run of their own, for `benchmarks.chart`.
"""

import argparse
import itertools
import json
import statistics
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.__main__ import RIVALS
from benchmarks.cases import SUITES

CASES = {case.name: case for suite in ("mask-rcnn", "cpu") for case in SUITES[suite]}
# The rows of the README's table, by the cases' operators.
FUNCTIONS = {
    "pool": "roi_pool",
    "align": "roi_align",
    "mask_targets": "roi_align",
    "pyramid": "multilevel_roi_align",
    "attention": "deformable_attention",
    "convolution": "deformable_conv",
    "points": "sample_points",
    "nms": "nms",
    "multiclass_nms": "multiclass_nms",
    "soft_nms": "soft_nms",
    "rotated_iou": "rotated_box_iou",
    "rotated_nms": "rotated_nms",
    "match": "match_boxes",
    "one_to_one": "match_one_to_one",
    "task_aligned": "match_task_aligned",
    "sample": "sample_boxes",
    "paste": "paste_masks",
    "mask_iou": "mask_iou",
    "evaluation": "Evaluator",
}


def median_row(rows: list[report.Row]) -> report.Row:
    """Of one case. A ratio is the median of the runs' own ratios, as a machine's speed drifts."""

    def median_of(column: str) -> Any:
        cells = [row["milliseconds"][column] for row in rows if column in row["milliseconds"]]
        times = [cell for cell in cells if isinstance(cell, float)]
        return statistics.median(times) if times else cells[0]

    columns = dict.fromkeys(itertools.chain.from_iterable(row["milliseconds"] for row in rows))
    median = report.summarise(CASES[rows[0]["case"]], {x: median_of(x) for x in columns}, RIVALS)
    for layout, entry in median["ratios"].items():
        entry["ratio"] = statistics.median(row["ratios"][layout]["ratio"] for row in rows)
    return median


def range_of(rows: list[report.Row]) -> str:
    ratios = sorted(row["ratios"]["NHWC"]["ratio"] for row in rows if row["ratios"])
    ends = (f"{x:.0f}" if x >= 10 else f"{x:.1f}" for x in ratios[:1] + ratios[-1:])
    return " to ".join(dict.fromkeys(ends))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.summary", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in arguments.runs]
    every_row = [row for run in runs for row in run["rows"]]
    names = dict.fromkeys(row["case"] for row in every_row)
    rows = [median_row([row for row in every_row if row["case"] == name]) for name in names]
    report.print_all(rows)
    print("\n| operator | forward | with gradients | fastest peers |\n| --- | --- | --- | --- |")
    for function in dict.fromkeys(FUNCTIONS.values()):
        own = [row for row in rows if FUNCTIONS.get(CASES[row["case"]].operator) == function]
        ranges = (range_of([x for x in own if CASES[x["case"]].train == train]) for train in (0, 1))
        peers = ", ".join(dict.fromkeys(row["fastest"] for row in own if row["fastest"]))
        if peers:
            print(f"| `{function}` | {' | '.join(ranges)} | {peers} |")
    if arguments.json:
        arguments.json.write_text(json.dumps(runs[0] | {"rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
