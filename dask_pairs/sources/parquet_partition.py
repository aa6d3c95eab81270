"""Reads a range of row groups of a Parquet file as batches.

Each call into Arrow releases the GIL, which takes longer than decoding a small file. A small file
is therefore decoded in one call, and closed by reference counting.
"""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import pyarrow as pa

from dask_pairs.sources.arrow_conversion import (
    convert_to_label_array,
    merge_int96_readings,
    split_by_byte_limit,
)
from dask_pairs.sources.base import BATCH_BYTES, BATCH_ROWS, Values, serialize_short_calls
from dask_pairs.sources.hive import Constant
from dask_pairs.sources.parquet_file import FileMetaData, ParquetReader, open_parquet_reader
from dask_pairs.sources.parquet_strings import (
    drop_arrow_schema,
    find_dictionary_paths,
    has_large_categorical,
    plan_string_decoding,
)
from dask_pairs.sources.schema import format_column_location, take_field
from dask_pairs.storage.filesystem import FileFingerprint, Location

CORRUPTION_HINT = "If the file is truncated, corrupt or not Parquet, write it again or exclude it."
# A file up to this size is loaded in one request, rather than one for each column and the footer.
_MAX_PRELOADED_BYTES = 1 << 18


class FooterCache(threading.local):
    """The last footer that each thread parsed for one dataset, which is freed with the dataset.

    Parsing a footer with many row groups takes as long as reading a partition of the file.
    """

    file: Location | None = None
    metadata: FileMetaData | None = None

    def __reduce__(self) -> tuple[type[FooterCache], tuple[()]]:
        return FooterCache, ()


# A column's path in the file, or its value from a `key=value` directory.
Source = tuple[str, ...] | Constant


