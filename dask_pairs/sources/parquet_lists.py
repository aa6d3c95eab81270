"""Extends the Parquet reader to an id column that holds lists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from dask_pairs.sources import parquet
from dask_pairs.sources.base import Dataset, InputSpec, ReadOptions, TaskScheduler, Values
from dask_pairs.sources.hive import SourceFinder, find_field_source
from dask_pairs.sources.list_columns import expand_lists, unwrap_list_type
from dask_pairs.sources.parquet_file import open_parquet_reader
from dask_pairs.sources.parquet_partition import Footer, ParquetPartition
from dask_pairs.sources.partitions import PartitionWrapper
from dask_pairs.sources.reader_limits import validate_unit_bytes
from dask_pairs.sources.schema import format_column_location
from dask_pairs.storage.filesystem import Location

# Lists differ in length, so a batch of the mean length is kept this much below the default size.
_BATCH_HEADROOM = 16
# Each member also has an offset, and definition and repetition levels.
_MEMBER_OVERHEAD_BYTES = 16
_DECODING_EXPANSION = 3


class ListColumn(NamedTuple):
    """The id column of one file, if it holds lists."""

    column_index: int
    name: str
    mean_length: float


class FileMetadata(NamedTuple):
    footer: Footer
    list_column: ListColumn | None


@dataclass(frozen=True)
class ExpandedPartition(PartitionWrapper[ParquetPartition]):
    """Yields a row for each member of the lists in `list_column`."""

    list_column: ListColumn

    @property
    def has_exact_row_count(self) -> bool:
        return False

    @property
    def row_count(self) -> int:
        return round(self.partition.row_count * self.list_column.mean_length)

    def split(self, row_count: int) -> Sequence[ExpandedPartition]:
        return super().split(int(row_count / self.list_column.mean_length))

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        index, name, mean_length = self.list_column
        location = format_column_location(name, self.partition.file.name)
        batch_scale = self.partition.batch_scale / mean_length / _BATCH_HEADROOM
        # By row group, since Arrow cannot join the dictionaries of two groups inside a list.
        for row_group in replace(self.partition, batch_scale=batch_scale).split(1):
            for batch in row_group.read():
                yield from expand_lists(batch, index, location, self.partition.batch_scale)


def inspect_file(
    spec: InputSpec,
    options: ReadOptions,
    file: Location,
    find_source: SourceFinder = find_field_source,
) -> FileMetadata:
    """Parse the footer of `file`, and replace the type of a list column with its member type."""
    footer = parquet.inspect_file(spec, options, file, find_source)
    types, index = unwrap_list_type(footer.types, spec)
    if index is None:
        return FileMetadata(footer, None)
    with file.translate_errors(), file.open() as source:
        metadata = open_parquet_reader(source).metadata
    name = spec.columns[index]
    row_groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    chunks = [
        (row_group.column(leaf), row_group.num_rows)
        for leaf in range(metadata.num_columns)
        if metadata.schema.column(leaf).path.startswith(f"{name}.")
        for row_group in row_groups
        if row_group.num_rows
    ]
    mean_length = max(1, sum(chunk.num_values for chunk, _ in chunks) / max(1, metadata.num_rows))
    # A list is decoded as a whole. Only the mean size in each row group is known.
    list_sizes = (
        (chunk.total_uncompressed_size + _MEMBER_OVERHEAD_BYTES * chunk.num_values) // row_count
        for chunk, row_count in chunks
    )
    reader_bytes = footer.reader_bytes + _DECODING_EXPANSION * max(list_sizes, default=0)
    validate_unit_bytes(reader_bytes, options, f"One list of {file.name}", "with a row per member")
    footer = footer._replace(types=types, reader_bytes=reader_bytes)
    return FileMetadata(footer, ListColumn(index, name, mean_length))


def create_dataset(
    files: list[FileMetadata], spec: InputSpec, options: ReadOptions, scheduler: TaskScheduler
) -> Dataset:
    """Return the Parquet dataset, with the partitions that have a list column expanded."""
    dataset = parquet.create_dataset([footer for footer, _ in files], spec, options, scheduler)
    list_columns = {footer.partition.file.name: column for footer, column in files if column}
    if not list_columns:
        return dataset
    partitions = [
        ExpandedPartition(cast(ParquetPartition, partition), list_column)
        if (list_column := list_columns.get(partition.source_names[0]))
        else partition
        for partition in dataset.partitions
    ]
    return replace(dataset, partitions=partitions)
