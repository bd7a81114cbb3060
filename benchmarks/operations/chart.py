"""Draws our time for each operation beside that of its strongest peer."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.chart import OURS_COLOUR, PEER_COLOUR, STYLE
from benchmarks.operations.table import OURS, RowReport, speed_up, strongest_peer, title

MARKS = {
    OURS: {"label": "torch_rocal, at the peer's dtype", "marker": "o", "color": OURS_COLOUR},
    "kornia": {"label": "Kornia", "marker": "s", "color": "#6e7781"},
    "torchvision": {"label": "torchvision", "marker": "D", "color": "#d4820a"},
}
LOSS_COLOUR = "#cf222e"
FOOTNOTE = (
    "Each label is the peer's time over ours. A row without a peer shows ours on uint8.\n"
    "* The peer's work differs from ours: for example, it draws parameters less often, or has another formula."
)
INCHES_PER_ROW = 0.17


def milliseconds(row: RowReport) -> dict[str, float]:
    """Of the strongest peer, and ours at its dtype. Without a peer it is ours alone, unless that failed."""
    if (peer := strongest_peer(row)) is None:
        first = next(iter(row[OURS].values()))
        return {OURS: 1000 * first["value"]} if "value" in first else {}
    [(dtype, theirs)] = row[peer].items()
    return {peer: 1000 * theirs["value"], OURS: 1000 * row[OURS][dtype]["value"]}


def write(results: dict[str, Any], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        _draw(results).savefig(path, metadata={"Date": None})


def _draw(results: dict[str, Any]) -> Figure:
    rows = list(results["rows"].items())
    height = -(-len(rows) // 2)
    figure = Figure(figsize=(9, 1.5 + INCHES_PER_ROW * height), layout="constrained")
    times = [time for _, row in rows for time in milliseconds(row).values()] or [1]
    for axes, own in zip(figure.subplots(1, 2), (rows[:height], rows[height:]), strict=True):
        axes.set(xscale="log", xlim=(min(times) / 2, max(times) * 12), ylim=(height - 0.4, -0.6))
        axes.set_yticks(range(len(own)), [name for name, _ in own])
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.minorticks_off()
        axes.tick_params(axis="y", left=False, length=0)
        axes.grid(axis="x", color="#e6e9ec")
        axes.spines[["top", "right", "left"]].set_visible(False)
        _draw_rows(axes, [row for _, row in own])
    handles = [Line2D([], [], linestyle="", markersize=5, **mark) for mark in MARKS.values()]
    legend = figure.legend(handles=handles, loc="outside upper left", ncols=len(MARKS), frameon=False, alignment="left")
    legend.set_title(f"{title(results)} (less is better)", {"weight": "bold", "size": 10})
    figure.supxlabel(FOOTNOTE, x=0.01, ha="left", fontsize=8)
    return figure


def _draw_rows(axes: Axes, rows: list[RowReport]) -> None:
    times = {place: own for place, row in enumerate(rows) if (own := milliseconds(row))}
    starts, ends = ([pick(own.values()) for own in times.values()] for pick in (min, max))
    axes.hlines(list(times), starts, ends, color=PEER_COLOUR)
    for library, mark in reversed(MARKS.items()):
        places = [place for place in times if library in times[place]]
        axes.plot([times[place][library] for place in places], places, linestyle="", markersize=5, **mark)
    for place, end in zip(times, ends, strict=True):
        row = rows[place]
        if (peer := strongest_peer(row)) is not None:
            ratio, star = speed_up(row, peer), " *" if peer in row["note"].lower() else ""
            label = f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 10 else 0}f} x{star}"
            loss = {"color": LOSS_COLOUR, "fontweight": "bold"} if ratio <= 1 else {}
            axes.annotate(label, (end, place), (6, 0), textcoords="offset points", va="center", **loss)
