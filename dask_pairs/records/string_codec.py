"""Conversion between Arrow string buffers and fields.

In a text column, a canonical decimal is encoded as its integer: such ids are common, and one word
is several times faster to count and shuffle than four. `hex_codec` provides the short form of UUIDs
and digests.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int64Array,
    MutableInt64Array,
    MutableUInt8Array,
    UInt8Array,
    as_signed,
    as_unsigned,
    kernel,
)
from dask_pairs.jit.integer_parsing import load_bytes, parse_integer
from dask_pairs.jit.intrinsics import BLOCK_BYTES, copy_block, likely
from dask_pairs.model.labels import LabelType
from dask_pairs.records.hex_codec import encode_hex_field, is_hex_field, write_hex_text
from dask_pairs.records.word_format import (
    LONG_SIZE_MARKER,
    LOW_32_BITS_MASK,
    TEXT,
    Words,
    is_header_word,
)

_ALL_BITS = np.uint64(2**64 - 1)


def encode_strings(
    offsets: Int64Array, buffer: UInt8Array, label_type: LabelType, header: int = TEXT
) -> tuple[Words, Words]:
    """Encode the strings that `offsets` delimits in `buffer` as fields of type `header`.

    Returns the words and the offset of each field. Only `LabelType.TEXT` has short forms.
    """
    label_count = len(offsets) - 1
    words = np.empty(2 * label_count + (offsets[-1] - offsets[0]) // 8 + BLOCK_BYTES, np.int64)
    starts = np.empty(label_count, np.int64)
    use_short_forms = label_type is LabelType.TEXT and header == TEXT
    return words[: _encode_strings(offsets, buffer, header, use_short_forms, words, starts)], starts


def decode_strings(
    words: Words, starts: NDArray[np.int64], validity: pa.Buffer, label_type: LabelType
) -> pa.Array:
    """Decode the fields at `starts` to an Arrow string or binary array with bitmap `validity`."""
    word_bytes, offsets = words.view(np.uint8), np.zeros(len(starts) + 1, np.int64)
    _decode_strings(word_bytes, words, starts, offsets, np.empty(0, np.uint8))
    buffer = np.empty(offsets[-1], np.uint8)
    _decode_strings(word_bytes, words, starts, offsets, buffer)
    arrow_type = pa.large_string() if label_type is LabelType.TEXT else pa.large_binary()
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(buffer)]
    return pa.Array.from_buffers(arrow_type, len(starts), buffers)


@kernel
def _encode_strings(
    offsets: Int64Array,
    buffer: UInt8Array,
    header: int,
    use_short_forms: bool,
    words: MutableInt64Array,
    starts: MutableInt64Array,
) -> int:
    """Fill `words` and `starts`, and return the number of words written."""
    write_offset = 0
    for row in range(len(starts)):
        offset, end = offsets[row], offsets[row + 1]
        size = end - offset
        starts[row] = write_offset
        # Most other text starts with a letter, or is too long.
        if use_short_forms and 0 < size <= 20 and buffer[as_unsigned(offset)] <= ord("9"):
            is_integer, value = parse_integer(buffer, offset, end)
            if is_integer and not is_header_word(value):
                words[as_unsigned(write_offset)] = value
                write_offset += 1
                continue
        if use_short_forms and size & 3 == 0 and size >= 16:
            word_count = encode_hex_field(buffer, offset, size, words, write_offset)
            write_offset += word_count
            if word_count:
                continue
        if size >= LONG_SIZE_MARKER:
            words[as_unsigned(write_offset)] = header | LONG_SIZE_MARKER << 32 | size
        else:
            words[as_unsigned(write_offset)] = (
                header | size << 32 | load_bytes(buffer, offset, min(size, 4))
            )
            offset += 4
        write_offset += 1
        word_count = (end - offset + 7) >> 3
        if likely(offset + 8 * word_count + BLOCK_BYTES <= len(buffer)):
            # Fixed blocks that pass the end are faster than a loop of unpredictable length.
            for index in range(0, word_count, BLOCK_BYTES // 8):
                copy_block(buffer, offset + 8 * index, words, write_offset + index)
        else:
            for index in range(word_count):
                start = offset + 8 * index
                words[write_offset + index] = load_bytes(buffer, start, min(end - start, 8))
        write_offset += word_count
        padding_bits = 8 * (offset - end & 7) * (word_count > 0)
        words[as_unsigned(write_offset - 1)] &= as_signed(_ALL_BITS >> as_unsigned(padding_bits))
    return write_offset


@kernel
def _decode_strings(
    word_bytes: UInt8Array,
    words: Int64Array,
    starts: Int64Array,
    offsets: MutableInt64Array,
    buffer: MutableUInt8Array,
) -> None:
    """Fill `offsets`, and also `buffer` unless it is empty."""
    for row in range(len(starts)):
        offset, write_offset = starts[row], offsets[row]
        word = words[offset]
        if not is_header_word(word):
            size, quotient = 1 + (word < 0), abs(word) // 10
            while quotient:
                size, quotient = size + 1, quotient // 10
            quotient = abs(word)
            for index in range(size - 1, -1, -1) if len(buffer) else range(0):
                buffer[write_offset + index] = (
                    ord("-") if word < 0 and index == 0 else ord("0") + quotient % 10
                )
                quotient //= 10
        elif is_hex_field(word):
            size = write_hex_text(words, offset, buffer, write_offset)
        else:
            size, inline_size = word >> 32 & LONG_SIZE_MARKER, 4
            if size == LONG_SIZE_MARKER:
                size, inline_size = word & LOW_32_BITS_MASK, 0
            for index in range(size if len(buffer) else 0):
                padding = 0 if index < inline_size else 8 - inline_size
                buffer[write_offset + index] = word_bytes[8 * offset + index + padding]
        offsets[row + 1] = write_offset + size
