"""The reader for Delta tables: the Parquet files and partition values of the current version."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from dask_pairs.sources import parquet_lists
from dask_pairs.sources.arrow_conversion import convert_to_label_array
from dask_pairs.sources.base import (
    Dataset,
    InputSpec,
    Partition,
    ReadOptions,
    TaskScheduler,
    map_over_files,
)
from dask_pairs.sources.hive import Constant, FieldSource
from dask_pairs.sources.list_columns import unwrap_list_type
from dask_pairs.sources.schema import find_field, format_column_location, require_field, unify_types
from dask_pairs.storage.delta_log import DeltaFile, read_delta_snapshot
from dask_pairs.storage.filesystem import Location


def open_delta_table(
    directory: Location, spec: InputSpec, options: ReadOptions, scheduler: TaskScheduler
) -> Dataset:
    """Open `spec.columns` of the table in `directory`. The caller sets the dataset's name."""
    schema, files = read_delta_snapshot(directory)
    types = [require_field(schema, column, directory.name)[1] for column in spec.columns]
    columns = tuple(
        unify_types(name, [(type_, directory)])
        for name, type_ in zip(spec.columns, unwrap_list_type(types, spec)[0], strict=True)
    )
    open_file = partial(_open_file, spec, options)
    outcomes = map_over_files(scheduler, open_file, files, directory.is_remote)
    partitions = [partition for partition, _ in outcomes if partition.row_count]
    reader_bytes = max((byte_count for _, byte_count in outcomes), default=0)
    return Dataset(columns, partitions, file_count=len(files), reader_bytes=reader_bytes)


def _open_file(
    spec: InputSpec, options: ReadOptions, delta_file: DeltaFile
) -> tuple[Partition, int]:
    """Return the partition of `delta_file`, and the memory that its reader needs."""

    def find_source(
        file: Location, column: str, schema: pa.Schema
    ) -> tuple[FieldSource, pa.DataType]:
        if column not in delta_file.partition_values:
            # A column that was added after the file was written is null.
            return find_field(schema, column, file.name) or (Constant(None), pa.null())
        values = pa.repeat(delta_file.partition_values[column], 1)
        value = convert_to_label_array(values, format_column_location(column, file.name))[0]
        label = value.as_py()
        return Constant(label if isinstance(label, str | None) else value), pa.string()

    footer, list_column = parquet_lists.inspect_file(spec, options, delta_file.file, find_source)
    partition = replace(footer.partition, batch_scale=options.batch_scale)
    if list_column:
        return parquet_lists.ExpandedPartition(partition, list_column), footer.reader_bytes
    return partition, footer.reader_bytes
