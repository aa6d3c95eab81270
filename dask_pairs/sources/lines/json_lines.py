"""The reader for JSON Lines. Integers are read as decimal text, so any size is exact."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.model.labels import LabelType
from dask_pairs.sources.base import (
    VALUE_ROLES,
    ColumnInfo,
    ColumnRole,
    Dataset,
    InputSpec,
    ReadOptions,
    TaskScheduler,
    Values,
)
from dask_pairs.sources.hive import normalize_partition_values, parse_partition_values
from dask_pairs.sources.lines.json_records import convert_value, list_keys, parse_fields
from dask_pairs.sources.lines.json_scanner import DEFERRED_OFFSET, NULL, REAL, JsonScanner
from dask_pairs.sources.lines.spans import NULL_OFFSET, Block, gather_labels, iter_line_blocks
from dask_pairs.sources.schema import create_missing_column_error, unify_types
from dask_pairs.sources.text_partition import RowError, TextPartition
from dask_pairs.storage.filesystem import Location

_LINE_PATTERN = re.compile(rb"[^\n]*")
_CONTENT_LINE_PATTERN = re.compile(rb"[^\n\r\t ][^\n]*")
# Both are indexed by the value types of the scanner.
_TYPE_NAMES = "nulls", "numbers", "strings", "booleans", "numbers"
_ARROW_TYPES = pa.null(), pa.int64(), pa.string(), pa.bool_(), pa.float64()


@dataclass(frozen=True)
class JsonLinesPartition(TextPartition[str]):
    """Lines of JSON objects. The key of a column is its dotted name."""

    value_types: dict[str, int] = field(default_factory=dict)
    """The type of the first non-null value of each name, which all others must have."""
    id_column: str | None = None
    """The name whose lists are expanded to one row for each member."""

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        scanner = JsonScanner(list(self.value_types), list(self.value_types.values()))
        with self.open_blocks() as reader:
            for block in iter_line_blocks(reader, self.options.line_block_bytes):
                spans = scanner.scan_block(block)
                if spans[0].min(initial=0) == DEFERRED_OFFSET:
                    block, spans = self._parse_deferred_lines(block, spans)
                columns = zip(self.value_types, spans[::2], spans[1::2], strict=True)
                arrays = {
                    name: gather_labels(block, starts, ends, has_escapes=True)
                    for name, starts, ends in columns
                }
                yield from self.create_batches(arrays, spans.shape[1])

    def _parse_deferred_lines(
        self, block: Block, spans: NDArray[np.int64]
    ) -> tuple[Block, NDArray[np.int64]]:
        """Return `block` with the labels of its deferred lines appended, and complete spans."""
        text, names = bytearray(block.data), list(self.value_types)
        is_deferred = spans[0] == DEFERRED_OFFSET
        deferred_spans: list[list[int]] = [[] for _ in spans]
        row_counts = np.ones(len(is_deferred), np.int64)
        for row in np.flatnonzero(is_deferred).tolist():
            offset = int(spans[1, row])
            fields = parse_fields(_get_line(block, offset), offset, names)
            if isinstance(members := fields.get(self.id_column or ""), list):
                row_counts[row] = len(members)
            for index, name in enumerate(names):
                values = _list_values(fields, name, self.id_column)
                repeat_count = 1 if name == self.id_column else int(row_counts[row])
                for value in values:
                    start, end = self._append_label(text, value, name, offset)
                    deferred_spans[2 * index] += [start] * repeat_count
                    deferred_spans[2 * index + 1] += [end] * repeat_count
        spans = spans.repeat(row_counts, axis=1)
        spans[:, is_deferred.repeat(row_counts)] = deferred_spans
        return np.frombuffer(text, np.uint8), spans

    def _append_label(
        self, text: bytearray, value: object, name: str, offset: int
    ) -> tuple[int, int]:
        value_type, label = convert_value(value, name, offset, self.value_types[name] == REAL)
        if value_type == NULL:
            return NULL_OFFSET, NULL_OFFSET
        if value_type != self.value_types[name]:
            raise RowError(
                f"The line has {_TYPE_NAMES[value_type]} in {name!r}, but earlier lines have "
                f"{_TYPE_NAMES[self.value_types[name]]}. Write the column with one type.",
                offset,
            )
        start = len(text)
        text += label.replace(b"\\", b"\\\\")
        return start, len(text)


def inspect_file(
    spec: InputSpec, options: ReadOptions, file: Location
) -> JsonLinesPartition | None:
    """Find the type of each column, reading up to its first non-null value."""
    partition = JsonLinesPartition(file, file.get_fingerprint(), (), spec.encoding, options)
    id_column = spec.columns[0] if spec.roles[0] is ColumnRole.ID else None
    # A column that is also kept or used as a weight must still be parsed as labels.
    named_roles = zip(spec.columns, spec.roles, strict=True)
    label_names = {name for name, role in named_roles if role not in VALUE_ROLES}
    constants = parse_partition_values(file)
    value_types: dict[str, int] = {}
    keys: list[str] = []
    row_count = byte_count = 0
    untyped_names, scanner = list(dict.fromkeys(spec.columns)), None
    with partition.open_blocks() as reader:
        for block in iter_line_blocks(reader, options.sample_bytes):
            if not row_count and (first_line := _CONTENT_LINE_PATTERN.search(block.data)):
                keys = list_keys(bytes(first_line[0]), first_line.start())
            # With the type NULL, the scanner defers the lines that have a value.
            scanner = scanner or JsonScanner(untyped_names, [NULL] * len(untyped_names))
            spans = scanner.scan_block(block)
            row_count, byte_count = row_count + spans.shape[1], byte_count + len(block)
            value_types |= dict.fromkeys(scanner.found_columns - value_types.keys(), NULL)
            for offset in spans[1, spans[0] == DEFERRED_OFFSET].tolist():
                fields = parse_fields(_get_line(block, offset), offset, untyped_names)
                for name in fields.keys() & untyped_names:
                    values = _list_values(fields, name, id_column)
                    is_real = name not in label_names
                    types = (convert_value(value, name, offset, is_real)[0] for value in values)
                    if value_type := next(filter(None, types), NULL):
                        untyped_names = [
                            other_name for other_name in untyped_names if other_name != name
                        ]
                        scanner = None
                    value_types[name] = value_type
                if not untyped_names:
                    break
            if row_count and constants.keys() - value_types.keys() >= set(untyped_names):
                break
    if not row_count:
        return None
    for name in spec.columns:
        if name not in value_types and name not in constants:
            raise create_missing_column_error(name, file.name, [*keys, *constants])
    sources = tuple(name if name in value_types else constants[name] for name in spec.columns)
    partition = replace(partition, sources=sources, row_bytes=byte_count / row_count)
    # The scanner needs a column in order to count rows, even if no line has it.
    value_types = value_types or {spec.columns[0]: NULL}
    return replace(partition, value_types=value_types, id_column=id_column)


def create_dataset(
    partitions: list[JsonLinesPartition],
    spec: InputSpec,
    options: ReadOptions,
    scheduler: TaskScheduler,
) -> Dataset:
    """Return the dataset. Raises InputError if a column's type differs between files."""
    columns = []
    for name in spec.columns:
        file_types = (
            (_ARROW_TYPES[partition.value_types.get(name, NULL)], partition.file)
            for partition in partitions
        )
        has_strings = unify_types(name, file_types).label_type is LabelType.TEXT
        columns.append(ColumnInfo(name, LabelType.TEXT, is_from_text=not has_strings))
    return Dataset(tuple(columns), normalize_partition_values(partitions, spec)[0])


def _get_line(block: Block, offset: int) -> bytes:
    return bytes(next(_LINE_PATTERN.finditer(block.data, offset))[0])


def _list_values(fields: dict[str, object], name: str, id_column: str | None) -> list[object]:
    value = fields.get(name)
    return value if name == id_column and isinstance(value, list) else [value]
