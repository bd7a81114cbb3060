"""Draws the rates in a JSON file from `benchmarks.run` as a bar chart."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

OURS_COLOUR = "#1f6fb2"
PEER_COLOUR = "#b4bcc4"
TEXT_COLOUR = "#24292f"
INCHES_PER_BAR = 0.2
STYLE = {"font.size": 9, "text.color": TEXT_COLOUR, "svg.fonttype": "none", "svg.hashsalt": "torch_rocal"}


def comparisons(results: dict[str, Any]) -> dict[str, dict[str, float]]:
    """By title, the rows that have both our rate and a peer's: the rates by name, ours first."""
    found = {}
    for row in results["rows"].values():
        peers = {name: peer["value"] for name, peer in row["peers"].items() if "value" in peer}
        if "value" in row["ours"] and peers:
            found[row["title"]] = {"torch_rocal": row["ours"]["value"], **peers}
    return found


def draw(rows: dict[str, dict[str, float]], machine: dict[str, Any]) -> Figure:
    slots = sum(len(rates) + 1 for rates in rows.values())
    figure = Figure(figsize=(9, 0.9 + INCHES_PER_BAR * slots), layout="constrained")
    axes = figure.subplots()
    top, centres, longest = 0, [], 1.0
    for rates in rows.values():
        ours, reference, *_ = rates.values()
        lengths = list(rates.values())
        colours = [OURS_COLOUR] + [PEER_COLOUR] * (len(rates) - 1)
        bars = axes.barh(range(top, top + len(rates)), lengths, height=0.85, color=colours)
        labels = [f"{name}  {rate:,.0f}" for name, rate in rates.items()]
        labels[0] += f"  ({ours / reference:.2f} x)"
        axes.bar_label(bars, labels, padding=4)[0].set_fontweight("bold")
        centres.append(top + (len(rates) - 1) / 2)
        longest = max(longest, *lengths)
        top += len(rates) + 1

    axes.set_yticks(centres, list(rows))
    axes.set(xlim=(0, 1.45 * longest), ylim=(top - 1, -1))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    hardware = ", ".join(filter(None, [machine["gpu"], f"{machine['cores']} cores"]))
    axes.set_title(f"Images a second ({hardware})", loc="left", fontweight="bold")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    if arguments.chart.suffix != ".svg":
        parser.error(f"{arguments.chart} does not end in .svg")
    try:
        results = json.loads(arguments.results.read_text())
        rows = comparisons(results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read results from {arguments.results}: {error!r}")
    if not rows:
        parser.error(f"no row in {arguments.results} has both our rate and a peer's")
    with matplotlib.rc_context(STYLE):
        draw(rows, results["machine"]).savefig(arguments.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
