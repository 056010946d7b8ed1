"""Results of many runs as one table, in Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from fsod_aug.data.errors import listing

Column = tuple[str, Any]  # benchmark, K
FACTS = ("setting", "source", "protocol", "metric", "seeds", "shots used")
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


@dataclass(frozen=True)
class Row:
    facts: tuple[str, ...]  # as FACTS
    cells: Mapping[Column, Sequence[float]]


def value_of(metrics: Mapping[str, Any], measure: str) -> float | None:
    """`fp_ratio` is the final model's; `fp_ratio.finetune` and the like name another."""
    if not measure.startswith("fp_ratio"):
        return metrics.get(measure)
    ratios = metrics["fp_ratio"]
    return ratios.get(measure.partition(".")[2] or next(reversed(ratios), ""), {}).get("percent")


def measured_rows(runs: Iterable[tuple[str, Mapping[str, Any]]], measure: str) -> list[Row]:
    """Runs of one name and setting share a row; those that differ only in their seed share a cell."""
    groups = defaultdict(list)
    for name, metrics in runs:
        setting = metrics["setting"]
        own = {"coco": "nAP", "voc07": "nAP50"}[setting["metric"]] if measure == "auto" else measure
        if (value := value_of(metrics, own)) is not None:
            key = (name, "measured", setting.get("protocol", "-"), f"{own} ({setting['metric']})")
            groups[key].append((setting, value))
    rows = []
    for key, members in groups.items():
        cells = defaultdict(list)
        for setting, value in members:
            cells[setting.get("benchmark") or "", setting.get("shots", 0)].append(value)
        seeds = sorted({setting["seed"] for setting, _ in members if "seed" in setting})
        short = {
            f"{name} {count}/{s['shots']}": None
            for s, _ in members
            for name, count in s.get("shots_used", {}).items()
            if s["shots"] != "all" and count != s["shots"]
        }
        used = f"K, except {listing(short, 3)}" if short else "K"
        rows.append(Row((*key, " ".join(map(str, seeds)) or "-", used), cells))
    return rows


def published_rows(table: Mapping[str, Any]) -> list[Row]:
    columns = [(benchmark, k) for benchmark in table["benchmarks"] for k in table["shots"]]
    return [
        Row(
            (name, f"published ({table['source']})", "as published", table["measure"], "-", "-"),
            {column: [value] for column, value in zip(columns, values, strict=True) if value is not None},
        )
        for name, values in table["rows"].items()
    ]


def _columns(rows: Sequence[Row]) -> list[Column]:
    return sorted(
        {c for row in rows for c in row.cells}, key=lambda c: (c[0], c[1] == "all", str(c[1]).zfill(9))
    )


def _cell(values: Sequence[float], most: int) -> str:
    if not values:
        return "-"
    text = f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")
    return text + f" (n={len(values)})" * (len(values) < most)


def grid(rows: Sequence[Row]) -> list[list[str]]:
    columns = _columns(rows)
    lines = [[*FACTS, *(f"{benchmark} {k}-shot".strip() for benchmark, k in columns)]]
    for row in rows:
        most = max(map(len, row.cells.values()))
        lines.append([*row.facts, *(_cell(row.cells.get(column, ()), most) for column in columns)])
    return [[" ".join(cell.split()) for cell in line] for line in lines]


def as_markdown(rows: Sequence[Row]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\|`*\[\]]|\b_|_\b)", r"\\\1", cell).replace("&", "&amp;").replace("<", "&lt;")

    header, *body = ([text(cell) for cell in line] for line in grid(rows))
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *body])


def as_latex(rows: Sequence[Row]) -> str:
    header, *body = (
        " & ".join(cell.translate(str.maketrans(LATEX)) for cell in line) + r" \\" for line in grid(rows)
    )
    shape = "l" * len(FACTS) + "r" * len(_columns(rows))
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{shape}}}",
            r"\hline",
            header,
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
            "",
        ]
    )


def as_csv(rows: Sequence[Row]) -> str:
    """A line a cell. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow([*FACTS, "benchmark", "shots", "mean", "sd", "runs"])
    for row in rows:
        facts = ["" if f == "-" else "'" * f.lstrip().startswith(("=", "+", "-", "@")) + f for f in row.facts]
        for column in (column for column in _columns(rows) if column in row.cells):
            values = row.cells[column]
            spread = round(stdev(values), 2) if len(values) > 1 else ""
            writer.writerow([*facts, *column, round(fmean(values), 2), spread, len(values)])
    return buffer.getvalue()
