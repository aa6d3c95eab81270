"""Computes the data of the report's charts, which the templates draw in HTML and SVG."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.explanation import MAX_OVERLAP_COUNT, WrongCluster
from dask_pairs.model.labels import SINGLETON, Label
from dask_pairs.model.summary import Side
from dask_pairs.output.curve_view import CurveView
from dask_pairs.output.value_formatting import format_si_count
from dask_pairs.scores import ScoreSelection, get_score

type Floats = NDArray[np.float64]

MAX_BIN_COUNT = 10
# More columns would be unreadable in a viewport of 390 px.
MAX_HEAT_MAP_COLUMNS = 10
# Ticks beyond this could overflow, so larger values are omitted, as are infinity and NaN.
MAX_AXIS_VALUE = 1e300
_MAX_POINT_COUNT = 500


class SizeBin(NamedTuple):
    """Totals over the clusters whose size is from `min_size` to `max_size`."""

    min_size: int
    max_size: int
    cluster_count: int
    pair_count: int
    wrong_pair_count: int


def bin_errors_by_size(side: Side) -> list[SizeBin]:
    """Return a bin for each cluster size of `side`, or for ranges if there are many sizes."""
    sizes = sorted(side.sizes)
    powers = [10**exponent for exponent in range(len(str(sizes[-1])))]
    for edges in (
        sizes,
        [step * power for power in powers for step in (1, 2, 5)],
        [1, 2, *powers[1:]],
    ):
        groups = [[*group] for _, group in groupby(sizes, partial(bisect_right, edges))]
        if len(groups) <= MAX_BIN_COUNT:
            break
    return [
        SizeBin(
            group[0],
            group[-1],
            sum(side.sizes[size] for size in group),
            sum(side.sizes[size] * math.comb(size, 2) for size in group),
            sum(side.sizes[size] * size**2 - side.squares[size] for size in group) // 2,
        )
        for group in groups
    ]


class ErrorMatrix(NamedTuple):
    """The overlaps of some wrong clusters (rows) with their largest parts (columns)."""

    column_labels: list[Label]
    rows: list[tuple[WrongCluster, list[int]]]
    """An item count for each column, and then the count of the cluster's remaining items."""


def build_error_matrix(clusters: Sequence[WrongCluster]) -> ErrorMatrix:
    """Return as many of `clusters` as have their two largest parts within the column limit."""
    parts = [
        [part for part in wrong_cluster.largest_parts if part.label is not SINGLETON]
        for wrong_cluster in clusters
    ]
    while len({label for row in parts for label, _ in row[:2]}) > MAX_HEAT_MAP_COLUMNS:
        parts.pop()
    by_rank = (row[rank].label for rank in range(MAX_OVERLAP_COUNT) for row in parts if row[rank:])
    selected_labels = [*dict.fromkeys(by_rank)][:MAX_HEAT_MAP_COLUMNS]
    labels = [
        *dict.fromkeys(label for row in parts for label, _ in row if label in selected_labels)
    ]
    rows = []
    for cluster, row in zip(clusters, parts, strict=False):
        counts = [dict(row).get(label, 0) for label in labels]
        rows.append((cluster, [*counts, cluster.size - sum(counts)]))
    return ErrorMatrix(labels, rows)


class Axis(NamedTuple):
    """A linear scale from the first tick to the last."""

    title: str
    ticks: Sequence[float]
    format_tick: Callable[[float], str] = "{:.10g}".format

    def to_percent(self, values: Floats | float) -> Floats:
        values = np.where(np.abs(values) < MAX_AXIS_VALUE, values, np.nan)
        return np.round(100 * (values - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


class LineChart(NamedTuple):
    title: str
    x_axis: Axis
    y_axis: Axis
    lines: Mapping[str, tuple[Floats, Floats]]
    best_index: int | None

    def list_points(self, name: str, is_best_only: bool = False) -> list[str]:
        """Return the finite points of the line `name` as "x,y", in percent from the top left."""
        x, y = self.lines[name]
        points = np.column_stack([self.x_axis.to_percent(x), 100 - self.y_axis.to_percent(y)])
        if is_best_only:
            points = points[[] if self.best_index is None else [self.best_index]]
        return [f"{x:g},{y:g}" for x, y in points[np.isfinite(points).all(axis=1)].tolist()]


def create_axis(title: str, values: Floats) -> Axis:
    """Return an axis with at most seven round ticks that cover the finite `values`."""
    finite_values = values[abs(values) < MAX_AXIS_VALUE].tolist() or [0.0]
    low, high = min(finite_values), max(finite_values)
    min_step = max((high - low) / 5 or abs(high) or 1, abs(high) * 1e-9, 1 / MAX_AXIS_VALUE)
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step * 0.999)
    first_tick, last_tick = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return Axis(
        title, [step * index for index in range(first_tick, max(last_tick, first_tick + 1) + 1)]
    )


def build_curve_charts(view: CurveView) -> Iterator[LineChart]:
    """Yield the charts of a curve, from evenly spaced rows and the best one."""
    if not len(rows := view.sample_rows(_MAX_POINT_COUNT)):
        return
    best_index = None if view.best_row is None else int(rows.searchsorted(view.best_row))
    columns = CurveView(view.curve, ScoreSelection(None, True, np.nan)).compute_columns(rows)
    thresholds = columns["threshold"]
    x_axis = create_axis("Threshold", thresholds)
    scores = view.display_view.compute_scores(rows)
    lines = {
        get_score(name).title: (thresholds, values)
        for name, values in scores.items()
        if get_score(name).high == 1
    }
    if lines:
        y_axis = create_axis("Score", np.concatenate([[0, 1], *(y for _, y in lines.values())]))
        yield LineChart("Scores by threshold", x_axis, y_axis, lines, best_index)
    lines = {
        title: (columns[f"{family}_recall"], columns[f"{family}_precision"])
        for title, family in (("Pairs", "pair"), ("B-cubed", "bcubed"))
    }
    recall, precision = (create_axis(title, np.array([0, 1])) for title in ("Recall", "Precision"))
    yield LineChart("Precision against recall", recall, precision, lines, best_index)
    lines = {
        title: (thresholds, np.log10(columns[name]))
        for title, name in (("Number of clusters", "clusters"), ("Items in the largest", "largest"))
    }
    exponents = range(len(str(view.curve.n)) + 1)
    y_axis = Axis("Count (log scale)", exponents, lambda tick: format_si_count(10 ** int(tick)))
    yield LineChart("Clusters by threshold", x_axis, y_axis, lines, best_index)
