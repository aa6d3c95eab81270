"""A kernel that validates JSON lines, and finds the values of the requested keys.

It accepts a subset of JSON, and defers every other line to the standard library's parser.
"""

from collections.abc import Sequence
from itertools import accumulate, combinations

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int64Array,
    Int64Matrix,
    MutableInt64Array,
    MutableInt64Matrix,
    UInt8Array,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.integer_parsing import match_byte, match_bytes_below
from dask_pairs.jit.intrinsics import count_trailing_zeros, likely, load_unaligned
from dask_pairs.sources.lines.spans import NULL_OFFSET, Block, get_byte

DEFERRED_OFFSET = -2
"""The start of the first column in a row that the scanner did not accept."""
# A NUMBER is an integer label. A REAL is any number, such as a similarity, as it is written.
NULL, NUMBER, STRING, BOOLEAN, REAL = range(5)

_UNSUPPORTED = 5
_MAX_DEPTH = 64
_MAX_EXACT_FLOAT_DIGITS = 15
_TAB, _LF, _CR, _SPACE, _QUOTE, _BACKSLASH, _COLON, _COMMA = b'\t\n\r "\\:,'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_MINUS, _PLUS, _DOT, _ZERO, _LOWER_A, _LOWER_D, _LOWER_E, _LOWER_U = b"-+.0adeu"
_TRUE, _FALSE, _NULL, _NAN = (
    int.from_bytes(literal, "little") for literal in (b"true", b"false", b"null", b"NaN")
)
_IS_SHORT_ESCAPE = np.isin(np.arange(256), list(b'"\\/bfnrt'))
# The entries of the stack for an object without requested keys, and for an array.
_OTHER_OBJECT, _ARRAY = -1, -2


class JsonScanner:
    """Finds the distinct dotted `columns`, each of which holds nulls or one of `value_types`."""

    def __init__(self, columns: Sequence[str], value_types: Sequence[int]) -> None:
        # A node is a prefix of a column name. The columns come first, and the root last.
        nodes: dict[str | None, int] = {column: index for index, column in enumerate(columns)}
        edges = set()
        for column in columns:
            prefixes = list(accumulate(column.split("."), lambda left, right: f"{left}.{right}"))
            for prefix in prefixes:
                nodes.setdefault(prefix, len(nodes))
            edges |= set(combinations([None, *prefixes], 2))
        nodes[None] = len(nodes)
        key_text, rows = b"", []
        for parent, child in edges:
            key = str(child)[0 if parent is None else len(parent) + 1 :].encode(errors="replace")
            rows.append((nodes[parent], len(key), len(key_text), nodes[child]))
            key_text += key
        self._edges = np.array(sorted(rows), np.int64)
        self._key_text = np.frombuffer(key_text + bytes(8), np.uint8)
        self._value_types = np.array(value_types, np.int64)
        self._columns = columns
        self._visits = np.full(len(nodes), -1)  # The last row in which each node occurred.
        self._spans = np.empty((2 * len(columns), 0), np.int64)

    @property
    def found_columns(self) -> set[str]:
        """Columns whose keys occur in the last block. Deferred lines may have others."""
        return {column for index, column in enumerate(self._columns) if self._visits[index] >= 0}

    def scan_block(self, block: Block) -> NDArray[np.int64]:
        """Return the starts of column i in row 2i, and its ends in row 2i + 1.

        For a deferred line, the first column has DEFERRED_OFFSET and the offset of the line.
        The next call overwrites the result.
        """
        stack, row_count, offset = np.empty(_MAX_DEPTH, np.int64), 0, 0
        self._visits.fill(-1)
        tables = self._edges, self._key_text, self._value_types, self._visits
        while True:
            row_count, offset = _scan_lines(block, offset, row_count, *tables, stack, self._spans)
            if offset == len(block):
                return self._spans[:, :row_count]
            self._spans = np.pad(self._spans, ((0, 0), (0, max(row_count, 1024))))


@inline_kernel
def _skip_whitespace(text: UInt8Array, offset: int) -> int:
    while True:
        byte = get_byte(text, offset)
        if byte > _SPACE or not (byte == _SPACE or byte == _TAB or byte == _CR):  # noqa: SIM109
            return offset
        offset += 1


