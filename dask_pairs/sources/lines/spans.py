"""Reads blocks of lines for the kernels, and converts byte spans of a block to Arrow arrays."""

from codecs import BOM_UTF8
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int64Array,
    MutableInt32Array,
    MutableInt64Array,
    MutableUInt8Array,
    UInt8Array,
    as_signed,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.integer_parsing import parse_integer
from dask_pairs.sources.arrow_conversion import wrap_integers
from dask_pairs.sources.text_partition import BlockReader, RowError, format_encoding_error

type Block = NDArray[np.uint8]

LINE_FEED = ord("\n")
NULL_OFFSET = -1
"""The start and the end of a null value."""

# Kernels load eight bytes at a time, so this many readable bytes follow each block.
_PADDING = bytes(8)
_BACKSLASH, _LOWER_U = b"\\u"
_ESCAPED_BYTES = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)


def iter_line_blocks(
    reader: BlockReader, block_bytes: int, separators: bytes = b""
) -> Iterator[Block]:
    """Yield blocks that end with a line feed or, inside a longer line, with one of `separators`."""
    for text in reader.iter_text(block_bytes, _PADDING):
        if not reader.offset and text.startswith(BOM_UTF8):
            reader.consume(len(BOM_UTF8))
            text = reader.text
        end = text.rfind(b"\n") + 1
        if not end and separators and len(text) >= block_bytes:
            end = max(map(text.rfind, separators)) + 1
        if end:
            yield np.frombuffer(text, np.uint8, end)
            reader.consume(end)


def gather_labels(
    buffer: Block, starts: NDArray[np.int64], ends: NDArray[np.int64], has_escapes: bool = False
) -> pa.Array:
    """Return the spans as integers if all are canonical decimals, and otherwise as strings."""
    integers = np.empty(len(starts), np.int64)
    if _parse_integers(buffer, starts, ends, integers):
        return wrap_integers(integers, _create_validity_bitmap(starts))
    return gather_strings(buffer, starts, ends, has_escapes)


def gather_strings(
    buffer: Block, starts: NDArray[np.int64], ends: NDArray[np.int64], has_escapes: bool = False
) -> pa.Array:
    """Return the spans as strings. Raises RowError if one is not UTF-8.

    With `has_escapes`, JSON escapes are decoded. They must be valid and not surrogates.
    """
    offsets = np.empty(len(starts) + 1, np.int32)
    text = np.empty(int((ends - starts).sum()), np.uint8)
    is_ascii = _copy_spans(buffer, starts, ends, has_escapes, offsets, text)
    buffers = [_create_validity_bitmap(starts), pa.py_buffer(offsets), pa.py_buffer(text)]
    strings = pa.Array.from_buffers(pa.string(), len(starts), buffers)
    if not is_ascii:
        try:
            strings.validate(full=True)
        except pa.ArrowInvalid:
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
                if (label := buffer[start:end].tobytes()).decode(errors="ignore").encode() != label:
                    raise RowError(format_encoding_error(), start) from None
            raise
    return strings


def _create_validity_bitmap(starts: NDArray[np.int64]) -> pa.Buffer | None:
    if starts.min(initial=0) != NULL_OFFSET:
        return None
    return pa.py_buffer(np.packbits(starts != NULL_OFFSET, bitorder="little"))


@inline_kernel
def get_byte(buffer: UInt8Array, offset: int) -> int:
    return as_signed(buffer[as_unsigned(offset)])


@kernel
def _parse_integers(
    buffer: UInt8Array, starts: Int64Array, ends: Int64Array, integers: MutableInt64Array
) -> bool:
    for row in range(len(starts)):
        is_valid, integers[row] = parse_integer(buffer, starts[row], ends[row])
        if not is_valid and starts[row] != NULL_OFFSET:
            return False
    return True


@kernel
def _copy_spans(
    buffer: UInt8Array,
    starts: Int64Array,
    ends: Int64Array,
    has_escapes: bool,
    offsets: MutableInt32Array,
    text: MutableUInt8Array,
) -> bool:
    """Fill `offsets` and `text`, and return whether all spans are ASCII."""
    size = combined_bits = offsets[0] = 0
    for row in range(len(starts)):
        offset, end = starts[row], ends[row]
        while offset < end:
            byte = get_byte(buffer, offset)
            combined_bits |= byte
            offset += 1
            if has_escapes and byte == _BACKSLASH:
                byte = as_signed(_ESCAPED_BYTES[get_byte(buffer, offset)])
                offset += 1
                if byte == _LOWER_U:
                    byte, size = _decode_code_point(buffer, offset, text, size)
                    offset += 4
            text[as_unsigned(size)] = byte
            size += 1
        offsets[row + 1] = size
    return combined_bits < 0x80


@inline_kernel
def _decode_code_point(
    buffer: UInt8Array, offset: int, text: MutableUInt8Array, size: int
) -> tuple[int, int]:
    """Encode four hexadecimal digits as UTF-8. Return the last byte, and its index in `text`."""
    code = 0
    for index in range(4):
        digit = get_byte(buffer, offset + index)
        code = 16 * code + (digit & 15) + 9 * (digit >> 6)
    if code < 0x80:
        return code, size
    if code < 0x800:
        text[size] = 0xC0 | code >> 6
        return 0x80 | code & 0x3F, size + 1
    text[size] = 0xE0 | code >> 12
    text[size + 1] = 0x80 | code >> 6 & 0x3F
    return 0x80 | code & 0x3F, size + 2
