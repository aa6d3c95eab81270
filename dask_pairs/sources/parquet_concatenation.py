"""Concatenates small Parquet files in memory, so that Arrow decodes them in one call.

Opening a reader for each file would hold the GIL for longer than decoding the file takes. The
result has the bytes of all files, and one footer that lists all row groups at their new offsets.
Footers are in Thrift's compact protocol.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dask_pairs.jit import (
    MutableInt64Array,
    MutableUInt8Array,
    UInt8Array,
    inline_kernel,
    kernel,
)

_MAGIC = b"PAR1"
# The footer's length, and the magic number.
_TRAILER_BYTES = 8
# Arrow needs about ten times the size of a footer to parse it.
_MAX_FOOTER_BYTES = 1 << 20

# Thrift type codes. Those below _BYTE are booleans, whose value is in the field's tag.
_BYTE, _I16, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 4, 6, 7, 8, 9, 12
# Field ids of FileMetaData, and the range of the page offsets in ColumnMetaData.
_ROW_COUNT_FIELD, _ROW_GROUPS_FIELD = 3, 4
_FIRST_OFFSET_FIELD, _LAST_OFFSET_FIELD = 9, 11
# The nesting depth of ColumnMetaData in FileMetaData.row_groups[].columns[].meta_data.
_COLUMN_METADATA_DEPTH = 5
_MAX_DEPTH = 16
_MAX_VARINT_BYTES = 9
_ROW_GROUPS_TAG, _LONG_STRUCT_LIST_TAG = 0x10 | _LIST, 0xF0 | _STRUCT


class _FooterLayout(NamedTuple):
    row_count: int
    row_count_offset: int
    row_group_count: int
    row_groups_end_offset: int
    output_bytes: int


def concatenate_files(contents: Sequence[bytes], row_counts: Sequence[int]) -> bytes | None:
    """Return one Parquet file with the rows of the files in `contents`, in order.

    Returns None if their schemas differ, a footer is invalid or contradicts `row_counts`, or the
    combined footer exceeds `_MAX_FOOTER_BYTES`.
    """
    output = np.empty(2 * max(map(len, contents)) + _MAX_VARINT_BYTES, np.uint8)
    stack, fields = np.empty(2 * _MAX_DEPTH, np.int64), np.empty(5, np.int64)
    row_groups, row_group_count, file_offset = [], 0, 0
    schemas, footer_suffix = set(), b""
    for content, row_count in zip(contents, row_counts, strict=True):
        footer_bytes = int.from_bytes(content[-_TRAILER_BYTES : -len(_MAGIC)], "little")
        footer = content[-_TRAILER_BYTES - footer_bytes : -_TRAILER_BYTES]
        if not content.endswith(_MAGIC) or not _shift_row_groups(
            np.frombuffer(footer, np.uint8), file_offset, len(content), stack, output, fields
        ):
            return None
        layout = _FooterLayout._make(fields.tolist())
        schemas.add(footer[: layout.row_count_offset])
        if layout.row_count != row_count or len(schemas) > 1:
            return None
        row_groups.append(output[: layout.output_bytes].tobytes())
        row_group_count += layout.row_group_count
        footer_suffix = footer[layout.row_groups_end_offset :]
        file_offset += len(content)
    list_header = bytes([_ROW_GROUPS_TAG, _LONG_STRUCT_LIST_TAG]) + _encode_varint(row_group_count)
    footer = b"".join(
        [*schemas, _encode_varint(2 * sum(row_counts)), list_header, *row_groups, footer_suffix]
    )
    if len(footer) > _MAX_FOOTER_BYTES:
        return None
    return b"".join([*contents, footer, len(footer).to_bytes(4, "little"), _MAGIC])


def _encode_varint(value: int) -> bytes:
    return (
        bytes([value])
        if value < 0x80
        else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)
    )


@inline_kernel
def _write_varint(output: MutableUInt8Array, offset: int, value: int) -> int:
    """Write the non-negative `value` at `offset`, and return the offset after it."""
    while value >= 0x80:
        output[offset] = value & 0x7F | 0x80
        offset, value = offset + 1, value >> 7
    output[offset] = value
    return offset + 1


@inline_kernel
def _read_varint(buffer: UInt8Array, offset: int) -> tuple[int, int]:
    """Return the low 63 bits and the next offset, which is past `buffer` if it is truncated."""
    value = shift = 0
    while offset < len(buffer):
        byte = int(np.int64(buffer[offset]))
        offset += 1
        if shift < 63:
            value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, offset
        shift += 7
    return 0, len(buffer) + 1


@inline_kernel
def _copy_bytes(
    buffer: UInt8Array, start: int, stop: int, output: MutableUInt8Array, offset: int
) -> int:
    """Copy `buffer[start:stop]` to `output` at `offset`, and return the offset after it."""
    for index in range(stop - start):
        output[offset + index] = buffer[start + index]
    return offset + stop - start


@kernel
def _shift_row_groups(
    footer: UInt8Array,
    file_offset: int,
    file_bytes: int,
    stack: MutableInt64Array,
    output: MutableUInt8Array,
    layout: MutableInt64Array,
) -> bool:
    """Copy the serialized row groups to `output`, with `file_offset` added to each page offset.

    Fills `layout` with the fields of a `_FooterLayout`. Returns False if `footer` is unsupported.
    """
    # By depth: 0 and the last field id for a struct; the element type and count for a list.
    element_types, counters = stack[:_MAX_DEPTH], stack[_MAX_DEPTH:]
    element_types[0] = counters[0] = layout[1] = 0
    depth = offset = copied_offset = output_offset = 0
    while offset < len(footer) and depth < _MAX_DEPTH - 1:
        value_type = element_types[depth]
        if value_type:
            counters[depth] -= 1
            is_end = counters[depth] < 0
        else:
            tag = np.int64(footer[offset])
            offset, value_type, is_end = offset + 1, tag & 0xF, tag == 0
            counters[depth] += tag >> 4
            if 0 < tag < 0x10:  # The long form of a field id, which is rare.
                return False
        is_in_row_groups = counters[0] == _ROW_GROUPS_FIELD
        if is_end:
            if depth == 1 and is_in_row_groups:
                layout[3] = offset
                layout[4] = _copy_bytes(footer, copied_offset, offset, output, output_offset)
                return True
            if depth == 0:
                return False
            depth -= 1
        elif _I16 <= value_type <= _I64:
            start = offset
            value, offset = _read_varint(footer, offset)
            if depth == 0 and counters[0] == _ROW_COUNT_FIELD:
                layout[0], layout[1] = value >> 1, start
            elif (
                is_in_row_groups
                and depth == _COLUMN_METADATA_DEPTH
                and counters[2] == 1  # RowGroup.columns
                and counters[4] == 3  # ColumnChunk.meta_data
                and not element_types[depth]
                and _FIRST_OFFSET_FIELD <= counters[depth] <= _LAST_OFFSET_FIELD
                and value  # Some writers store 0 for a missing page.
            ):
                required_bytes = output_offset + len(footer) - copied_offset + _MAX_VARINT_BYTES
                if value & 1 or value >> 1 >= file_bytes or required_bytes > len(output):
                    return False
                output_offset = _copy_bytes(footer, copied_offset, start, output, output_offset)
                output_offset = _write_varint(output, output_offset, value + 2 * file_offset)
                copied_offset = offset
        elif value_type == _BINARY:
            length, offset = _read_varint(footer, offset)
            offset += min(length, len(footer))
        elif value_type == _LIST and offset < len(footer):
            header = np.int64(footer[offset])
            length, offset = int(header >> 4), offset + 1
            if length == 0xF:
                length, offset = _read_varint(footer, offset)
            if header & 0xF < _BYTE or (depth == 0 and is_in_row_groups and not layout[1]):
                return False
            if depth == 0 and is_in_row_groups:
                layout[2], copied_offset = length, offset
            depth += 1
            element_types[depth], counters[depth] = header & 0xF, length
        elif depth == 0 and is_in_row_groups:
            return False
        elif value_type == _STRUCT:
            depth += 1
            element_types[depth] = counters[depth] = 0
        elif value_type in (_BYTE, _DOUBLE):
            offset += 1 if value_type == _BYTE else 8
        elif value_type > _BYTE:
            return False
    return False
