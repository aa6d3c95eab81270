"""The reader for Arrow IPC files (Feather) and streams."""

import mmap
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa

from dask_pairs.sources.arrow_conversion import convert_to_label_array, split_by_byte_limit
from dask_pairs.sources.arrow_ipc_index import (
    FILE_MAGIC,
    BatchInfo,
    index_batches,
    measure_largest_buffer,
)
from dask_pairs.sources.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    Dataset,
    InputSpec,
    ReadOptions,
    TaskScheduler,
    Values,
)
from dask_pairs.sources.hive import Constant, find_field_source, normalize_partition_values
from dask_pairs.sources.list_columns import expand_lists, unwrap_list_type
from dask_pairs.sources.partitions import FilePartition
from dask_pairs.sources.reader_limits import validate_unit_bytes
from dask_pairs.sources.schema import format_column_location, take_field, unify_types
from dask_pairs.storage.filesystem import Location

_CORRUPTION_HINT = "If the file is truncated, corrupt or not Arrow IPC, write it again."
# Mapped pages count as resident memory, so they are released after this many bytes.
_MAX_MAPPED_BYTES = 4 * BATCH_BYTES


class BatchPosition(NamedTuple):
    batch_index: int
    first_row: int
    offset: int


class FileLayout(NamedTuple):
    """How the batches of one file are read."""

    is_stream: bool
    is_seekable: bool
    is_mapped: bool
    """Whether batches are views of a memory map, so that a part of one can be read alone."""
    field_indices: tuple[int, ...]
    list_index: int | None
    rows_per_list: float
    batch_scale: float


@dataclass(frozen=True)
class ArrowIpcPartition(FilePartition[tuple[str, ...]]):
    """The rows `start` to `stop` of one file. The key of a column is its path in the schema."""

    layout: FileLayout
    batches: Sequence[BatchPosition]
    """The batches that overlap these rows."""
    start: int
    stop: int

    @property
    def row_count(self) -> int:
        return round((self.stop - self.start) * self.layout.rows_per_list)

    @property
    def has_exact_row_count(self) -> bool:
        return self.layout.list_index is None

    def split(self, row_count: int) -> Sequence[ArrowIpcPartition]:
        if not self.layout.is_seekable:
            return [self]
        step = max(1, int(row_count / self.layout.rows_per_list))
        starts = list(range(self.start, self.stop, step))
        if not self.layout.is_mapped:
            batch_starts = [batch.first_row for batch in self.batches]
            starts = sorted({batch_starts[bisect_right(batch_starts, row) - 1] for row in starts})
        return [self._select_rows(start, stop) for start, stop in pairwise([*starts, self.stop])]

    def _select_rows(self, start: int, stop: int) -> ArrowIpcPartition:
        batch_index = bisect_right(self.batches, start, key=attrgetter("first_row")) - 1
        end = bisect_left(self.batches, stop, key=attrgetter("first_row"))
        return replace(self, batches=self.batches[batch_index:end], start=start, stop=stop)

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        self.file.verify_unchanged(self.fingerprint)  # A truncated map raises SIGBUS.
        locations = [
            "" if isinstance(path, Constant) else format_column_location(".".join(path), name)
            for path, name in zip(self.sources, self.source_names, strict=True)
        ]
        list_index, batch_scale = self.layout.list_index, self.layout.batch_scale
        with (
            self.file.detect_changes(self.fingerprint),
            self.file.translate_errors(hint=_CORRUPTION_HINT),
        ):
            for arrays in self._iter_slices():
                columns = list(map(convert_to_label_array, arrays, locations, strict=True))
                if list_index is None:
                    yield from split_by_byte_limit(columns)
                else:
                    yield from expand_lists(columns, list_index, locations[list_index], batch_scale)

    def _iter_slices(self) -> Iterator[Sequence[pa.Array]]:
        """Yield the validated columns of the partition, in slices of bounded size."""
        paths = [source for source in self.sources if not isinstance(source, Constant)]
        pages, mapped_bytes = None, 0
        if self.layout.is_mapped:
            with open(self.file.path, "rb") as file:
                pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        source = pa.BufferReader(pages) if pages else self.file.open()
        for (_, batch_start, _), batch in zip(
            self.batches, self._iter_batches(source), strict=False
        ):
            arrays = {path: take_field(batch, path) for path in paths}
            for array in arrays.values():
                array.validate()
            first_row, end_row = max(0, self.start - batch_start), self.stop - batch_start
            row_bytes = sum(map(_measure_value_bytes, arrays.values())) / max(1, len(batch))
            step = max(1, min(BATCH_ROWS, int(2 * BATCH_BYTES / max(row_bytes, 1))))
            for start in range(first_row, min(end_row, len(batch)), step):
                row_count = min(step, end_row - start, len(batch) - start)
                slices = {
                    path: _validate_slice(array.slice(start, row_count))
                    for path, array in arrays.items()
                }
                yield from self.create_batches(slices, row_count)
                # The operating system maps the pages around each access too.
                mapped_bytes += int(row_count * row_bytes) + (1 << 17)
                if pages and mapped_bytes > _MAX_MAPPED_BYTES:
                    pages.madvise(mmap.MADV_DONTNEED)
                    mapped_bytes = 0

    def _iter_batches(self, source: pa.NativeFile) -> Iterator[pa.RecordBatch]:
        # A selection of fields would be copied out of a memory map.
        fields = None if self.layout.is_mapped else list(self.layout.field_indices)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        if not self.layout.is_stream:
            reader = pa.ipc.open_file(source, options=options)
            return (reader.get_batch(batch.batch_index) for batch in self.batches)
        reader = pa.ipc.open_stream(source, options=options)
        if self.batches[0].batch_index:
            reader.read_next_batch()  # This loads the dictionaries.
            source.seek(self.batches[0].offset)
        return islice(reader, len(self.batches))


