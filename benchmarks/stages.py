"""Draws a run of `--suite mask-rcnn`: `python -m benchmarks.stages RUN.json CHART.png`."""

import json
import sys
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

LIBRARIES = {"torchvision": "torchvision", "NHWC": "jax_roipool"}


def stack(axes: Axes, stages: dict[str, dict[str, float]], columns: list[str]) -> None:
    totals = [0.0] * len(columns)
    for stage, times in stages.items():
        widths = [times[column] for column in columns]
        bars = axes.barh([LIBRARIES[x] for x in columns], widths, left=totals, label=stage)
        totals = [total + width for total, width in zip(totals, widths, strict=True)]
    axes.bar_label(bars, [f"{total:,.0f} ms" for total in totals], padding=3)
    axes.set_xlim(0, 1.15 * max(totals))
    axes.invert_yaxis()


def main() -> None:
    run = json.loads(Path(sys.argv[1]).read_text())
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    for part, phase in zip(figure.subfigures(2), ("inference", "training"), strict=True):
        stages = {
            row["case"].removeprefix(f"{phase}: "): row["milliseconds"]
            for row in run["rows"]
            if row["case"].startswith(phase)
        }
        both, ours = part.subplots(2, height_ratios=(2, 1))
        stack(both, stages, list(LIBRARIES))
        stack(ours, stages, ["NHWC"])
        both.set_title(f"{phase.capitalize()}, one image of 800 x 1,344", loc="left")
        ours.set_yticks([0], ["enlarged"])
        part.legend(*both.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(sys.argv[2], dpi=100)


if __name__ == "__main__":
    main()
