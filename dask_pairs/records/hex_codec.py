"""Encodes UUIDs and digests in a text column at two hexadecimal digits per byte.

They are common ids, and their size bounds the shuffle speed. Each word contains 16 digits: eight in
the low nibbles of its bytes, then eight in the high nibbles.
"""

import numpy as np

from dask_pairs.jit import (
    Int64Array,
    MutableInt64Array,
    MutableUInt8Array,
    UInt8Array,
    as_unsigned,
    inline_kernel,
)
from dask_pairs.jit.integer_parsing import BYTE_BROADCAST_MASK
from dask_pairs.jit.intrinsics import load_unaligned
from dask_pairs.records.word_format import LONG_SIZE_MARKER, NUMBER, Words

# Headers without the size bits. No other NUMBER header has these low bits.
_DIGEST, _UUID = NUMBER | 2, NUMBER | 3
_HEADER_MASK = ~(LONG_SIZE_MARKER << 32 | 1)
_DASH_OFFSETS = 8, 13, 18, 23
_DASH = ord("-")


def decode_hex_label(words: Words, offset: int, header: int) -> str | None:
    """Return the text of the field at `offset`, or None if `header` is not a hexadecimal header."""
    if header & _HEADER_MASK != _DIGEST:
        return None
    digit_count = 2 * ((header >> 32 & LONG_SIZE_MARKER) - 4)
    hex_words = (
        words[offset + 1 + index].tobytes().hex() for index in range(-(-digit_count // 16))
    )
    text = "".join(hex_word[1::2] + hex_word[::2] for hex_word in hex_words)[:digit_count]
    for dash_offset in _DASH_OFFSETS if header & 1 else ():
        text = f"{text[:dash_offset]}-{text[dash_offset:]}"
    return text


@inline_kernel
def _parse_digits(characters: int) -> tuple[np.uint64, np.uint64]:
    """Return the values of eight digits, and an error word that is 0 if all are valid."""
    values = (as_unsigned(characters) & as_unsigned(15 * BYTE_BROADCAST_MASK)) + as_unsigned(9) * (
        as_unsigned(characters) >> as_unsigned(6) & as_unsigned(BYTE_BROADCAST_MASK)
    )
    is_letter = (values + as_unsigned(6 * BYTE_BROADCAST_MASK)) >> as_unsigned(4) & as_unsigned(
        BYTE_BROADCAST_MASK
    )
    digit_characters = (
        values + as_unsigned(ord("0") * BYTE_BROADCAST_MASK) + as_unsigned(39) * is_letter
    )
    return values, (digit_characters ^ as_unsigned(characters)) | (
        values & as_unsigned(16 * BYTE_BROADCAST_MASK)
    )


@inline_kernel
def _load_skipping_dash(text: UInt8Array, offset: int) -> int:
    return load_unaligned(text, offset) & 0xFFFFFFFF | load_unaligned(text, offset + 5) << 32


@inline_kernel
def encode_hex_field(
    text: UInt8Array, offset: int, size: int, words: MutableInt64Array, write_offset: int
) -> int:
    """Encode `size` bytes of `text` at `offset` into `words` at `write_offset`.

    Returns the number of words written, or 0 if the text is not a UUID or digest.
    """
    is_uuid = size == 36
    if is_uuid:
        for dash_offset in _DASH_OFFSETS:
            if text[as_unsigned(offset + dash_offset)] != _DASH:
                return 0
    elif not (size == 40 or (size & 15 == 0 and 0 < size <= 112)):
        return 0
    digit_count = 32 if is_uuid else size
    words[as_unsigned(write_offset)] = (_UUID if is_uuid else _DIGEST) | (
        4 + (digit_count >> 1)
    ) << 32
    for start in range(0, digit_count, 16):
        if not is_uuid:
            low_text = load_unaligned(text, offset + start)
            high_text = (
                load_unaligned(text, offset + start + 8)
                if start + 8 < size
                else 48 * BYTE_BROADCAST_MASK
            )
        elif start:
            low_text, high_text = (
                _load_skipping_dash(text, offset + 19),
                load_unaligned(text, offset + 28),
            )
        else:
            low_text, high_text = (
                load_unaligned(text, offset),
                _load_skipping_dash(text, offset + 9),
            )
        (low, low_error), (high, high_error) = _parse_digits(low_text), _parse_digits(high_text)
        if low_error | high_error:
            return 0
        words[as_unsigned(write_offset + 1 + (start >> 4))] = low | high << as_unsigned(4)
    return 1 + ((digit_count + 15) >> 4)


@inline_kernel
def is_hex_field(header: int) -> bool:
    return header & _HEADER_MASK == _DIGEST


@inline_kernel
def write_hex_text(
    words: Int64Array, offset: int, text: MutableUInt8Array, write_offset: int
) -> int:
    """Return the text size of the field at `offset`. Write the text unless `text` is empty."""
    header = words[offset]
    digit_count, is_uuid = 2 * ((header >> 32 & LONG_SIZE_MARKER) - 4), header & 1
    for index in range(digit_count if len(text) else 0):
        if is_uuid and 8 <= index <= 20 and index % 4 == 0:
            text[write_offset] = _DASH
            write_offset += 1
        value = words[offset + 1 + (index >> 4)] >> (8 * (index & 7) + (index >> 1 & 4)) & 15
        text[write_offset] = np.uint8(value + (ord("0") if value < 10 else ord("a") - 10))
        write_offset += 1
    return digit_count + 4 * is_uuid
