"""Converts results to flat records, for CSV and Arrow."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING

from dask_pairs.model.labels import Label
from dask_pairs.output.json_format import encode_pairs, encode_requirement, encode_settings
from dask_pairs.output.scored_result import ScoredResult, ScoredResults
from dask_pairs.output.value_formatting import format_label

if TYPE_CHECKING:
    import pyarrow as pa

type Record = dict[str, object]

_NEGATIVE_NUMBER_PATTERN = re.compile(r"-[0-9]+(\.[0-9]+)?")


def format_csv(records: Iterable[Record]) -> str:
    """Return `records` as CSV text with the union of their columns, key columns first."""
    records = list(records)
    column_names = dict.fromkeys(name for record in records for name in record)
    key_columns = [name for name in ("kind", "candidate", "slice") if name in column_names]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, dict.fromkeys(key_columns) | column_names, lineterminator="\n")
    writer.writeheader()
    for record in records:
        writer.writerow({name: _escape_csv_cell(value) for name, value in record.items()})
    return buffer.getvalue()


def build_arrow_table(results: ScoredResults) -> pa.Table:
    """Return one row per candidate. Integer columns that exceed int64 become decimals."""
    import pyarrow as pa

    def build_column(values: list[object]) -> pa.Array:
        if any(isinstance(value, list) for value in values):
            return pa.array(values, pa.list_(pa.string()))
        max_magnitude = max((abs(value) for value in values if isinstance(value, int)), default=0)
        if max_magnitude < 2**63:
            return pa.array(values)
        decimal_type = pa.decimal128(38) if max_magnitude < 10**38 else pa.decimal256(76)
        decimals = [Decimal(value) if isinstance(value, int | float) else None for value in values]
        return pa.array(decimals, decimal_type)

    records = [{"candidate": row.label, **build_score_record(row)} for row in results.candidates]
    column_names = dict.fromkeys(name for record in records for name in record)
    columns = {
        name: build_column([record.get(name) for record in records]) for name in column_names
    }
    return pa.table(columns)


def iter_records(scored_result: ScoredResult, keys: Record) -> Iterator[Record]:
    """Yield the CSV record of `scored_result`, and one per requirement, split, merge and slice."""
    scores = build_score_record(scored_result)
    if "baseline" in scores:
        scores["baseline"] = format_label(str(scores["baseline"]))
    yield {"kind": "slice" if "slice" in keys else "overall", **keys, **scores}
    for outcome in scored_result.result.requirements:
        yield {"kind": "requirement", **keys, **encode_requirement(outcome)}
    for kind, clusters in (
        ("split", scored_result.result.splits),
        ("merge", scored_result.result.merges),
    ):
        for cluster in clusters:
            record = {"kind": kind, **keys, "label": _format_csv_label(cluster.label)}
            counts = {"size": cluster.size, "parts": cluster.parts}
            yield {**record, **counts, "wrong_pairs": cluster.wrong_pairs}
    for scored_slice in scored_result.slices:
        slice_keys = keys | {"slice": _format_csv_label(scored_slice.label)}
        yield from iter_records(scored_slice, slice_keys)


def build_score_record(scored_result: ScoredResult) -> Record:
    result = scored_result.result
    record: Record = {"n": result.n, **encode_pairs(result.pairs), "cells": result.cells}
    for name, side in ("truth", result.truth_clusters), ("pred", result.pred_clusters):
        record[f"{name}_clusters"] = side.number
        record[f"{name}_singletons"] = side.singletons
        record[f"{name}_largest"] = side.largest
    if weights := result.weights:
        record["total_weight"] = weights.total
        record |= {f"weighted_{key}": value for key, value in encode_pairs(weights.pairs).items()}
    scores = scored_result.scores
    missing_scores = {"undefined": [*scores.undefined], "not_computed": [*scores.not_computed]}
    units = {"information_unit": next(iter(scores.units.values()))} if scores.units else {}
    record |= {**scores.values, **missing_scores, **result.rules, **units}
    record |= encode_settings(result)
    for name, (_, low, high) in scored_result.estimates.items():
        record |= {f"{name}_low": float(low), f"{name}_high": float(high)}
    for name, estimate in scored_result.differences.items():
        for suffix, value in zip(("", "_low", "_high"), estimate, strict=True):
            record[f"{name}_difference{suffix}"] = float(value)
    return record


def _format_csv_label(label: Label) -> int | str:
    return label if isinstance(label, int) else format_label(label)


def _escape_csv_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str) or _NEGATIVE_NUMBER_PATTERN.fullmatch(value):
        return value
    normalized_text = unicodedata.normalize("NFKC", value).lstrip('" ')
    return f"'{value}" if normalized_text.startswith(("=", "+", "-", "@")) else value