class FileMetadata(NamedTuple):
    partition: ArrowIpcPartition
    types: tuple[pa.DataType, ...]
    reader_bytes: int


def inspect_file(spec: InputSpec, options: ReadOptions, file: Location) -> FileMetadata:
    """Index the batches of `file`. Raises LimitError if one needs too much memory."""
    fingerprint = file.get_fingerprint()
    with file.translate_errors(hint=_CORRUPTION_HINT), file.open() as source:
        is_file_format = source.read(len(FILE_MAGIC)) == FILE_MAGIC
        source.seek(0)
        schema = (pa.ipc.open_file if is_file_format else pa.ipc.open_stream)(source).schema
        batches, is_stream, is_seekable = index_batches(source)
        fields = [find_field_source(file, name, schema) for name in spec.columns]
        sources, types = zip(*fields, strict=True)
        is_mapped = not file.is_remote and not any(batch.is_compressed for batch in batches)
        reader_bytes = 0
        if batches and not is_mapped:
            largest_batch = max(batches, key=lambda batch: batch.body_bytes)
            reader_bytes = _estimate_reader_bytes(source, largest_batch, types)
    validate_unit_bytes(reader_bytes, options, f"One batch of {file.name}", "in smaller batches")
    types, list_index = unwrap_list_type(types, spec)
    names = {path[0] for path in sources if not isinstance(path, Constant)}
    field_indices = tuple(index for index, name in enumerate(schema.names) if name in names)
    *batch_starts, row_count = accumulate((batch.row_count for batch in batches), initial=0)
    positions = [
        BatchPosition(index, batch_starts[index], batch.offset)
        for index, batch in enumerate(batches)
    ]
    # The number of members is estimated as one for every 16 bytes.
    rows_per_list = 1 if list_index is None else max(1, fingerprint[0] / 16 / max(1, row_count))
    layout = FileLayout(
        is_stream,
        is_seekable,
        is_mapped,
        field_indices,
        list_index,
        rows_per_list,
        options.batch_scale,
    )
    partition = ArrowIpcPartition(file, fingerprint, sources, layout, positions, 0, row_count)
    return FileMetadata(partition, types, reader_bytes)


def create_dataset(
    files: list[FileMetadata], spec: InputSpec, options: ReadOptions, scheduler: TaskScheduler
) -> Dataset:
    """Unify the column types of `files`, and return one partition per non-empty file."""
    files = [file for file in files if file.partition.row_count]
    partitions, text_indices = normalize_partition_values([file.partition for file in files], spec)
    columns = tuple(
        replace(
            unify_types(name, ((file.types[index], file.partition.file) for file in files)),
            is_from_text=index in text_indices,
        )
        for index, name in enumerate(spec.columns)
    )
    reader_bytes = max((file.reader_bytes for file in files), default=0)
    return Dataset(columns, partitions, reader_bytes=reader_bytes)


def _estimate_reader_bytes(
    source: pa.NativeFile, batch: BatchInfo, types: Sequence[pa.DataType]
) -> int:
    """Return the size of the body of `batch`, and of its decompressed columns of `types`."""
    if not batch.is_compressed:
        return batch.body_bytes
    storage_types = [getattr(type_, "index_type", type_) for type_ in types]
    widths = [type_.bit_width for type_ in storage_types if pa.types.is_primitive(type_)]
    variable_count = len(types) - len(widths)
    variable_bytes = variable_count and measure_largest_buffer(source, batch) + 8 * batch.row_count
    return batch.body_bytes + batch.row_count * sum(widths) // 8 + variable_count * variable_bytes


def _measure_value_bytes(array: pa.Array) -> int:
    values = array.indices if isinstance(array, pa.DictionaryArray) else array
    return values.get_total_buffer_size()


def _validate_slice(array: pa.Array) -> pa.Array:
    """Return `array`. Raises ArrowException for an offset or index that is out of bounds."""
    if not isinstance(array, pa.DictionaryArray):
        # Validating a slice of lists would validate the members of the complete batch.
        is_list = pa.types.is_list(array.type) or pa.types.is_large_list(array.type)
        values = array.flatten() if is_list else array
        values.validate(full=not pa.types.is_primitive(values.type))
        return array
    if len(array.dictionary) > 2 * len(array):  # It would be validated again for each slice.
        return _validate_slice(array.dictionary_decode())
    array.validate(full=True)
    return array
