"""The reader for CSV and TSV files: samples each file, and partitions it by byte range."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from string.templatelib import Template
from typing import NamedTuple

from dask_pairs.errors import InputError, OptionName, RereadRequired
from dask_pairs.model.labels import LabelType
from dask_pairs.sources.base import (
    BATCH_ROWS,
    VALUE_ROLES,
    ColumnInfo,
    ColumnRole,
    Dataset,
    InputSpec,
    ReadOptions,
    TaskScheduler,
    Values,
)
from dask_pairs.sources.csv.annotation_rows import TAIL_BYTES, reject_total_row, reject_units_rows
from dask_pairs.sources.csv.block_parser import Block, BlockParser
from dask_pairs.sources.csv.header import detect_layout
from dask_pairs.sources.csv.number_format import (
    FormatExamples,
    NumberFormatPolicy,
    detect_number_formats,
    infer_format_policies,
    validate_distinct_labels,
)
from dask_pairs.sources.hive import Constant, normalize_partition_values, parse_partition_values
from dask_pairs.sources.schema import (
    create_duplicate_column_error,
    create_missing_column_error,
    format_column_location,
)
from dask_pairs.sources.text_partition import (
    RowError,
    TextPartition,
    UnterminatedRowError,
    format_encoding_error,
    open_text,
)
from dask_pairs.storage.filesystem import Location

_DEFAULT_POLICY = NumberFormatPolicy()
_QUOTING_HINT = (
    t"Check for a quote that is not closed, or set {OptionName('escape_char')} if quotes are "
    t"escaped."
)


@dataclass(frozen=True, kw_only=True)
class CsvPartition(TextPartition[int]):
    """Rows of delimited text. The key of a column is its field index."""

    parser: BlockParser
    format_policies: tuple[NumberFormatPolicy, ...] = ()

    LINE_END_PATTERN = re.compile(rb"\n|\r(?=[^\n])")

    def forbid_skipped_rows(self) -> CsvPartition:
        """Return a copy that raises InputError instead of skipping a row of empty cells."""
        return replace(self, parser=replace(self.parser, is_positional=True))

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        block_bytes = min(self.options.csv_block_bytes, int(BATCH_ROWS * self.row_bytes * 0.9))
        policies = dict(zip(self.sources, self.format_policies, strict=True))
        allows_integers = all(policy.accepts_integers for policy in self.format_policies)
        for (columns, row_count), _ in self.iter_blocks(block_bytes, allows_integers):
            arrays = {key: policies[key].normalize_values(columns[key]) for key in columns}
            yield from self.create_batches(arrays, row_count)

    def iter_blocks(
        self, block_bytes: int, allows_integers: bool = False
    ) -> Iterator[tuple[Block, int]]:
        """Yield each non-empty block of about `block_bytes` bytes, with its exact size."""
        with self.open_blocks() as reader:
            tail = b""
            try:
                for text in reader.iter_text(block_bytes):
                    block, end = self.parser.parse_block(text, allows_integers)
                    reader.consume(end)
                    tail = (tail + text[max(0, end - TAIL_BYTES) : end])[-TAIL_BYTES:]
                    if block.row_count:
                        yield block, end
            except RowError as error:
                # A file's first partition starts at a row. Each other one does if its predecessor
                # ends outside quotes, and a predecessor that does not raises this error.
                if error.is_syntax_error and not (self.is_first and self.stop is None):
                    raise RereadRequired from None
                if isinstance(error, UnterminatedRowError):
                    raise RowError(t"{error} " + _QUOTING_HINT) from None
                raise
            if self.stop is None:
                reject_total_row(tail, self.parser.dialect)


class FileSample(NamedTuple):
    """A file's partition, and the number formats found in each column."""

    partition: CsvPartition
    formats: tuple[FormatExamples, ...]
    units_row: str | None = None
    """As in `Layout`."""


def inspect_file(spec: InputSpec, options: ReadOptions, file: Location) -> FileSample | None:
    """Detect the dialect and number formats of `file`. Returns None if it has no rows."""
    fingerprint = file.get_fingerprint()
    if not fingerprint[0]:
        return None
    if spec.escape_char == '"':  # Doubled quotes are always recognized.
        spec = replace(spec, escape_char=None)
    with open_text(file, spec.encoding) as stream:
        layout = detect_layout(stream.read, file.name, spec, options)
    if layout is None:
        return None
    sources = tuple(_find_column_source(file, name, layout.names, spec) for name in spec.columns)
    names_by_index, label_indices, other_indices = {}, set(), set()
    for source, name, role in zip(sources, spec.columns, spec.roles, strict=True):
        if isinstance(source, int):
            names_by_index[source] = name
            if role in (ColumnRole.ID, ColumnRole.COUNT):
                other_indices.add(source)
            elif role not in VALUE_ROLES:
                label_indices.add(source)
    keeps_empty_rows = layout.dialect.column_count <= max(len(label_indices - other_indices), 1)
    parser = BlockParser(layout.dialect, names_by_index, spec.null_values, keeps_empty_rows)
    partition = CsvPartition(file, fingerprint, sources, spec.encoding, options, parser=parser)
    is_splittable = options.split_text and not layout.has_multiline_values
    sample = _sample_formats(replace(partition, is_splittable=is_splittable, start=layout.start))
    return sample and sample._replace(units_row=layout.units_row)


