"""Concatenates small batches, such as those of small files, to amortize the per-batch overhead."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import pyarrow as pa

from dask_pairs.sources.arrow_conversion import concatenate_chunks
from dask_pairs.sources.base import BATCH_BYTES, BATCH_ROWS, Partition, Values, read_partitions

if TYPE_CHECKING:
    from dask_pairs.sources.parquet_partition import ParquetPartition

_SMALL_BATCH_ROWS = BATCH_ROWS // 8
_MAX_SEGMENT_COUNT = 256
# The limit on the sum over all columns.
_MAX_COALESCED_BYTES = 2 * BATCH_BYTES


class Segment(NamedTuple):
    """One batch of one partition, before coalescing."""

    values: Sequence[Values]
    row_count: int
    source_names: Sequence[str]


class RawBatch(NamedTuple):
    """The concatenation of `segments`, with one entry of `values` per column."""

    values: Sequence[Values]
    row_count: int
    segments: Sequence[Segment]


def iter_raw_batches(
    partitions: Sequence[Partition], dependency_values: Sequence[object]
) -> Iterator[RawBatch]:
    """Read `partitions` in order, and concatenate consecutive small batches.

    `dependency_values` has the values of all partitions' dependencies, in order.
    Raises InputError if a partition with an exact row count yields a different number of rows.
    """
    remaining_values = iter(dependency_values)
    unread_partitions: list[Partition] = []
    for group in _group_small_files(partitions):
        if len(group) > 1 and (raw_batch := _read_small_files(group)):
            yield from _coalesce_batches(unread_partitions, remaining_values)
            yield raw_batch
            unread_partitions = []
        else:
            unread_partitions += group
    yield from _coalesce_batches(unread_partitions, remaining_values)


def _group_small_files(partitions: Sequence[Partition]) -> Iterator[list[Partition]]:
    """Group consecutive small files that have `read_concatenated`. Each other is one group."""
    group: list[Partition] = []
    group_bytes = group_row_count = 0
    for partition in partitions:
        file_bytes, row_count = getattr(partition, "concatenation_bytes", 0), partition.row_count
        is_small = file_bytes and row_count < _SMALL_BATCH_ROWS
        decoded_bytes = max(file_bytes, 8 * row_count * len(partition.source_names))
        if group and (
            not is_small
            or group_row_count + row_count > BATCH_ROWS
            or group_bytes + decoded_bytes > _MAX_COALESCED_BYTES
            or len(group) == _MAX_SEGMENT_COUNT
        ):
            yield group
            group, group_bytes, group_row_count = [], 0, 0
        if is_small:
            group.append(partition)
            group_bytes, group_row_count = group_bytes + decoded_bytes, group_row_count + row_count
        else:
            yield [partition]
    if group:
        yield group


def _read_small_files(partitions: Sequence[Partition]) -> RawBatch | None:
    first_partition, *other_partitions = cast("Sequence[ParquetPartition]", partitions)
    if (columns := first_partition.read_concatenated(other_partitions)) is None:
        return None
    segments, offset = [], 0
    for partition in partitions:
        row_count = partition.row_count
        values = [column.slice(offset, row_count) for column in columns]
        segments.append(Segment(values, row_count, partition.source_names))
        offset += row_count
    return RawBatch(columns, offset, segments)


def _coalesce_batches(
    partitions: Sequence[Partition], dependency_values: Iterator[object]
) -> Iterator[RawBatch]:
    batches = read_partitions(partitions, dependency_values)
    for segments in group_segments(map(Segment._make, batches)):
        values = segments[0].values
        if len(segments) > 1:
            columns = zip(*(segment.values for segment in segments), strict=True)
            values = [concatenate_chunks(pa.chunked_array(chunks)) for chunks in columns]
        yield RawBatch(values, sum(segment.row_count for segment in segments), segments)


def group_segments(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    """Group consecutive small Arrow `segments` of equal types. Each other one is one group."""
    group: list[Segment] = []
    group_bytes, group_types = 0.0, None
    for segment in segments:
        arrays = [values for values in segment.values if isinstance(values, pa.Array)]
        is_small = segment.row_count < _SMALL_BATCH_ROWS and len(arrays) == len(segment.values)
        types = [array.type for array in arrays] if is_small else None
        segment_bytes = sum(map(_estimate_bytes, arrays)) if is_small else 0
        if group and (
            types != group_types
            or group_bytes + segment_bytes > _MAX_COALESCED_BYTES
            or len(group) == _MAX_SEGMENT_COUNT
        ):
            yield group
            group, group_bytes = [], 0
        if is_small:
            group.append(segment)
            group_bytes, group_types = group_bytes + segment_bytes, types
        else:
            yield [segment]
    if group:
        yield group


def _estimate_bytes(array: pa.Array) -> float:
    """Return the size of `array`, or of its decoded labels if that is larger."""
    if isinstance(array, pa.NumericArray):
        return 8 * len(array)
    labels = array.dictionary if isinstance(array, pa.DictionaryArray) else array
    return max(8 * len(array), labels.nbytes * max(1, len(array) / max(1, len(labels))))