@inline_kernel
def _skip_digits(text: UInt8Array, offset: int) -> int:
    while True:
        digits = load_unaligned(text, offset) ^ 0x3030303030303030
        carries = np.int64(as_unsigned(digits) + as_unsigned(0x7676767676767676))
        non_digit_bits = (carries | digits) & ~0x7F7F7F7F7F7F7F7F
        if likely(non_digit_bits != 0):
            return offset + (count_trailing_zeros(non_digit_bits) >> 3)
        offset += 8


@inline_kernel
def _skip_string(text: UInt8Array, offset: int) -> tuple[int, int]:
    """Return the offset of the closing quote or -1, and 1 for escapes or 2 for surrogates."""
    escape_level = 0
    while True:
        word = load_unaligned(text, offset)
        bits = match_byte(word, _QUOTE) | match_byte(word, _BACKSLASH)
        bits |= match_bytes_below(word, _SPACE)
        if bits == 0:
            offset += 8
            continue
        offset += count_trailing_zeros(bits) >> 3
        if likely(get_byte(text, offset) == _QUOTE):
            return offset, escape_level
        if get_byte(text, offset) != _BACKSLASH:
            return -1, 0
        escape_level = max(escape_level, 1)
        if _IS_SHORT_ESCAPE[get_byte(text, offset + 1)]:
            offset += 2
            continue
        if get_byte(text, offset + 1) != _LOWER_U:
            return -1, 0
        for index in range(2, 6):
            digit = get_byte(text, offset + index)
            if not (0 <= digit - _ZERO < 10 or 0 <= (digit | 32) - _LOWER_A < 6):
                return -1, 0
        if get_byte(text, offset + 2) | 32 == _LOWER_D and get_byte(text, offset + 3) >= _ZERO + 8:
            escape_level = 2
        offset += 6


@inline_kernel
def _skip_number(text: UInt8Array, start: int) -> tuple[int, int]:
    """Return the end of the number or -1, and the end of its canonical integer or -1."""
    first_digit = start + int(get_byte(text, start) == _MINUS)
    end = integer_end = _skip_digits(text, first_digit)
    if not likely(end > first_digit):
        return -1, -1
    if not likely(get_byte(text, first_digit) != _ZERO):
        if end > first_digit + 1:
            return -1, -1
        if first_digit > start:
            integer_end = -1
    if not likely(get_byte(text, end) != _DOT):
        dot, end = end, _skip_digits(text, end + 1)
        if end == dot + 1:
            return -1, -1
        is_zero_fraction = end == dot + 2 and get_byte(text, dot + 1) == _ZERO
        if not is_zero_fraction or dot - first_digit > _MAX_EXACT_FLOAT_DIGITS:
            integer_end = -1
    if not likely(get_byte(text, end) | 32 != _LOWER_E):
        sign = get_byte(text, end + 1)
        exponent = end + 1 + int((sign == _MINUS) | (sign == _PLUS))
        end = _skip_digits(text, exponent)
        return (end if end > exponent else -1), -1
    return end, integer_end


@inline_kernel
def _scan_scalar(text: UInt8Array, start: int) -> tuple[int, int, int, int]:
    """Return the end of the value or -1, its type, and the span of its label."""
    byte = get_byte(text, start)
    if byte == _QUOTE:
        end, escape_level = _skip_string(text, start + 1)
        value_type = STRING if escape_level < 2 else _UNSUPPORTED
        return (end + 1 if end >= 0 else -1), value_type, start + 1, end
    if byte < _COLON:
        end, label_end = _skip_number(text, start)
        return end, (NUMBER if label_end >= 0 else _UNSUPPORTED), start, label_end
    word = load_unaligned(text, start)
    if word & 0xFFFFFFFF == _NULL:
        return start + 4, NULL, NULL_OFFSET, NULL_OFFSET
    if word & 0xFFFFFF == _NAN:
        return start + 3, NULL, NULL_OFFSET, NULL_OFFSET
    if word & 0xFFFFFFFF == _TRUE:
        return start + 4, BOOLEAN, start, start + 4
    return (start + 5 if word & 0xFFFFFFFFFF == _FALSE else -1), BOOLEAN, start, start + 5


