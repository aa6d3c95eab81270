"""The reader for Parquet files: validates their footers and unifies their column types."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from dask_pairs.errors import InputError
from dask_pairs.sources.base import (
    ColumnInfo,
    ColumnRole,
    Dataset,
    InputSpec,
    ReadOptions,
    TaskScheduler,
    map_over_files,
)
from dask_pairs.sources.hive import (
    Constant,
    SourceFinder,
    normalize_partition_values,
)
from dask_pairs.sources.parquet_file import open_parquet_reader
from dask_pairs.sources.parquet_memory import (
    SMALL_CHUNK_BYTES,
    estimate_footer_bytes,
    estimate_page_bytes,
    lock_large_footer,
    validate_reader_bytes,
)
from dask_pairs.sources.parquet_partition import (
    CORRUPTION_HINT,
    Footer,
    FooterCache,
    ParquetPartition,
    Source,
)
from dask_pairs.sources.saved_table import (
    FlaggedPartition,
    add_flag_columns,
    validate_exports,
    validate_saved_tables,
)
from dask_pairs.sources.schema import (
    MixedTypesError,
    unify_types,
)
from dask_pairs.storage.filesystem import FileFingerprint, Location
from dask_pairs.storage.staged_dataset import EXPORT_METADATA_KEY
from dask_pairs.storage.table_format import PART_METADATA_KEY


def inspect_file(
    spec: InputSpec, options: ReadOptions, file: Location, find_source: SourceFinder
) -> Footer:
    """Parse the footer of `file`. Raises LimitError if its reader needs too much memory."""
    with file.translate_errors(hint=CORRUPTION_HINT):
        fingerprint = file.filesystem.get_fingerprint(file.path)
        source = file.filesystem.open(file.path)
        footer_bytes = estimate_footer_bytes(source, fingerprint[0])
        validate_reader_bytes(file, options, footer_bytes, 0)
        with lock_large_footer(footer_bytes):
            footer = _parse_footer(file, fingerprint, source, spec.columns, find_source)
    validate_reader_bytes(file, options, footer_bytes, footer.reader_bytes)
    if footer_bytes:
        return footer._replace(reader_bytes=footer.reader_bytes + footer_bytes)
    return footer


def _parse_footer(
    file: Location,
    fingerprint: FileFingerprint,
    source: pa.NativeFile,
    columns: tuple[str, ...],
    find_source: SourceFinder,
) -> Footer:
    reader = open_parquet_reader(source)
    metadata, schema = reader.metadata, reader.schema_arrow
    row_groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    row_group_sizes = tuple([row_group.num_rows for row_group in row_groups])
    if sum(row_group_sizes) != metadata.num_rows:
        raise InputError(
            f"The footer of {file.name} has a row count of {metadata.num_rows:,}, but its row "
            f"groups have {sum(row_group_sizes):,} rows. {CORRUPTION_HINT}"
        )
    if not any(row_group_sizes) and not len(schema):
        return Footer(ParquetPartition(file, fingerprint, (), ()), (), None)
    sources, types = zip(*[find_source(file, column, schema) for column in columns], strict=True)
    schema_metadata = schema.metadata or {}
    table_metadata = schema_metadata.get(PART_METADATA_KEY)
    is_all_integer = all(map(pa.types.is_integer, types))
    int96_paths: tuple[tuple[str, ...], ...] = ()
    if not is_all_integer and any(map(pa.types.is_timestamp, types)):
        int96_names = {column.path for column in metadata.schema if column.physical_type == "INT96"}
        paths = _index_column_paths(sources)
        int96_paths = tuple(path for name, path in paths.items() if name in int96_names)
    page_bytes = 0
    if large_row_groups := [
        index
        for index, row_group in enumerate(row_groups)
        if row_group.total_byte_size > SMALL_CHUNK_BYTES
    ]:
        paths = _index_column_paths(sources)
        page_bytes = estimate_page_bytes(source, metadata, large_row_groups, paths)
    partition = ParquetPartition(
        file, fingerprint, sources, row_group_sizes, is_all_integer, int96_paths=int96_paths
    )
    # A partition with INT96 columns has two readers.
    reader_bytes = page_bytes * (2 if int96_paths else 1)
    return Footer(
        partition, types, table_metadata, reader_bytes, EXPORT_METADATA_KEY in schema_metadata
    )


def _index_column_paths(sources: Sequence[Source]) -> dict[str, tuple[str, ...]]:
    """Return the paths among `sources` by their dotted names."""
    return {".".join(path): path for path in sources if not isinstance(path, Constant)}


def create_dataset(
    footers: list[Footer], spec: InputSpec, options: ReadOptions, scheduler: TaskScheduler
) -> Dataset:
    """Unify the column types of `footers`, and return one partition per non-empty file."""
    validate_saved_tables(footers, ColumnRole.COUNT in spec.roles)
    validate_exports(footers)
    reader_bytes = max(footer.reader_bytes for footer in footers)
    footers = [footer for footer in footers if footer.partition.row_count]
    columns = []
    for index, name in enumerate(spec.columns):
        try:
            columns.append(_unify_column(name, index, footers))
        except MixedTypesError:
            # Writers choose an arbitrary type for an all-null column, so that type is ignored.
            replace_nulls = partial(_replace_all_null_column, index)
            footers = map_over_files(
                scheduler, replace_nulls, footers, footers[0].partition.file.is_remote
            )
            columns.append(_unify_column(name, index, footers))
    file_partitions, text_indices = normalize_partition_values(
        [footer.partition for footer in footers], spec
    )
    cache = FooterCache()
    partitions = [
        add_flag_columns(
            replace(partition, batch_scale=options.batch_scale, footer_cache=cache),
            footer.table_metadata,
            spec.columns,
        )
        for partition, footer in zip(file_partitions, footers, strict=True)
    ]
    flagged_indices = {
        index
        for partition in partitions
        if isinstance(partition, FlaggedPartition)
        for index in partition.flagged_indices
    }
    columns = [
        replace(column, is_from_text=index in text_indices, has_flags=index in flagged_indices)
        for index, column in enumerate(columns)
    ]
    return Dataset(tuple(columns), partitions, reader_bytes=reader_bytes)


def _unify_column(name: str, index: int, footers: list[Footer]) -> ColumnInfo:
    return unify_types(name, ((footer.types[index], footer.partition.file) for footer in footers))


def _replace_all_null_column(index: int, footer: Footer) -> Footer:
    """Return `footer`, with the null type for the column at `index` if it has only nulls."""
    sources, types = list(footer.partition.sources), list(footer.types)
    batches: Iterator[Sequence[pa.Array]] = replace(
        footer.partition, sources=(sources[index],)
    ).read()
    if any(values.is_null(nan_is_null=True).false_count for (values,) in batches):
        return footer
    sources[index], types[index] = Constant(None), pa.null()
    return footer._replace(
        partition=replace(footer.partition, sources=tuple(sources)), types=tuple(types)
    )
