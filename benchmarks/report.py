"""Turns a run's times into a table of ratios, and names the targets that were missed."""

from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.cases import LIMITS
from benchmarks.workloads import Case

Row = dict[str, Any]
LAYOUTS = ("NHWC", "NCHW")


def _is_time(value: Any) -> bool:
    return isinstance(value, float)


def summarise(case: Case, times: dict[str, Any], rivals: Iterable[str]) -> Row:
    timed = {name: times[name] for name in rivals if _is_time(times.get(name))}
    fastest = min(timed, key=timed.__getitem__, default=None)
    ratios = {
        layout: {"ratio": timed[fastest] / times[layout], "target": target}
        for layout, target in zip(LAYOUTS, case.targets, strict=True)
        if fastest and _is_time(times[layout])
    }
    return {"case": case.name, "milliseconds": times, "fastest": fastest, "ratios": ratios}


def _duration(value: Any) -> str:
    if not _is_time(value):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_row(row: Row) -> list[str]:
    """Our times, the fastest peer's, the ratios, and then those of the other columns that ran."""
    times, fastest = row["milliseconds"], row["fastest"]
    ratios = [f"{row['ratios'][x]['ratio']:.1f}" if x in row["ratios"] else "-" for x in LAYOUTS]
    others = [name for name in times if name not in (*LAYOUTS, fastest) and times[name] != "-"]
    return [
        row["case"],
        *(_duration(times[layout]) for layout in LAYOUTS),
        f"{fastest} {_duration(times[fastest])}" if fastest else "-",
        *ratios,
        "; ".join(f"{name} {_duration(times[name])}" for name in others),
    ]


def remarks(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        times = row["milliseconds"]
        for layout, entry in row["ratios"].items():
            if entry["ratio"] < (entry["target"] or 0):
                yield f"Under its target of {entry['target']:g}: {row['case']}, {layout}"
        if _is_time(times.get("xla")) and _is_time(times["NHWC"]) and times["xla"] < times["NHWC"]:
            yield f"Slower than our own plain JAX: {row['case']}"
    cells = {(row["case"], name): x for row in rows for name, x in row["milliseconds"].items()}
    for limit in LIMITS:
        if _is_time(cells.get(limit.time)) and _is_time(cells.get(limit.other)):
            ratio = cells[limit.time] / cells[limit.other]
            yield (
                f"{'Over' if ratio > limit.most else 'Within'} its limit of {limit.most:.3g}: "
                f"{', '.join(limit.time)} takes {ratio:.3g} times {', '.join(limit.other)}"
            )


def print_all(rows: list[Row]) -> None:
    header = ["case", *LAYOUTS, "fastest peer", *(f"{name} ratio" for name in LAYOUTS), "others"]
    for cells in [header, ["---"] * len(header), *map(format_row, rows)]:
        print(f"| {' | '.join(cells)} |")
    print("", *remarks(rows), sep="\n")
