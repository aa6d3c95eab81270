"""The grammar of delimited text, as regular expressions that agree with Arrow's parser."""

import re
from dataclasses import dataclass
from functools import cached_property

LINE_END = rb"(?:\r\n?|\n)"
COMMENT = rb"# [^\r\n]*+"


@dataclass(frozen=True)
class Dialect:
    """The layout of the rows of one file."""

    delimiter: str
    column_count: int = 1
    header: bytes = b""
    """The header line without its line end, or b"" without a header."""
    escape_char: str | None = None

    def split_fields(self, row: bytes, is_aligned: bool = False) -> list[bytes]:
        """Return the fields of `row`, which has no line end, with their quotes.

        With `is_aligned`, consecutive spaces are one delimiter if the delimiter is a space.
        """
        fields = self._field_pattern.findall(self.delimiter.encode() + row)
        return list(filter(None, fields)) if is_aligned and self.delimiter == " " else fields

    def decode_field(self, field: bytes) -> str:
        """Return the value of `field`, without quotes and escape characters."""
        text = field.decode(errors="replace")
        if quoted_match := re.fullmatch(r'(?s)\s*"(.*)"\s*', text):
            text = quoted_match[1].replace('""', '"')
        if self.escape_char:
            text = re.sub(rf"(?s){re.escape(self.escape_char)}(.)", r"\1", text)
        return text

    def decode_row(self, row: bytes) -> list[str]:
        """Return the values of `row`, without surrounding whitespace."""
        return [self.decode_field(field).strip() for field in self.split_fields(row)]

    @cached_property
    def _field_pattern(self) -> re.Pattern[bytes]:
        field = create_field_pattern(self.delimiter, self.escape_char, is_multiline=True)
        return re.compile(rb"%s(%s)" % (re.escape(self.delimiter.encode()), field))


def create_field_pattern(delimiters: str, escape_char: str | None, is_multiline: bool) -> bytes:
    """Return a pattern for one field, which may contain line ends only if `is_multiline`."""
    escape = re.escape(escape_char or "")
    line_ends = "" if is_multiline else r"\r\n"
    escaped_character = "(?s:.)" if is_multiline else r"[^\r\n]"
    escape_sequence = f"|{escape}{escaped_character}" if escape else ""
    quoted_pattern = rf'"(?:[^"{escape}{line_ends}]++|""{escape_sequence})*+"'
    unquoted_pattern = rf"[^\r\n{re.escape(delimiters)}{escape}]"
    unquoted_pattern = (
        rf"(?:{unquoted_pattern}++{escape_sequence})*+" if escape else f"{unquoted_pattern}*+"
    )
    return rf'(?:{quoted_pattern}|(?!")){unquoted_pattern}'.encode()


def create_row_pattern(delimiters: str, escape_char: str | None) -> bytes:
    """Return a pattern for a comment or a row of any number of fields, without its line end."""
    field = create_field_pattern(delimiters, escape_char, is_multiline=True)
    return rb"%s|%s(?:[%s]%s)*+" % (COMMENT, field, re.escape(delimiters.encode()), field)


def find_last_line_end(text: bytes) -> int:
    """Return the offset after the last line end, or 0. A final CR may be half of a CRLF."""
    end = text.rfind(b"\n")
    return max(end, text.rfind(b"\r", end + 1, -1)) + 1
