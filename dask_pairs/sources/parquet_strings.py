"""Chooses how to decode the string columns of a Parquet file, and estimates their value size."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from dask_pairs.sources.parquet_file import (
    BUFFER_BYTES,
    ColumnChunkMetaData,
    FileMetaData,
    ParquetReader,
    open_parquet_reader,
    read_page_header,
)
from dask_pairs.sources.schema import iter_fields

# Arrow ends a dictionary batch with each row group, so smaller row groups are decoded to strings.
_MIN_DICTIONARY_ROWS = 1 << 13
# An encoded dictionary index is smaller than this, and a PLAIN-encoded string is not.
_MAX_INDEX_BYTES = 4
# Arrow hashes each dictionary entry, and holds about ten times the size of the dictionary page.
_MIN_ROWS_PER_ENTRY = 4
_MAX_DICTIONARY_BYTES = 2 << 20
# With these encodings, the uncompressed size of a column chunk includes every value in full.
_LITERAL_ENCODINGS = {"PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "RLE", "BIT_PACKED"}
_SAMPLE_ROW_COUNT = 256


class StringDecodingPlan(NamedTuple):
    dictionary_indices: list[int]
    """The indices of the columns to read as dictionaries."""
    value_bytes: float
    """The largest estimate of a mean value size among the other columns."""


def find_dictionary_paths(schema: pa.Schema) -> set[str]:
    """Return the dotted path of each field of `schema` that has a dictionary type."""
    return {".".join(path) for path, type_ in iter_fields(schema) if pa.types.is_dictionary(type_)}


def has_large_categorical(
    reader: ParquetReader, column_indices: Sequence[int], row_groups: Sequence[int]
) -> bool:
    """Return whether a selected column has a dictionary type and a row group is large."""
    metadata = reader.metadata
    if all(metadata.row_group(index).total_byte_size <= BUFFER_BYTES for index in row_groups):
        return False
    paths = (metadata.schema.column(index).path for index in column_indices)
    return not find_dictionary_paths(reader.schema_arrow).isdisjoint(paths)


def drop_arrow_schema(metadata: FileMetaData) -> FileMetaData:
    """Return `metadata` with the stored Arrow schema's key renamed, as no option skips it.

    That schema forces categorical columns to be read as dictionaries, at about ten times the
    dictionary's size in memory. Without it, `plan_string_decoding` treats them as other strings.
    """
    sink = pa.BufferOutputStream()
    metadata.write_metadata_file(sink)
    footer = b"\x0cARROW:unused".join(sink.getvalue().to_pybytes().rsplit(b"\x0cARROW:schema", 1))
    return open_parquet_reader(pa.BufferReader(footer)).metadata


def plan_string_decoding(
    source: pa.NativeFile,
    reader: ParquetReader,
    column_indices: Sequence[int],
    row_groups: Sequence[int],
    row_count: int,
) -> StringDecodingPlan:
    """Plan the read of the `row_count` rows in `row_groups`. `reader` reads from `source`."""
    metadata = reader.metadata
    dictionary_indices, value_bytes = [], 1.0
    is_large = row_count > _MIN_DICTIONARY_ROWS
    # Small categorical columns are always read as dictionaries, so their values are indices.
    categorical_paths = find_dictionary_paths(reader.schema_arrow) if is_large else ()
    for column_index in column_indices:
        column = metadata.schema.column(column_index)
        has_variable_length = column.physical_type == "BYTE_ARRAY"
        if not has_variable_length or column.path in categorical_paths:
            value_bytes = max(value_bytes, column.length)
            continue
        chunks = [metadata.row_group(index).column(column_index) for index in row_groups]
        if row_count >= _MIN_DICTIONARY_ROWS * len(chunks) and _is_repetitive(source, chunks):
            dictionary_indices.append(column_index)
            continue
        value_bytes = max(value_bytes, *map(_get_encoded_value_bytes, chunks))
        if is_large:
            decoded_bytes = _estimate_decoded_value_bytes(reader, column_index, row_groups, chunks)
            value_bytes = max(value_bytes, decoded_bytes)
    return StringDecodingPlan(dictionary_indices, value_bytes)


def _get_encoded_value_bytes(chunk: ColumnChunkMetaData) -> float:
    return chunk.total_uncompressed_size / max(chunk.num_values, 1)


def _is_repetitive(source: pa.NativeFile, chunks: Sequence[ColumnChunkMetaData]) -> bool:
    """Return whether `chunks` are fully dictionary-encoded, with few entries per row."""
    # A short last row group consists mostly of its dictionary, and is cheap to read either way.
    chunks = [chunk for chunk in chunks if chunk.num_values >= _MIN_DICTIONARY_ROWS]
    if not chunks or not all(
        chunk.has_dictionary_page
        and chunk.total_uncompressed_size
        < _MAX_INDEX_BYTES * chunk.num_values + _MAX_DICTIONARY_BYTES
        for chunk in chunks
    ):
        return False
    chunk = max(chunks, key=_get_encoded_value_bytes)
    if _get_encoded_value_bytes(chunk) < _MAX_INDEX_BYTES:
        return True
    if not chunk.dictionary_page_offset:
        return False
    dictionary = read_page_header(source, chunk.dictionary_page_offset)
    index_bytes = chunk.total_uncompressed_size - dictionary.uncompressed_bytes
    return (
        index_bytes < _MAX_INDEX_BYTES * chunk.num_values
        and dictionary.value_count * _MIN_ROWS_PER_ENTRY <= chunk.num_values
        and dictionary.uncompressed_bytes <= _MAX_DICTIONARY_BYTES
    )


def _estimate_decoded_value_bytes(
    reader: ParquetReader,
    column_index: int,
    row_groups: Sequence[int],
    chunks: Sequence[ColumnChunkMetaData],
) -> float:
    """Estimate the size of a non-null value from statistics and, if necessary, a sample."""
    value_bytes, sampled_row_groups = 0.0, []
    for row_group, chunk in zip(row_groups, chunks, strict=True):
        statistics = chunk.statistics
        if statistics is not None and statistics.has_min_max:
            value_bytes = max(value_bytes, (len(statistics.min_raw) + len(statistics.max_raw)) / 2)
        if statistics is None or not statistics.has_null_count:
            sampled_row_groups.append(row_group)
        elif value_count := chunk.num_values - statistics.null_count:
            value_bytes = max(value_bytes, chunk.total_uncompressed_size / value_count)
            if chunk.has_dictionary_page or not _LITERAL_ENCODINGS.issuperset(chunk.encodings):
                sampled_row_groups.append(row_group)
    return max(value_bytes, _sample_value_bytes(reader, column_index, sampled_row_groups))


def _sample_value_bytes(reader: ParquetReader, column_index: int, row_groups: list[int]) -> float:
    """Return the mean size of the first non-null values in `row_groups`, or 0 if there are none."""
    for batch in reader.iter_batches(_SAMPLE_ROW_COUNT, row_groups, [column_index], False):
        values = batch.column(0)
        while pa.types.is_struct(values.type):
            values = values.flatten()[0]
        if value_count := len(values) - values.null_count:
            # The offsets of null rows are excluded.
            return (values.nbytes - 4 * values.null_count) / value_count
    return 0
