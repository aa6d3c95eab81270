"""Parses one block of delimited text on one thread.

A block is passed to the integer parser or to Arrow. If it may contain an irregular row, such
as a comment, `_normalize_rows` first drops, rewrites or rejects each such row.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from dask_pairs.errors import InputError, OptionName
from dask_pairs.sources.csv.dialect import (
    LINE_END,
    Dialect,
    create_field_pattern,
    create_row_pattern,
    find_last_line_end,
)
from dask_pairs.sources.csv.integer_parser import parse_integer_columns
from dask_pairs.sources.csv.number_format import expand_exact_exponents
from dask_pairs.sources.csv.whitespace import trim_whitespace
from dask_pairs.sources.null_values import (
    AMBIGUOUS_NULL_STRINGS,
    create_ambiguous_null_error,
    get_null_strings,
)
from dask_pairs.sources.text_partition import RowError, format_encoding_error, format_row

_SENTINEL = "\ufdd0dask-pairs\ufdd1"
_BYTE_ORDER_MARK = "\ufeff".encode()


class Block(NamedTuple):
    columns: dict[int, pa.Array]
    """The requested columns by field index."""
    row_count: int


@dataclass(frozen=True, slots=True)
class BlockParser:
    """The settings for parsing the requested columns of one file."""

    dialect: Dialect
    names_by_index: dict[int, str]
    """The name of each column to read, by field index."""
    null_values: Sequence[str] | None
    keeps_empty_rows: bool
    """Whether all columns of the file are labels, so that an empty row is an item with nulls."""
    is_positional: bool = False
    """Whether rows are matched by position, so that skipping an empty row could shift them."""

    @property
    def _null_strings(self) -> Sequence[str]:
        return get_null_strings(self.null_values)

    def _has_quoting(self, text: bytes) -> bool:
        return b'"' in text or (self.dialect.escape_char or '"').encode() in text

    def parse_block(self, text: bytes, allows_integers: bool) -> tuple[Block, int]:
        """Return the complete rows of `text`, which starts at a row, and the offset of their end.

        With `allows_integers`, a block of canonical integers may be returned as int64.
        Raises RowError for an invalid row.
        """
        allows_integers &= not any(null.lstrip("-").isdecimal() for null in self._null_strings)
        end = find_last_line_end(text)
        block = None
        if not any(_has_line_prefix(text, prefix) for prefix in (b"# ", self.dialect.header)):
            with suppress(pa.ArrowInvalid):
                block = self._parse_rows(text, end, allows_integers, text)
        if block and not self._may_have_irregular_rows(text, end, block):
            return block, end
        rows, rows_end = self._normalize_rows(text, end)
        if block and len(rows) == end:
            return block, end
        try:
            return self._parse_rows(rows, len(rows), allows_integers, text), rows_end
        except pa.ArrowInvalid as arrow_error:
            try:
                text[:rows_end].decode()
            except UnicodeDecodeError as error:
                raise RowError(format_encoding_error(), error.start) from None
            raise RowError(f"Cannot parse the rows from here on: {arrow_error}.") from None

    def _may_have_irregular_rows(self, text: bytes, end: int, block: Block) -> bool:
        """Whether `block`, the parsed `text[:end]`, may have a multiline row or an empty row."""
        columns, row_count = block
        text_bytes = np.frombuffer(text, np.uint8, end)
        if self._has_quoting(text) and np.count_nonzero(text_bytes == ord("\n")) > row_count:
            return True
        if self.keeps_empty_rows or not all(values.null_count for values in columns.values()):
            return False
        # A vectorized test for a line that starts with two blank bytes precedes the slower regex.
        is_blank = (text_bytes <= ord('"')) | (text_bytes == ord(self.dialect.delimiter))
        starts_blank = (text_bytes[:-2] <= ord("\r")) & is_blank[1:-1] & is_blank[2:]
        if not (is_blank[:2].all() or starts_blank.any()):
            return False
        empty_row = rb'\n[ \t"%s]++\n' % re.escape(self.dialect.delimiter.encode())
        return bool(re.search(empty_row, b"\n" + text.replace(b"\r", b"\n")))

    def _iter_rows(
        self, text: bytes, end: int, skips_regular_rows: bool
    ) -> Iterator[re.Match[bytes]]:
        """Yield matches with the regular rows in group 1, and the next row, if any, in group 2."""
        pattern, offset = _compile_row_pattern(self.dialect, skips_regular_rows), 0
        while (match := pattern.match(text, offset, end)) and match[0]:
            yield match
            offset = match.end()

    def _normalize_rows(self, text: bytes, end: int) -> tuple[bytes, int]:
        """Return the complete rows of `text[:end]` as Arrow must parse them, and their end."""
        parts, rows_end = [], 0
        for match in self._iter_rows(text, end, skips_regular_rows=True):
            parts.append(match[1])
            rows_end, row = match.end(), match[2]
            try:
                if row is not None and (row := self._normalize_row(row)) is not None:
                    parts += row, match[3]
            except InputError as error:
                raise RowError(t"{error}", match.start(2)) from None
        return b"".join(parts), rows_end

    def _normalize_row(self, row: bytes) -> bytes | None:
        """Return `row` rewritten for Arrow, or None to skip it. Raises InputError if invalid."""
        dialect, column_count = self.dialect, self.dialect.column_count
        if row.startswith(b"# ") or (row == b"#" and column_count > 1):
            return None
        if dialect.header and row.removeprefix(_BYTE_ORDER_MARK) == dialect.header:
            raise InputError(
                f"The file repeats its header {format_row(row)}, as when files or samples are "
                f"appended. Split the file, or remove this line if all rows are one clustering."
            )
        fields = dialect.split_fields(row)
        if all(field.strip() in (b"", b'""') for field in fields):
            if len(fields) == column_count and self.keeps_empty_rows:
                return row
            if len(fields) == column_count and self.is_positional:
                raise InputError(
                    t"The cells of this row are all empty. It may or may not be an item, so "
                    t"{OptionName('by_position')} cannot match the rows. Remove the row, or fill "
                    t"another of its columns to keep it."
                )
            return None if column_count > 1 else b""
        if len(fields) > column_count and dialect.delimiter == " ":
            fields = list(filter(None, fields))
            row = b" ".join(fields)
        if len(fields) != column_count:
            hint = t"Correct the row, or set {OptionName('delimiter')}."
            if row.startswith((b"@", b"#")):
                hint = t"If this line starts another sample, put each sample in its own file."
            elif b'\\"' in row:
                hint = t"If a backslash escapes quotes, set {OptionName('escape_char')} to it."
            raise InputError(
                t"The table has {column_count} columns separated by {dialect.delimiter!r}, but "
                t"the row {format_row(row)} has {len(fields)}. {hint}"
            )
        for field in fields if b"\n" in row else ():
            # Tab-separated files are often unquoted, so two literal quotes can enclose rows.
            row_tab_count = field.count(b"\n") * (column_count - 1) * (dialect.delimiter == "\t")
            has_rows = 0 < row_tab_count == field.count(b"\t")
            if field[:1] == b'"' and b"\n" in field and (has_rows or field[-1:] != b'"'):
                raise InputError(
                    f"An unescaped quote spans several rows: {format_row(field)}. Remove it, or "
                    f"quote the complete value and double the quotes inside."
                )
        return row

    def _parse_rows(
        self, text: bytes, end: int, allows_integers: bool, original_text: bytes
    ) -> Block:
        """Parse `text[:end]`. Error offsets refer to `original_text`. Raises ArrowInvalid."""
        if not end:
            return Block({}, 0)
        field_indices = list(self.names_by_index)
        has_quoting = self._has_quoting(text)
        allows_integers &= not has_quoting
        arrays = allows_integers and parse_integer_columns(text, end, self.dialect, field_indices)
        if arrays:
            return Block(dict(zip(field_indices, arrays, strict=True)), len(arrays[0]))
        table = self._parse_table(pa.py_buffer(text).slice(0, end), has_quoting)
        if not len(table):
            return Block({}, 0)
        columns = {}
        for index, name in self.names_by_index.items():
            column = table.column(str(index))
            values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            values = trim_whitespace(values, self._null_strings)
            if self.null_values is None and values.null_count:
                raise self._create_ambiguous_null_error(original_text, index, name)
            values = _replace_empty_with_null(values)
            columns[index] = expand_exact_exponents(values) if b"+" in text else values
        return Block(columns, len(table))

    def _parse_table(self, rows: pa.Buffer, has_quoting: bool) -> pa.Table:
        """Parse `rows` with Arrow. Raises ArrowInvalid if they end inside a quoted value."""
        delimiter, column_count = self.dialect.delimiter, self.dialect.column_count
        sentinel = _SENTINEL.replace(delimiter, "").replace(self.dialect.escape_char or '"', "")
        # Arrow accepts an unclosed quote at the end of its input, so a sentinel row detects it.
        if has_quoting:
            sentinel_row = delimiter.join([sentinel] * column_count).encode()
            rows = pa.py_buffer(b"".join([rows, sentinel_row]))
        names = [str(index) for index in range(column_count)]
        requested_names = [names[index] for index in self.names_by_index] or names[:1]
        table = csv.read_csv(
            pa.BufferReader(rows),
            csv.ReadOptions(use_threads=False, block_size=len(rows) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=delimiter,
                escape_char=self.dialect.escape_char or False,
                newlines_in_values=has_quoting,
                ignore_empty_lines=column_count > 1,
            ),
            csv.ConvertOptions(
                include_columns=requested_names,
                column_types=dict.fromkeys(requested_names, pa.string()),
                strings_can_be_null=True,
                null_values=self._null_strings,
            ),
        )
        if has_quoting and table.column(0)[-1].as_py() != sentinel:
            raise pa.ArrowInvalid("a quote is not closed")
        return table.slice(0, len(table) - has_quoting)

    def _create_ambiguous_null_error(self, text: bytes, index: int, name: str) -> RowError:
        """Return the error for the first row of `text` whose field `index` may mean null."""
        offset, value = 0, ""
        for match in self._iter_rows(text, len(text), skips_regular_rows=False):
            offset = match.start()
            if row := self._normalize_row(match[2]):
                value = self.dialect.decode_row(row)[index]
                if value in AMBIGUOUS_NULL_STRINGS:
                    break
        error = create_ambiguous_null_error(name, "this row", [value])
        return RowError(t"{error}", offset, is_syntax_error=False)


def _compile_row_pattern(dialect: Dialect, skips_regular_rows: bool) -> re.Pattern[bytes]:
    """Return the pattern of `_iter_rows`.

    A regular row is one line of `column_count` fields, and no comment, header or empty row.
    """
    delimiter = re.escape(dialect.delimiter.encode())
    field = create_field_pattern(dialect.delimiter, dialect.escape_char, is_multiline=False)
    header = rb"(?:%s)?%s" % (_BYTE_ORDER_MARK, re.escape(dialect.header))
    excluded_pattern = rb'# |(?:%s|[ \t"%s]*+)[\r\n]' % (header, delimiter)
    fields = rb"%s(?:%s%s){%d}" % (field, delimiter, field, dialect.column_count - 1)
    regular_rows = rb"(?:(?!%s)%s%s)*+" % (excluded_pattern, fields, LINE_END) * skips_regular_rows
    any_row = create_row_pattern(dialect.delimiter, dialect.escape_char)
    return re.compile(rb"(%s)(?:(%s)(%s))?" % (regular_rows, any_row, LINE_END))


def _has_line_prefix(text: bytes, prefix: bytes) -> bool:
    """Whether a line of `text` starts with a non-empty `prefix`, perhaps after a BOM."""
    # A search for one byte is many times faster, and suffices for a file of numbers.
    if not prefix or prefix[:1] not in text or prefix not in text:
        return False
    return bool(re.search(rb"%s(?<![^\r\n\xbf]%s)" % ((re.escape(prefix),) * 2), text))


def _replace_empty_with_null(values: pa.Array) -> pa.Array:
    """Return `values`, which must have offset 0, with empty strings as nulls."""
    _, offsets, data_buffer = values.buffers()
    value_offsets = np.frombuffer(offsets, np.int32, len(values) + 1)
    if (is_non_empty := value_offsets[1:] != value_offsets[:-1]).all():
        return values
    validity_bitmap = pa.py_buffer(np.packbits(is_non_empty, bitorder="little"))
    return pa.Array.from_buffers(pa.string(), len(values), [validity_bitmap, offsets, data_buffer])
