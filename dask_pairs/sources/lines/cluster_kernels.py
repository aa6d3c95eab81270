"""Kernels that find the ids and clusters in member lists, `.clstr` files and `.uc` files.

Each fills `spans` with a column for each item, and returns the item count and the offset of the
first invalid line, or -1. Eight readable bytes follow `text`.
"""

import numpy as np

from dask_pairs.jit import MutableInt64Matrix, UInt8Array, inline_kernel, kernel
from dask_pairs.jit.integer_parsing import match_byte, match_bytes_below
from dask_pairs.jit.intrinsics import count_trailing_zeros, load_unaligned
from dask_pairs.sources.lines.spans import NULL_OFFSET, get_byte

_TAB, _LF, _CR, _SPACE, _COLON, _HASH, _GREATER_THAN, _ASTERISK, _ZERO = b"\t\n\r :#>*0"
_SEED, _HIT, _NO_HIT = b"SHN"
# Clusters, library seeds, library clusters and rejected hits are not items.
_IS_SKIPPED_RECORD_TYPE = np.isin(np.arange(256), list(b"CLDR"))
_HEADER, _ID_PREFIX, _ID_SUFFIX, _IDENTITY_PREFIX = (
    int.from_bytes(text, "little") for text in (b">Cluster", b", >", b"... ", b"at ")
)
_UC_ID_FIELD = 8


@inline_kernel
def _find_field_end(text: UInt8Array, offset: int, delimiter: int) -> int:
    """Return the offset of the next `delimiter`, tab, line end or lower control character."""
    while True:
        word = load_unaligned(text, offset)
        bits = match_bytes_below(word, _CR + 1) | match_byte(word, delimiter)
        if bits != 0:
            return offset + (count_trailing_zeros(bits) >> 3)
        offset += 8


@inline_kernel
def _skip_line_end(text: UInt8Array, offset: int) -> int:
    """Return the offset after the LF or CRLF at `offset`, or -1 if there is neither."""
    while get_byte(text, offset) == _CR and offset + 1 < len(text):
        offset += 1
    return offset + 1 if get_byte(text, offset) == _LF else -1


@inline_kernel
def _skip_comment(text: UInt8Array, offset: int) -> int:
    while offset + 1 < len(text) and (get_byte(text, offset) != _LF) & (text[offset] != _CR):
        offset += 1
    return _skip_line_end(text, offset)


@kernel
def scan_members(
    text: UInt8Array,
    delimiter: int,
    is_inside_line: bool,
    has_names: bool,
    spans: MutableInt64Matrix,
    names: MutableInt64Matrix,
) -> tuple[int, int]:
    """Write each member's start, end and line index, and with `has_names` each line's name."""
    offset = row = line = 0
    while offset < len(text):
        line_start = offset
        if not is_inside_line:
            if get_byte(text, offset) == _HASH and get_byte(text, offset + 1) == _SPACE:
                offset, line = _skip_comment(text, offset), line + 1
                if offset < 0:
                    return row, line_start
                continue
            if has_names:
                while offset + 1 < len(text) and (text[offset] == _SPACE) | (text[offset] == _TAB):
                    offset += 1
                end = _find_field_end(text, offset, _SPACE)
                if end > offset:
                    if end >= len(text) or end == offset + 1 or text[end - 1] != _COLON:
                        return row, line_start
                    names[0, line], names[1, line], offset = offset, end - 1, end
        is_inside_line = False
        while offset < len(text):
            start, offset = offset, _find_field_end(text, offset, delimiter)
            end = offset
            while start < end and get_byte(text, start) == _SPACE:
                start += 1
            while start < end and get_byte(text, end - 1) == _SPACE:
                end -= 1
            if start < end:
                spans[0, row], spans[1, row], spans[2, row] = start, end, line
                row += 1
            if (get_byte(text, offset) != delimiter) & (get_byte(text, offset) != _TAB):
                offset, line = _skip_line_end(text, offset), line + 1
                if offset < 0:
                    return row, line_start
                break
            offset += 1
    return row, -1


@kernel
def scan_clstr(text: UInt8Array, spans: MutableInt64Matrix) -> tuple[int, int]:
    """Write each id's start and end, and the number of headers that precede it in `text`."""
    offset = row = header_count = 0
    while offset < len(text):
        line_start, end = offset, _find_field_end(text, offset, _TAB)
        if get_byte(text, offset) == _GREATER_THAN:
            if load_unaligned(text, offset) != _HEADER:
                return row, line_start
            header_count += 1
        elif end > offset:
            if not 0 <= get_byte(text, offset) - _ZERO < 10:
                return row, line_start
            while get_byte(text, end) == _TAB:
                end = _find_field_end(text, end + 1, _TAB)
            while offset < end and load_unaligned(text, offset) & 0xFFFFFF != _ID_PREFIX:
                offset += 1
            # An id may contain the suffix, so the last one ends it.
            start, suffix = offset + 3, end - 5
            while suffix > start and load_unaligned(text, suffix) & 0xFFFFFFFF != _ID_SUFFIX:
                suffix -= 1
            if suffix <= start:
                return row, line_start
            tail = load_unaligned(text, suffix + 4)
            if tail & 0xFF != _ASTERISK and tail & 0xFFFFFF != _IDENTITY_PREFIX:
                return row, line_start
            spans[0, row], spans[1, row], spans[2, row] = start, suffix, header_count
            row += 1
        offset = _skip_line_end(text, end)
        if offset < 0:
            return row, line_start
    return row, -1


@kernel
def scan_uc(text: UInt8Array, spans: MutableInt64Matrix) -> tuple[int, int]:
    """Write the start and end of each id, and of its centroid."""
    offset = row = 0
    while offset < len(text):
        line_start, record_type = offset, get_byte(text, offset)
        if (record_type == _HASH) | (record_type == _CR) | (record_type == _LF):
            offset = _skip_comment(text, offset)
        else:
            id_start = id_end = end = offset + 1
            for field in range(1, _UC_ID_FIELD + 2):
                if get_byte(text, end) != _TAB:
                    return row, line_start
                offset, end = end + 1, _find_field_end(text, end + 1, _TAB)
                if field == _UC_ID_FIELD:
                    id_start, id_end = offset, end
            has_centroid = end > offset + int(get_byte(text, offset) == _ASTERISK)
            if id_start == id_end or (record_type == _HIT and not has_centroid):
                return row, line_start
            if (record_type == _SEED) | (record_type == _HIT) | (record_type == _NO_HIT):
                spans[0, row], spans[1, row] = id_start, id_end
                if record_type == _SEED:
                    spans[2, row], spans[3, row] = id_start, id_end
                elif record_type == _HIT:
                    spans[2, row], spans[3, row] = offset, end
                else:
                    spans[2, row] = spans[3, row] = NULL_OFFSET
                row += 1
            elif not _IS_SKIPPED_RECORD_TYPE[record_type]:
                return row, line_start
            offset = _skip_line_end(text, end)
        if offset < 0:
            return row, line_start
    return row, -1
