"""Converts between records and columns, without parsing where every field is one integer."""

from collections.abc import Iterator, Sequence

import numpy as np

from dask_pairs.jit import Int64Array, MutableInt64Matrix, as_unsigned, kernel
from dask_pairs.records.column import Column
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.serialization import parse_records, serialize_records
from dask_pairs.records.word_format import Words, is_header_word


def unpack_columns(records: Words, field_count: int) -> list[Column]:
    """Return a column for each field of `records`, with one row per record of any weight."""
    if len(records) % field_count == 0:
        fields = np.empty((field_count, len(records) // field_count), np.int64)
        if _transpose_integers(records, fields):
            return [*map(Column, fields)]
    parsed_records = parse_records(records, field_count)
    return [
        Column.from_record_fields(parsed_records.get_field(index)) for index in range(field_count)
    ]


def pack_columns(columns: Sequence[Column]) -> Iterator[Words]:
    """Yield the rows of `columns` as blocks of records. Consecutive equal rows may be merged."""
    if all(column.label_array is None and column.flags is None for column in columns):
        records = np.empty((len(columns[0].values), len(columns)), np.int64)
        for field_index, column in enumerate(columns):
            _write_field(get_integers(column), field_index, records)
        yield records.ravel()
    else:
        yield from serialize_records(columns)


def get_row_labels(column: Column) -> LabelArray:
    """Return the label of each row of `column`."""
    labels = column.get_dictionary()
    return labels if column.label_array is None else labels.take(column.values)


def get_integers(column: Column) -> Words:
    """Return the rows of a column that `Column.from_integers` encoded."""
    if column.label_array is None:
        return column.values.astype(np.int64, copy=False)
    return get_row_labels(column).to_integers()


@kernel
def _transpose_integers(records: Int64Array, fields: MutableInt64Matrix) -> bool:
    """Copy `records` to `fields`, and return whether every word is an integer."""
    field_count, row_count = fields.shape
    for field_index in range(field_count):
        has_header = False
        for row in range(row_count):
            word = records[as_unsigned(row * field_count + field_index)]
            fields[field_index, as_unsigned(row)] = word
            has_header |= is_header_word(word)
        if has_header:
            return False
    return True


@kernel
def _write_field(values: Int64Array, field_index: int, records: MutableInt64Matrix) -> None:
    for row in range(len(values)):
        records[row, field_index] = values[row]
