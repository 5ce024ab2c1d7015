"""Draws the ratios of a run: `python -m benchmarks.chart RUN.json CHART.png`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    run = json.loads(Path(sys.argv[1]).read_text())
    rows = [row for row in run["rows"] if row["ratios"]]
    figure = Figure(figsize=(8, 1 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for layout, shift in (("NHWC", -0.2), ("NCHW", 0.2)):
        ratios = {
            i: row["ratios"][layout]["ratio"]
            for i, row in enumerate(rows)
            if layout in row["ratios"]
        }
        bars = axes.barh([i + shift for i in ratios], list(ratios.values()), 0.4, label=layout)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(range(len(rows)), [f"{row['case']} ({row['fastest']})" for row in rows])
    axes.set(xscale="log", xlabel=f"times faster than the fastest peer, on {run['machine']}")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50, 100])
    axes.set_xlim(left=0.5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    figure.savefig(sys.argv[2], dpi=100)


if __name__ == "__main__":
    main()