@dataclass(frozen=True, slots=True)
class ParquetPartition:
    """Consecutive row groups of one file, starting at index `first_row_group`."""

    file: Location
    fingerprint: FileFingerprint
    sources: tuple[Source, ...]
    row_group_sizes: tuple[int, ...]
    """The row count of each row group."""
    is_all_integer: bool = False
    """Whether all columns are integers, which need no conversion."""
    first_row_group: int = 0
    batch_scale: float = 1.0
    footer_cache: FooterCache | None = None
    int96_paths: tuple[tuple[str, ...], ...] = ()
    """The INT96 timestamp columns, whose range and precision no single Arrow unit covers."""

    has_exact_row_count: ClassVar[bool] = True
    dependencies: ClassVar[tuple[()]] = ()

    @property
    def source_names(self) -> Sequence[str]:
        return (self.file.name,) * len(self.sources)

    @property
    def row_count(self) -> int:
        return sum(self.row_group_sizes)

    @property
    def concatenation_bytes(self) -> int:
        """The file size if `read_concatenated` supports this partition, and otherwise 0."""
        file_bytes = self.fingerprint[0]
        is_supported = (
            self.is_all_integer
            and file_bytes <= _MAX_PRELOADED_BYTES
            and not self.first_row_group
            and not self.file.is_remote
        )
        return file_bytes if is_supported else 0

    def read_concatenated(
        self, other_partitions: Sequence[ParquetPartition]
    ) -> list[pa.Array] | None:
        """Return the rows of this partition and `other_partitions` as one batch.

        Returns None if the files differ in schema or cannot be read. `read` then reports the cause.
        """
        from dask_pairs.sources.parquet_concatenation import concatenate_files

        partitions = [self, *other_partitions]
        if any(partition.sources != self.sources for partition in other_partitions):
            return None
        paths = [source for source in self.sources if not isinstance(source, Constant)]
        row_counts = [partition.row_count for partition in partitions]
        with suppress(OSError, pa.ArrowException):
            with serialize_short_calls():
                contents = [partition._read_unchanged_file() for partition in partitions]
                content = concatenate_files(contents, row_counts)
            if content is not None and len(paths) == len(self.sources):
                reader = open_parquet_reader(pa.BufferReader(content))
                table = reader.read_all(_find_column_indices(reader, paths), use_threads=False)
                if table.num_rows == sum(row_counts):
                    (batch,) = table.combine_chunks().to_batches()
                    return [take_field(batch, path) for path in paths]
        return None

    def _read_unchanged_file(self) -> bytes:
        """Return the content of the local file, or no bytes if its fingerprint changed."""
        with open(self.file.path, "rb", buffering=0) as file:
            content = file.read(self.fingerprint[0])
        is_unchanged = self.file.filesystem.get_fingerprint(self.file.path) == self.fingerprint
        return content if is_unchanged else b""

    def split(self, row_count: int) -> Sequence[ParquetPartition]:
        partitions, start, partition_row_count = [], 0, 0
        for index, size in enumerate(self.row_group_sizes):
            if partition_row_count and partition_row_count + size / 2 > row_count:
                partitions.append(self._select_row_groups(start, index))
                start, partition_row_count = index, 0
            partition_row_count += size
        return (
            [*partitions, self._select_row_groups(start, len(self.row_group_sizes))]
            if partitions
            else [self]
        )

    def _select_row_groups(self, start: int, stop: int) -> ParquetPartition:
        row_group_sizes = self.row_group_sizes[start:stop]
        return replace(
            self, row_group_sizes=row_group_sizes, first_row_group=self.first_row_group + start
        )

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        paths = dict.fromkeys(source for source in self.sources if not isinstance(source, Constant))
        with (
            self.file.detect_changes(self.fingerprint),
            self.file.translate_errors(hint=CORRUPTION_HINT),
        ):
            int96_paths = [path for path in self.int96_paths if path in paths]
            nanosecond_batches = self._iter_record_batches(paths, "ns") if int96_paths else iter(())
            for batch in self._iter_record_batches(paths, "us"):
                arrays = {path: take_field(batch, path) for path in paths}
                nanosecond_batch = next(nanosecond_batches, None)
                for path in int96_paths:
                    nanoseconds = take_field(nanosecond_batch, path)
                    arrays[path] = merge_int96_readings(arrays[path], nanoseconds)
                if not self.is_all_integer:
                    for path in paths:
                        arrays[path] = convert_to_label_array(
                            arrays[path], format_column_location(".".join(path), self.file.name)
                        )
                columns = [
                    source.repeat(len(batch)) if isinstance(source, Constant) else arrays[source]
                    for source in self.sources
                ]
                yield from [columns] if self.is_all_integer else split_by_byte_limit(columns)

    def _iter_record_batches(
        self, paths: Collection[tuple[str, ...]], int96_unit: str
    ) -> Iterator[pa.RecordBatch]:
        row_groups = [
            index
            for index, row_count in enumerate(self.row_group_sizes, self.first_row_group)
            if row_count
        ]
        if not row_groups:
            return
        source = self.file.filesystem.open(self.file.path)
        if (file_bytes := self.fingerprint[0]) <= _MAX_PRELOADED_BYTES:
            source = pa.BufferReader(source.read_buffer(file_bytes))
        open_reader = partial(open_parquet_reader, source, coerce_int96_timestamp_unit=int96_unit)
        cache = self.footer_cache or FooterCache()
        if cache.file is not self.file:
            cache.metadata = None  # Released first, so that the thread never holds two footers.
        reader = open_reader(metadata=cache.metadata)
        column_indices = _find_column_indices(reader, paths)
        if not self.is_all_integer and has_large_categorical(reader, column_indices, row_groups):
            reader = open_reader(metadata=drop_arrow_schema(reader.metadata))
        cache.file, cache.metadata = self.file, reader.metadata
        row_count, max_batch_rows, row_group_ranges = self.row_count, BATCH_ROWS, [row_groups]
        if not self.is_all_integer:
            plan = plan_string_decoding(source, reader, column_indices, row_groups, row_count)
            max_batch_rows = min(BATCH_ROWS, int(BATCH_BYTES / plan.value_bytes))
            if plan.dictionary_indices:
                reader = open_reader(
                    metadata=reader.metadata, read_dictionary=plan.dictionary_indices
                )
            # Arrow cannot concatenate the dictionaries of two row groups inside a struct.
            if any(path[1:] for path in paths) and find_dictionary_paths(reader.schema_arrow):
                row_group_ranges = [[index] for index in row_groups]
        max_batch_rows = max(1, int(self.batch_scale * max_batch_rows))
        for indices in row_group_ranges:
            if row_count <= max_batch_rows:
                table = reader.read_row_groups(indices, column_indices, use_threads=False)
                yield from table.to_batches()
            else:
                yield from reader.iter_batches(
                    max_batch_rows, indices, column_indices, use_threads=False
                )


class Footer(NamedTuple):
    """The partition of one file, and the types of its requested columns."""

    partition: ParquetPartition
    types: tuple[pa.DataType, ...]
    table_metadata: bytes | None
    """The JSON metadata, if the file is a part of a saved table."""
    reader_bytes: int = 0
    """The peak memory of a reader for the footer and the pages."""
    is_export: bool = False
    """Whether `save_clusters` or `save_errors` wrote the file."""


def _find_column_indices(reader: ParquetReader, paths: Collection[tuple[str, ...]]) -> list[int]:
    """Return the indices of the leaf columns at or below `paths`."""
    depths = set(map(len, paths))
    return [
        index
        for index, leaf_path in enumerate(reader.column_paths)
        for depth in depths
        if len(leaf_path) >= depth and tuple(leaf_path[:depth]) in paths
    ]
