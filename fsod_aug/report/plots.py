"""Charts, drawn without a display."""

import io
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from fsod_aug.data.geometry import Array
from fsod_aug.report.tables import Row


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return buffer.getvalue()


def precision_recall(recalls: Array, curves: Mapping[str, Array]) -> bytes:
    figure = Figure((3.1, 2.6), layout="constrained")
    axes = figure.subplots()
    for name, precision in curves.items():
        axes.plot(recalls, precision, label=name, drawstyle="steps-pre")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.03))
    axes.legend(fontsize=7, frameon=False, loc="lower left")
    axes.spines[["top", "right"]].set_visible(False)
    return _png(figure)


def bars(rows: Sequence[Row]) -> bytes:
    """A bar a row: the mean over its cells, with each run as a dot."""
    figure = Figure((8, 1 + 0.32 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if row.facts[1] == "measured" else "lightgrey" for row in rows]
    drawn = axes.barh(
        range(len(rows)), [fmean(map(fmean, row.cells.values())) for row in rows], color=colours
    )
    axes.bar_label(drawn, fmt="%.1f", label_type="center")
    for place, row in enumerate(rows):
        values = np.concatenate(list(row.cells.values()))
        axes.plot(values, np.full(len(values), place + 0.3), "k.", markersize=3)
    names = [f"{row.facts[0]}: {row.facts[3]}" + ", published" * (row.facts[1] != "measured") for row in rows]
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("percent")
    return _png(figure)