def _sample_formats(partition: CsvPartition, scans_all_rows: bool = False) -> FileSample | None:
    """Detect each column's formats in the first labels, or with `scans_all_rows` in all."""
    options, names = partition.options, partition.parser.names_by_index
    formats: dict[object, FormatExamples] = {index: {} for index in names}
    row_count = byte_count = 0
    block_bytes = options.csv_block_bytes if scans_all_rows else options.sample_bytes
    for block, end in partition.iter_blocks(block_bytes):
        row_count, byte_count = row_count + block.row_count, byte_count + end
        for index, values in block.columns.items():
            if not scans_all_rows:
                location = format_column_location(names[index], partition.file.name)
                validate_distinct_labels(values, location)
            formats[index] = detect_number_formats(values) | formats[index]
        if not scans_all_rows and all(formats.values()):
            break
    if not row_count:
        return None
    column_formats = tuple(formats.get(source, {}) for source in partition.sources)
    return FileSample(replace(partition, row_bytes=byte_count / row_count), column_formats)


def _find_column_source(
    file: Location, column: str, names: list[str], spec: InputSpec
) -> int | Constant:
    """Return the index of `column` in `names`, or its value in a directory name of `file`."""
    partition_values = parse_partition_values(file)
    if column not in names and column in partition_values:
        return partition_values[column]
    indices = [index for index, name in enumerate(names) if name == column] or [
        index
        for index, name in enumerate(names)
        if name.casefold() == column.casefold() and name not in spec.columns
    ]
    if len(indices) > 1:
        raise create_duplicate_column_error(column, file.name)
    if indices:
        return indices[0]
    if any("\ufffd" in name for name in names):
        raise InputError(format_encoding_error(file.name, spec.encoding))
    no_header_option = OptionName(spec.no_header_option)
    if not spec.has_header:
        hint: str | Template = "Without a header, columns are named by their numbers."
    elif column.isdecimal():
        hint = t"If the file has no header, use {no_header_option}."
    else:
        hint = (
            t"If the file has no header, use {no_header_option} and name columns by number. "
            t"If the columns are split wrongly, set {OptionName('delimiter')}."
        )
    raise create_missing_column_error(column, file.name, [*names, *partition_values], hint)


def create_dataset(
    samples: list[FileSample], spec: InputSpec, options: ReadOptions, scheduler: TaskScheduler
) -> Dataset:
    """Infer each column's number format from `samples`, and return the dataset."""
    reject_units_rows([sample.units_row for sample in samples])
    partitions, needs_scan = [], True
    with suppress(InputError):  # An ambiguity in a sample may not hold for the file.
        partitions = _apply_format_policies(samples, spec)
        policies = {policy for partition in partitions for policy in partition.format_policies}
        needs_scan = not options.split_text and policies != {_DEFAULT_POLICY}
    if needs_scan:
        scan_file = partial(_sample_formats, scans_all_rows=True)
        scans = scheduler.map_items(scan_file, [sample.partition for sample in samples])
        partitions = _apply_format_policies(list(filter(None, scans)), spec)
    columns = tuple(ColumnInfo(name, LabelType.TEXT, is_from_text=True) for name in spec.columns)
    return Dataset(columns, normalize_partition_values(partitions, spec)[0])


def _apply_format_policies(samples: Sequence[FileSample], spec: InputSpec) -> list[CsvPartition]:
    """Return the partitions of `samples`, each with the format policies of its columns."""
    policies_by_column = [
        # Only labels need a common format for `1` and `1.0`.
        [_DEFAULT_POLICY] * len(samples)
        if role in VALUE_ROLES
        else infer_format_policies(
            name, [(sample.partition.file, sample.formats[index]) for sample in samples]
        )
        for index, (name, role) in enumerate(zip(spec.columns, spec.roles, strict=True))
    ]
    return [
        replace(sample.partition, format_policies=tuple(policies))
        for sample, *policies in zip(samples, *policies_by_column, strict=True)
    ]
