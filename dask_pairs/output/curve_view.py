"""The view of a curve. Long curves are written in chunks."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.curve_data import CurveData
from dask_pairs.model.options import Path
from dask_pairs.model.summary import Pairs
from dask_pairs.output.count_tables import build_rule_table
from dask_pairs.output.display_table import DisplayTable
from dask_pairs.output.findings import Finding, describe_pair_errors
from dask_pairs.output.json_format import Document, encode_curve_metadata, encode_pairs
from dask_pairs.output.result_file import write_curve_file
from dask_pairs.output.value_formatting import format_score
from dask_pairs.output.view import View
from dask_pairs.scores import ScoreSelection, get_score
from dask_pairs.scores.vectorized import (
    CHUNK_ROWS,
    DEFAULT_BEST_SCORE,
    compute_curve_scores,
    find_best_row,
)

if TYPE_CHECKING:
    import pyarrow as pa

type Columns = dict[str, NDArray[Any]]

_DISPLAY_SCORES = ("pair_precision", "pair_recall", "pair_f")
# The table has this many rows on each side of the best, and those span a tenth of a long curve.
_NEIGHBOR_COUNT = 5
_MAX_STEP_COUNT = 100


@dataclass(frozen=True)
class CurveView(View):
    """A curve, the scores to output, and the score that selects the best threshold."""

    report_template = "curve.html"

    curve: CurveData
    selection: ScoreSelection
    best_score: str = DEFAULT_BEST_SCORE

    @property
    def sources(self) -> list[CurveData]:
        return [self.curve]

    @cached_property
    def best_row(self) -> int | None:
        return find_best_row(self.curve, self.best_score, self.selection.parameters)

    def compute_scores(self, rows: slice | NDArray[np.intp]) -> Columns:
        return compute_curve_scores(self.curve, self.curve.columns.take(rows), self.selection)

    def compute_columns(self, rows: slice | NDArray[np.intp]) -> Columns:
        """Return all output columns for `rows`."""
        columns = self.curve.columns.take(rows)
        return {
            "threshold": columns.threshold,
            **encode_pairs(self.curve.count_pairs(columns)),
            **self.compute_scores(rows),
            "clusters": columns.clusters,
            "largest": columns.largest,
        }

    def build_arrow_table(self, rows: slice | None = None) -> pa.Table:
        import pyarrow as pa

        return pa.table(self.compute_columns(rows or slice(None)))

    def iter_csv(self) -> Iterator[str]:
        from pyarrow import csv

        for index, rows in enumerate(self._list_chunks()):
            buffer, options = io.BytesIO(), csv.WriteOptions(quoting_header="none")
            options.include_header = not index
            csv.write_csv(self.build_arrow_table(rows), buffer, options)
            yield buffer.getvalue().decode()

    def write_result_file(self, path: Path) -> None:
        write_curve_file(self.curve, path)

    def iter_json(self) -> Iterator[str]:
        """Yield one object, whose key "curve" has an object for each row, one on each line."""
        best_point = None
        if self.best_row is not None:
            (row,) = self._encode_rows(slice(self.best_row, self.best_row + 1))
            best_point = {"score": get_score(self.best_score).name, **row}
        chunks, document = self._list_chunks(), encode_curve_metadata(self.curve)
        yield json.dumps(document, indent=2).removesuffix("\n}")
        yield f',\n  "best": {_format_json_row(best_point)},\n  "curve": ['
        for index, rows in enumerate(chunks):
            lines = (f"\n    {_format_json_row(row)}" for row in self._encode_rows(rows))
            yield ("," if index else "") + ",".join(lines)
        yield "\n  ]\n}\n"

    def list_findings(self) -> list[Finding]:
        curve, name, row = self.curve, get_score(self.best_score).name, self.best_row
        if row is None:
            reason = f"{name} is undefined at all of them" if len(curve) else "no edge joins items"
            return [Finding("There is no best threshold", f": {reason}.")]
        selection = replace(self.selection, names=["all"], force_finite=True)
        columns = CurveView(curve, selection).compute_columns(np.array([row]))
        value = format_score(columns[name].item())
        detail = f", with {self.display.format_score_name(name)} {value}."
        pairs = Pairs(*(columns[key].item() for key in Pairs._fields))
        # A rounded threshold may select other edges, so every digit is displayed.
        best_finding = Finding(f"Best threshold: {columns['threshold'].item()!r}", detail)
        return [best_finding, *describe_pair_errors(pairs)]

    def build_tables(self) -> list[DisplayTable]:
        """Return a window of rows around the best row, and the rule counts."""
        row_count, best_row = len(self.curve), self.best_row
        step = max(1, row_count // _MAX_STEP_COUNT)
        offsets = step * np.arange(-2 * _NEIGHBOR_COUNT, 2 * _NEIGHBOR_COUNT + 1)
        rows = (best_row or 0) + offsets[np.argsort(abs(offsets), kind="stable")]
        rows = np.sort(rows[(rows >= 0) & (rows < row_count)][: 2 * _NEIGHBOR_COUNT + 1])
        columns, scores = self.curve.columns.take(rows), self.display_view.compute_scores(rows)
        header = ("Threshold", *map(self.display.format_score_name, scores), "Clusters", "Largest")
        marks = (" *" * (row == best_row) for row in rows.tolist())
        cells = [map("{!r}{}".format, columns.threshold.tolist(), marks, strict=True)]
        for values in *scores.values(), columns.clusters, columns.largest:
            cells.append(map(_format_cell, values.tolist()))
        notes = ["* the best."] * (best_row is not None)
        notes += [f"The rows are {step:,} thresholds apart."] * (step > 1)
        title = f"Thresholds ({len(rows)} of {row_count:,})"
        table = DisplayTable(title, header, [*zip(*cells, strict=True)], (" ".join(notes),))
        return [table, build_rule_table([("Items", self.curve)])]

    def sample_rows(self, max_count: int) -> NDArray[np.intp]:
        """Return up to `max_count` evenly spaced row indices, and that of the best row."""
        row_count = len(self.curve)
        rows = np.linspace(0, row_count - 1, min(row_count, max_count)).round().astype(np.intp)
        return rows if self.best_row is None else np.union1d(rows, [self.best_row])

    @property
    def display_view(self) -> CurveView:
        """A view with the scores to display, in which an undefined value is NaN."""
        names = self.selection.names
        if names is None:
            names = [*dict.fromkeys([*_DISPLAY_SCORES, get_score(self.best_score).name])]
        return replace(self, selection=replace(self.selection, names=names, finite_value=np.nan))

    def _list_chunks(self) -> list[slice]:
        """Raises UndefinedScoreError before anything is written, unless `force_finite`."""
        starts = range(0, len(self.curve) or 1, CHUNK_ROWS)
        chunks = [slice(start, start + CHUNK_ROWS) for start in starts]
        for rows in () if self.selection.force_finite else chunks:
            self.compute_columns(rows)
        return chunks

    def _encode_rows(self, rows: slice) -> Iterator[Document]:
        columns = self.compute_columns(rows)
        for values in zip(*(column.tolist() for column in columns.values()), strict=True):
            yield dict(zip(columns, values, strict=True))


def _format_cell(value: float) -> str:
    return "undefined" if value != value else format_score(value)


def _format_json_row(row: Document | None) -> str:
    # JSON has no infinity, but parsers read this number as one.
    return json.dumps(row).replace("Infinity", "1e999").replace("NaN", "null")