@inline_kernel
def _find_child(
    text: UInt8Array, start: int, size: int, parent: int, edges: Int64Matrix, key_text: UInt8Array
) -> int:
    for edge in range(len(edges)):
        if edges[edge, 1] != size or edges[edge, 0] != parent:
            continue
        key_start, index, difference = edges[edge, 2], 0, 0
        while difference == 0 and index < size:
            difference = load_unaligned(text, start + index)
            difference ^= load_unaligned(key_text, key_start + index)
            difference <<= 8 * max(0, index + 8 - size)
            index += 8
        if difference == 0:
            return edges[edge, 3]
    return _OTHER_OBJECT


@inline_kernel
def _scan_object(
    text: UInt8Array,
    offset: int,
    row: int,
    edges: Int64Matrix,
    key_text: UInt8Array,
    value_types: Int64Array,
    visits: MutableInt64Array,
    stack: MutableInt64Array,
    spans: MutableInt64Matrix,
) -> int:
    """Fill `row` of `spans`, and return the offset of the line feed, or -1 to defer the line."""
    if get_byte(text, offset) != _OPEN_OBJECT:
        return -1
    depth, container, offset = 0, len(visits) - 1, offset + 1
    while True:  # Each iteration scans one key and its value, or one element.
        offset, node = _skip_whitespace(text, offset), _OTHER_OBJECT
        if container != _ARRAY:
            if not likely(get_byte(text, offset) == _QUOTE):
                return -1
            end, escape_level = _skip_string(text, offset + 1)
            if not likely(end >= 0 and (escape_level == 0 or container == _OTHER_OBJECT)):
                return -1
            node = _find_child(text, offset + 1, end - offset - 1, container, edges, key_text)
            if node >= 0:
                if not likely(visits[as_unsigned(node)] != row):
                    return -1
                visits[as_unsigned(node)] = row
            offset = _skip_whitespace(text, end + 1)
            if not likely(get_byte(text, offset) == _COLON):
                return -1
            offset = _skip_whitespace(text, offset + 1)
        byte, is_column = get_byte(text, offset), 0 <= node < len(value_types)
        if byte | 32 == _OPEN_OBJECT:  # The two opening brackets differ in this bit.
            if is_column or depth == _MAX_DEPTH:
                return -1
            offset = _skip_whitespace(text, offset + 1)
            if get_byte(text, offset) != byte + 2:
                stack[depth], depth = container, depth + 1
                container = node if byte == _OPEN_OBJECT else _ARRAY
                continue
            offset += 1
        else:
            offset, value_type, start, end = _scan_scalar(text, offset)
            if not likely(offset >= 0):
                return -1
            if is_column and value_type != NULL:
                if value_types[as_unsigned(node)] == REAL and _QUOTE < byte < _COLON:
                    value_type, end = REAL, offset
                if not likely(value_type == value_types[as_unsigned(node)]):
                    return -1
                spans[as_unsigned(2 * node), as_unsigned(row)] = start
                spans[as_unsigned(2 * node + 1), as_unsigned(row)] = end
        while True:
            offset = _skip_whitespace(text, offset) + 1
            byte = get_byte(text, offset - 1)
            if byte == _COMMA:
                break
            if not likely(byte == (_CLOSE_ARRAY if container == _ARRAY else _CLOSE_OBJECT)):
                return -1
            if depth == 0:
                offset = _skip_whitespace(text, offset)
                return offset if get_byte(text, offset) == _LF else -1
            depth -= 1
            container = stack[depth]


@kernel
def _scan_lines(
    text: UInt8Array,
    offset: int,
    row: int,
    edges: Int64Matrix,
    key_text: UInt8Array,
    value_types: Int64Array,
    visits: MutableInt64Array,
    stack: MutableInt64Array,
    spans: MutableInt64Matrix,
) -> tuple[int, int]:
    """Scan until `text` ends or `spans` is full, and return the next `row` and `offset`.

    `text` ends with a line feed, which ends every loop, and eight readable bytes follow it.
    """
    while offset < len(text) and row < spans.shape[1]:
        offset = _skip_whitespace(text, offset)
        if likely(get_byte(text, offset) != _LF):
            for index in range(len(spans)):
                spans[index, as_unsigned(row)] = NULL_OFFSET
            end = _scan_object(
                text, offset, row, edges, key_text, value_types, visits, stack, spans
            )
            if not likely(end >= 0):
                spans[0, row], spans[1, row], end = DEFERRED_OFFSET, offset, offset
                while get_byte(text, end) != _LF:
                    end += 1
            offset, row = end, row + 1
        offset += 1
    return row, offset
