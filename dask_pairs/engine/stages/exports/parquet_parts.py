"""Converts fields to Arrow columns, and stages the rows of one task as Parquet parts.

Arrays are built from buffers, because `pa.array` imports pandas.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.engine.job import ColumnSpec
from dask_pairs.errors import InputError
from dask_pairs.model.labels import Label, LabelType, Singleton
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.word_format import contains_header
from dask_pairs.storage.staged_dataset import DatasetWriter, StagedPart


class PartBuffer:
    """Collects rows, and writes a part named `prefix`-N whenever they exceed `max_bytes`."""

    def __init__(self, writer: DatasetWriter, prefix: str, max_bytes: int) -> None:
        self._writer, self._prefix, self._max_bytes = writer, prefix, max_bytes
        self._batches: list[pa.RecordBatch] = []
        self._byte_count = 0
        self._parts: list[StagedPart] = []

    def add_rows(self, columns: Mapping[str, pa.Array]) -> None:
        batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        if batch.num_rows:
            self._batches.append(batch)
            self._byte_count += batch.get_total_buffer_size()
        if self._byte_count > self._max_bytes:
            self._write_part()

    def close(self) -> list[StagedPart]:
        """Write the remaining rows, and return all parts."""
        if self._batches:
            self._write_part()
        return self._parts

    def _write_part(self) -> None:
        table = pa.Table.from_batches(self._batches)
        self._batches, self._byte_count = [], 0
        self._parts.append(self._writer.write_table(f"{self._prefix}-{len(self._parts):04}", table))


def convert_numbers(values: NDArray[Any], is_valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Return the numbers or booleans `values` as an Arrow array."""
    buffer = np.packbits(values, bitorder="little") if values.dtype == bool else values
    validity = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(buffer))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def convert_fields(fields: LabelArray, spec: ColumnSpec) -> pa.Array:
    """Return `fields` of the column `spec` in one Arrow type for the job, with nulls for flags."""
    if spec.is_real:
        return convert_numbers(fields.to_integers().view(np.float64), fields.get_flags() == 0)
    if spec.label_type is LabelType.MIXED:
        labels = fields.decode(LabelType.MIXED)
        return pa.array(list(map(_format_mixed_label, labels)), pa.large_string())
    if spec.label_type is LabelType.INT:
        words = fields.words.take(fields.starts)
        if not contains_header(words):
            return convert_numbers(words)
    if (array := fields.to_arrow(spec.label_type)) is None:
        raise InputError(
            f"{spec.name!r} cannot be saved: it has both negative and unsigned 64-bit integers, "
            "which no Parquet integer type holds. Give it one type, such as text."
        )
    return array if spec.decimal_type is None else array.cast(spec.decimal_type)


def _format_mixed_label(label: Label) -> str | None:
    return None if label is None or isinstance(label, Singleton) else str(label)
