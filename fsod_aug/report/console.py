"""Plain-text tables."""

from collections.abc import Mapping, Sequence
from typing import Any

COLUMNS = ("AP", "AP50", "AP75")


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """The first column to the left, the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )


def describe(setting: Mapping[str, Any]) -> str:
    facts = [f"{setting['metric']} metric on {setting['test_images']} images"]
    if "method" in setting:
        facts.append(
            "recipe {recipe}, method {method}, {protocol}, {shots} shots, seed {seed}".format(**setting)
        )
    facts.append("detections from a file" if setting["model"] == "file" else f"{setting['model']} model")
    return "; ".join([*facts, f"rescore {setting['rescore']}"])


def closing_table(metrics: Mapping[str, Any]) -> str:
    novel = metrics["setting"]["novel"]
    groups = [("novel", metrics, "n"), ("base", metrics, "b")] * bool(novel) + [("all", metrics, "")]
    if "without_rescoring" in metrics:
        groups.append(("novel, detector alone", metrics["without_rescoring"], "n"))
    classes = [
        (f"  {name}", scores, "") for name, scores in metrics["per_class"].items() if name in novel[:20]
    ]
    rows = [
        [title, *(figure(scores[prefix + c]) for c in COLUMNS)] for title, scores, prefix in classes + groups
    ]
    lines = [describe(metrics["setting"]), aligned([["", *COLUMNS], *rows])]
    for name, ratio in metrics["fp_ratio"].items():
        low, high = ratio["interval"]
        lines.append(
            f"FP ratio, {name}: {ratio['percent']:.1f}% ({low:.1f} to {high:.1f}; {ratio['sample']} images)"
        )
    return "\n".join(lines)
