"""Finds the header, the delimiter and the first row in the leading lines of a file."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from dask_pairs.errors import InputError, OptionName
from dask_pairs.sources.base import InputSpec, ReadOptions
from dask_pairs.sources.csv.annotation_rows import ITEM_COMMENT, starts_with_units
from dask_pairs.sources.csv.dialect import LINE_END, Dialect, create_row_pattern, find_last_line_end
from dask_pairs.sources.null_values import get_null_strings
from dask_pairs.sources.text_partition import count_line_ends, format_encoding_error, format_row

# In order of priority: ids often contain bars or spaces, and rarely tabs.
_DELIMITERS = "\t,;| "
_PREAMBLE_PATTERN = re.compile(rb"(?:%s)?(?:sep=(.)%s)?" % (BOM_UTF8, LINE_END))
_HEADER_PREFIX_PATTERN = re.compile(rb"\A[#@]+[ \t]*")
_SAMPLE_ROW_COUNT = 100


class Layout(NamedTuple):
    """The dialect of a file, its column names and the byte offset of its first row."""

    dialect: Dialect
    names: list[str]
    start: int
    has_multiline_values: bool = False
    units_row: str | None = None
    """The location and text of the first row, if it may be a row of units."""


class _Line(NamedTuple):
    """A line without its line end. A quoted value may continue it over several lines."""

    text: bytes
    start: int
    end: int

    @property
    def is_comment(self) -> bool:
        return self.text[:2] in (b"#", b"# ")

    @property
    def is_row(self) -> bool:
        return not self.is_comment and bool(self.text.strip(b' \t,;"'))


def detect_layout(
    read: Callable[[int], bytes], file_name: str, spec: InputSpec, options: ReadOptions
) -> Layout | None:
    """Return the layout of the file that `read` reads, from at least `options.sample_bytes`.

    Returns None if the file is blank. Raises InputError if it is not text or is ambiguous.
    """
    head, lines, rows = b"", [], []
    chunk, max_row_bytes = read(options.sample_bytes), options.max_row_bytes
    while chunk:
        head += chunk
        chunk = read(len(head))
        if not chunk and not head.endswith(b"\n"):
            head += b"\n"
        preamble = _PREAMBLE_PATTERN.match(head)
        assert preamble is not None
        delimiter = _parse_delimiter(spec.delimiter or (preamble[1] or b"").decode("latin-1"))
        lines = list(_iter_leading_lines(head, preamble.end(), delimiter, spec.escape_char))
        rows = [line for line in lines if line.is_row]
        if rows and (b"\0" in rows[0].text or head.startswith(b"PK\3\4")):
            raise InputError(format_encoding_error(file_name, spec.encoding))
        if len(rows) > 2 or (len(rows) > 1 and len(head) > max_row_bytes):
            break
        if len(head) > max_row_bytes:
            raise InputError(
                f"{file_name}, line {count_line_ends(head[:max_row_bytes]) + 1:,}: The first row "
                f"does not end within the limit of {max_row_bytes:,} bytes."
            )
    if not lines:
        return None
    detector = _LayoutDetector(head, lines, rows, delimiter, file_name, spec)
    layout = detector.find_header() if spec.has_header else detector.create_headerless_layout()
    return layout and layout._replace(has_multiline_values=any(b"\n" in row.text for row in rows))


def _iter_leading_lines(
    head: bytes, start: int, delimiter: str, escape_char: str | None
) -> Iterator[_Line]:
    row_pattern = create_row_pattern(delimiter or _DELIMITERS[:-1], escape_char)
    # The last alternative is a line with an unclosed quote, such as a title.
    line_pattern = re.compile(rb"(%s|[^\r\n]*+)%s" % (row_pattern, LINE_END))
    row_count, end = 0, find_last_line_end(head)
    while row_count < _SAMPLE_ROW_COUNT and (match := line_pattern.match(head, start, end)):
        yield (line := _Line(match[1], start, match.end()))
        row_count, start = row_count + line.is_row, line.end


def _parse_delimiter(delimiter: str) -> str:
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if len(delimiter) > 1 or not delimiter.isascii() or set(delimiter) & set('"\r\n\0'):
        raise InputError(
            t"{OptionName('delimiter')} must be one character, such as ; or \\t, not {delimiter!r}."
        )
    return delimiter


class _LayoutDetector(NamedTuple):
    """The leading `lines` of a file. `rows` omits the comments and the empty rows."""

    head: bytes
    lines: list[_Line]
    rows: list[_Line]
    declared_delimiter: str
    file_name: str
    spec: InputSpec

    def find_header(self) -> Layout | None:
        """Return the layout of the first line that names the most requested columns."""
        if not self.rows:
            return None
        columns = {column.casefold() for column in self.spec.columns}
        best_rank, best_header = (-1, False, 0), None
        for line in self.lines[max(0, self.lines.index(self.rows[0]) - _SAMPLE_ROW_COUNT) :]:
            # In any later line, a number is a value rather than a column name.
            is_first_row = line == self.rows[0]
            candidates = {name for name in columns if is_first_row or not name.isdecimal()}
            casefolded_text = line.text.decode(errors="replace").casefold()
            is_candidate = is_first_row or any(name in casefolded_text for name in candidates)
            rows = [row.text for row in self.rows if row.start > line.start]
            unprefixed_text = _HEADER_PREFIX_PATTERN.sub(b"", line.text)
            for text in dict.fromkeys([line.text, unprefixed_text] * is_candidate):
                dialect = self._detect_dialect(text, rows, candidates)
                matches = candidates & self._get_casefolded_names(dialect, text)
                is_consistent = not rows or self._is_header_of(dialect, text, rows[0], matches)
                # A line without a prefix precedes any comment, and a later comment an earlier one.
                priority = 0 if line.text == unprefixed_text else line.start - len(self.head)
                rank = len(matches), is_consistent, priority
                if rank > best_rank and (matches or is_first_row):
                    best_rank, best_header = rank, (line, text, dialect, rows)
            # Stop at the first data row, so that a later table cannot replace this one.
            is_below_header = best_header and best_header[0] != line and all(best_rank[:2])
            if is_below_header and line.is_row and line.text == unprefixed_text:
                break
        assert best_header is not None
        return self._parse_header(*best_header)

    def create_headerless_layout(self) -> Layout | None:
        """Return the layout of a file without a header."""
        first_line = next((line for line in self.lines if not line.is_comment), None)
        if first_line is None:
            return None
        reads_only_first_column = set(filter(str.isdecimal, self.spec.columns)) == {"1"}
        rows = [row.text for row in self.rows] or [
            line.text for line in self.lines if line.text.strip(b" ") and not line.is_comment
        ]
        if not rows and not reads_only_first_column:
            return None
        first_row, *rows = rows or [b""]
        dialect = self._detect_dialect(first_row, rows, set())
        column_count = len(self._split_fields(dialect, first_row))
        if dialect.delimiter == " ":  # The first row may have an empty cell.
            field_counts = (len(self._split_fields(dialect, row)) for row in rows)
            column_count = max([column_count, *field_counts])
        is_ambiguous = dialect.delimiter in "| " and column_count > 1 and reads_only_first_column
        if is_ambiguous and not self.declared_delimiter:
            raise InputError(
                t"The lines of {self.file_name} may be complete labels, or columns separated by "
                t"{dialect.delimiter!r}. Specify which with {OptionName('delimiter')}: 'tab' "
                t"reads each line as one label."
            )
        names = [str(index + 1) for index in range(column_count)]
        return Layout(replace(dialect, column_count=column_count), names, first_line.start)

    def _split_fields(self, dialect: Dialect, row: bytes) -> list[bytes]:
        return dialect.split_fields(row, is_aligned=not self.declared_delimiter)

    def _get_casefolded_names(self, dialect: Dialect, row: bytes) -> set[str]:
        """Return the case-folded values of `row`, with and without surrounding whitespace."""
        names = {dialect.decode_field(field).casefold() for field in dialect.split_fields(row)}
        return names | set(map(str.strip, names))

    def _detect_dialect(self, line: bytes, rows: Sequence[bytes], columns: set[str]) -> Dialect:
        """Return the dialect in which `line` names the most `columns` and `rows` are consistent."""

        def rank_dialect(dialect: Dialect) -> tuple[int, bool, bool]:
            is_present = len(self._split_fields(dialect, line)) > 1
            if columns and rows and rows[0].startswith(b'"'):  # One column below row names.
                fields = dialect.split_fields(rows[0])
                is_present |= any(field.endswith(b'"') for field in fields[:-1])
            match_count = len(columns & self._get_casefolded_names(dialect, line))
            return match_count, is_present and dialect.delimiter in "\t,;", is_present

        ranks = {
            dialect: rank_dialect(dialect)
            for delimiter in self.declared_delimiter or _DELIMITERS
            for dialect in [Dialect(delimiter, escape_char=self.spec.escape_char)]
        }
        dialects = [dialect for dialect, rank in ranks.items() if rank == max(ranks.values())]
        if len(dialects) > 1 and ranks[dialects[0]][-1]:
            dialects = [
                dialect
                for dialect in dialects
                if len({len(self._split_fields(dialect, row)) for row in [line, *rows]}) == 1
            ] or dialects
            delimiters = "".join(dialect.delimiter for dialect in dialects)
            if not self.spec.has_header and delimiters.startswith(",;"):
                raise InputError(
                    t"The columns of {self.file_name} may be separated by commas or by "
                    t"semicolons. Specify which with {OptionName('delimiter')}."
                )
        return dialects[0]

    def _is_header_of(self, dialect: Dialect, line: bytes, row: bytes, matches: set[str]) -> bool:
        """Whether `line` can be the header of `row`, rather than prose that mentions columns."""
        if dialect.delimiter == " " and matches <= self._get_casefolded_names(dialect, row):
            return False
        extra_count = len(self._split_fields(dialect, row)) - len(self._split_fields(dialect, line))
        return extra_count in (0, 1)

    def _parse_header(
        self, line: _Line, text: bytes, dialect: Dialect, rows: Sequence[bytes]
    ) -> Layout:
        """Return the layout for the header `line`, whose names are in `text`."""
        names = [
            name if name in self.spec.columns else name.strip()
            for name in map(dialect.decode_field, self._split_fields(dialect, text))
        ]
        if text == line.text and rows and self._has_row_names(dialect, line, len(names), rows):
            names.insert(0, "")
        lines_above = reversed(self.lines[: self.lines.index(line)])
        for title in takewhile(lambda title: title.is_row, lines_above):
            fields = self._split_fields(dialect, title.text)
            if (
                len(fields) == len(names)
                and all(fields)
                and not _HEADER_PREFIX_PATTERN.match(title.text)
            ):
                raise InputError(
                    f"{self._format_location(title)}: {format_row(title.text)} is above the "
                    "header, and may be a row or a title. Move the header to the top, or start a "
                    "title with '# '."
                )
        header = b"" if line.is_comment else line.text
        dialect = replace(dialect, column_count=len(names), header=header)
        units_row = None
        if starts_with_units(rows, dialect, get_null_strings(self.spec.null_values)):
            first_row = self.rows[-len(rows)]
            if not self.lines[self.lines.index(first_row) - 1].text.startswith(ITEM_COMMENT):
                units_row = f"{self._format_location(first_row)}: {format_row(first_row.text)}"
        return Layout(dialect, names, line.end, units_row=units_row)

    def _format_location(self, line: _Line) -> str:
        return f"{self.file_name}, line {count_line_ends(self.head[: line.start]) + 1:,}"

    def _has_row_names(
        self, dialect: Dialect, header: _Line, name_count: int, rows: Sequence[bytes]
    ) -> bool:
        """Whether `rows` start with a unique field that has no name, as R writes row names.

        Raises InputError if the extra field may as well be elsewhere in the rows.
        """
        split_rows = [self._split_fields(dialect, row) for row in rows]
        # A later row with too many fields is left to the block parser, which reports its line.
        field_counts = [len(fields) for fields in split_rows]
        has_extra_field = field_counts[0] == min(field_counts) == name_count + 1
        if not has_extra_field or len({fields[0] for fields in split_rows}) < len(rows):
            return False
        has_last_values = [bool(dialect.decode_field(fields[-1]).strip()) for fields in split_rows]
        if not any(has_last_values):  # The extra field results from a trailing delimiter.
            return False
        # R quotes the header and the row names by default. Without quotes, a value may contain any
        # delimiter but a tab, and an empty last field may result from a trailing delimiter.
        if all(row.startswith(b'"') for row in [header.text, *rows]) or (
            dialect.delimiter == "\t" and all(has_last_values)
        ):
            return True
        raise InputError(
            f"{self._format_location(header)}: The header has {name_count} columns separated by "
            f"{dialect.delimiter!r}, but the rows have {name_count + 1}. If they start with row "
            "names, add a name for that column at the start of the header. Otherwise name the "
            "extra column, or quote the values that contain the delimiter."
        )
