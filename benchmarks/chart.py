"""Draw the warm times of the main workloads from saved measurements."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.cases import SUITES
from benchmarks.results import CaseResults, group_by_case, load_measurements
from benchmarks.tables import format_count, format_seconds

# The legend label and the color of each charted tool.
_BAR_STYLES = {
    "dask-pairs": ("dask-pairs", "#d9541e"),
    "polars": ("Polars", "#4a6fa5"),
    "duckdb": ("DuckDB", "#9db4d3"),
    "scikit-image": ("scikit-image", "#a8a8a8"),
}


def draw_chart(all_results: Sequence[CaseResults], output_path: Path) -> None:
    """Save a bar chart of each workload at its largest row count. Exits if there is none."""
    largest_results = {r.name: r for r in sorted(all_results, key=lambda r: r.row_count)}
    workloads = [largest_results[name] for name in SUITES["workloads"] if name in largest_results]
    if not workloads:
        raise SystemExit("The file has no measurements of the suite `workloads`.")
    figure = Figure(figsize=(7, 0.9 + 0.6 * len(workloads)), layout="constrained")
    axes = figure.subplots()
    legend: dict[str, Any] = {}
    for row_index, results in enumerate(workloads):
        # Reversed, so that the first variant of a tool overwrites the others.
        seconds_by_tool = {
            name.removesuffix("-arrays"): measurement.warm_seconds
            for name, measurement in reversed(results.measurements.items())
        }
        bars = [(tool, seconds) for tool in _BAR_STYLES if (seconds := seconds_by_tool.get(tool))]
        for bar_index, (tool, seconds) in enumerate(bars):
            label, color = _BAR_STYLES[tool]
            offset = (bar_index - (len(bars) - 1) / 2) * 0.27
            legend[label] = axes.barh(row_index + offset, seconds, height=0.25, color=color)
            axes.bar_label(legend[label], [format_seconds(seconds)], padding=3, fontsize=8)
    tick_labels = [f"{r.name}\n{format_count(r.row_count)} rows" for r in workloads]
    axes.set_yticks(range(len(workloads)), tick_labels)
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.set_xlabel("seconds, warm (shorter is better)")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        legend.values(), legend.keys(), loc="outside upper center", ncols=4, frameon=False
    )
    # Text elements keep the file small, and a fixed salt makes the output deterministic.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(output_path, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="a file written by --save")
    parser.add_argument("chart", type=Path, nargs="?", default="docs/benchmarks.svg")
    arguments = parser.parse_args()
    draw_chart(group_by_case(load_measurements(arguments.results)), arguments.chart)
