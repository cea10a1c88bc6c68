"""The table and the chart of the JSON that `benchmarks.fit` writes."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

# Heading: the key in a row and its format. Only ratios, marked by "x", get a mean and a median.
COLUMNS = {
    "Fit, s": ("fit", "{:.3g}"),
    "Peer, s": ("peer_fit", "{:.3g}"),
    "Fit ratio": ("fit_ratio", "{:.1f}x"),
    "Predict, s": ("predict", "{:.3g}"),
    "Predict ratio": ("predict_ratio", "{:.1f}x"),
    "One row, µs": ("one_row_micro", "{:.0f}"),
    "One row vs scikit-learn": ("one_row_ratio", "{:.1f}x"),
    "Memory, MB": ("memory", "{:.0f}"),
    "Score": ("score", "{:.4f}"),
    "Violation": ("violation", "{:.1e}"),
    "Over floor": ("floor_ratio", "{:.1f}x"),
    "Fastest peer": ("peer", "{}"),
}


def rows(report: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each workload's figures, with the ratios to the fastest peer that is right."""
    table = {}
    for name, entry in report["workloads"].items():
        row = table[name] = dict(entry["ours"])
        row["floor_ratio"], row["one_row_micro"] = row["fit"] / row["floor"], row["one_row"] * 1e6
        row["one_row_ratio"] = row["one_row_sklearn"] / row["one_row"]
        right = {peer: found for peer, found in entry["peers"].items() if found["outcome"] == "ok"}
        if right:
            row["peer_fit"], row["peer"] = min((r["fit"], peer) for peer, r in right.items())
            for key in ("fit", "predict"):
                row[f"{key}_ratio"] = min(found[key] for found in right.values()) / row[key]
    return table


def means(
    table: dict[str, dict[str, Any]], average: Callable[[Any], float] = geometric_mean
) -> dict[str, float]:
    """Return an average of each ratio, over the workloads that have it."""
    ratios = {key for row in table.values() for key in row if key.endswith("_ratio")}
    return {key: average([r[key] for r in table.values() if key in r]) for key in ratios}


def print_table(report: dict[str, Any]) -> None:
    """Print a Markdown table, and the machine."""
    table = rows(report)
    averages = {"geometric mean": geometric_mean, "median": median, "least": min}
    table |= {name: means(table, average) for name, average in averages.items()}
    columns = [["Workload", *table]] + [
        [heading, *(form.format(row[key]) if key in row else "" for row in table.values())]
        for heading, (key, form) in COLUMNS.items()
        if any(key in row for row in table.values())
    ]
    for column in columns:
        width, text = max(map(len, column)), column[0] in ("Workload", "Fastest peer")
        column[:] = [cell.ljust(width) if text else cell.rjust(width) for cell in column]
        column.insert(1, "-" * width if text else "-" * (width - 1) + ":")
    for cells in zip(*columns, strict=True):
        print("|", " | ".join(cells), "|")
    alone = [
        name
        for name, entry in report["workloads"].items()
        if sum(found["outcome"] != "skipped" for found in entry["peers"].values()) == 1
    ]
    if alone:
        print(f"\nOnly one variant of a peer was run on {', '.join(alone)}.")
    print("\n" + ", ".join(f"{key} {value}" for key, value in report["machine"].items()))


def draw_chart(report: dict[str, Any], path: Path) -> None:
    """Draw the fit and predict ratios as bars from 1, so that a loss points the other way."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    table = {name: row for name, row in rows(report).items() if "fit_ratio" in row}
    if not table:
        raise SystemExit("The run has no peers, so there are no ratios to draw.")
    names = sorted(table, key=lambda name: table[name]["fit_ratio"])
    figure = Figure(figsize=(9, 1.3 + 0.27 * len(names)), layout="constrained")
    axes = figure.subplots(1, 2, sharex=True, sharey=True)
    for ax, step in zip(axes, ("fit", "predict"), strict=True):
        ratios = np.array([table[name][f"{step}_ratio"] for name in names])
        bars = ax.barh(names, ratios - 1, left=1, color=np.where(ratios < 1, "C3", "C0"))
        ax.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=3, fontsize=8)
        ax.axvline(1, color="black", linewidth=0.8)
        averages = f"geometric mean {geometric_mean(ratios):.1f}×, median {median(ratios):.1f}×"
        ax.set(xscale="log", title=f"{step}: {averages}")
        ax.set_xlabel("times faster than the fastest peer")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
        ax.margins(x=0.12, y=0.01)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def main() -> None:
    """Print the table of an earlier run, and draw its chart."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.summary", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="a later run replaces an earlier one")
    parser.add_argument("--chart", type=Path, metavar="OUT", help="an .svg or .png file")
    options = parser.parse_args()
    report, *later = (json.loads(file.read_text()) for file in options.files)
    for other in later:
        report["workloads"] |= other["workloads"]
    print_table(report)
    if options.chart:
        draw_chart(report, options.chart)


if __name__ == "__main__":
    main()
