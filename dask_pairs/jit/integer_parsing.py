"""Inline kernels that find delimiters and parse decimal integers, eight bytes at a time."""

import numpy as np

from dask_pairs.jit import UInt8Array, as_signed, as_unsigned, inline_kernel
from dask_pairs.jit.intrinsics import likely, load_unaligned

BYTE_BROADCAST_MASK = 0x0101010101010101


@inline_kernel
def match_bytes_below(word: int, limit: int) -> int:
    """Return a word whose lowest set bit is in the first byte of `word` below `limit`."""
    high_bits = as_unsigned(BYTE_BROADCAST_MASK) << as_unsigned(7)
    difference = as_unsigned(word) - as_unsigned(limit * BYTE_BROADCAST_MASK)
    return as_signed(difference & ~as_unsigned(word) & high_bits)


@inline_kernel
def match_byte(word: int, byte: int) -> int:
    """Return a word whose lowest set bit is in the first byte of `word` equal to `byte`."""
    return match_bytes_below(word ^ (byte * BYTE_BROADCAST_MASK), 1)


@inline_kernel
def load_bytes(text: UInt8Array, offset: int, size: int) -> int:
    """Return the `size` bytes (at most 8) of `text` at `offset` as a little-endian word."""
    if offset + 8 <= len(text):
        word = load_unaligned(text, offset)
        return word if size == 8 else word & ~(-1 << 8 * size)
    word = 0
    for byte_index in range(size):
        word |= as_signed(text[offset + byte_index]) << 8 * byte_index
    return word


@inline_kernel
def _parse_digits(text: UInt8Array, offset: int, size: int) -> tuple[bool, np.uint64]:
    """Return whether the `size` bytes (at most 8) at `offset` are digits, and their value."""
    word = (
        load_unaligned(text, offset)
        if likely(offset + 8 <= len(text))
        else load_bytes(text, offset, size)
    )
    digits = (as_unsigned(word) ^ as_unsigned(ord("0") * BYTE_BROADCAST_MASK)) << as_unsigned(
        64 - 8 * size
    )
    non_digit_bits = ((digits + as_unsigned(0x76 * BYTE_BROADCAST_MASK)) | digits) & (
        as_unsigned(BYTE_BROADCAST_MASK) << as_unsigned(7)
    )
    digits = (digits * as_unsigned(10) + (digits >> as_unsigned(8))) & as_unsigned(
        0x00FF00FF00FF00FF
    )
    digits = (digits * as_unsigned(100) + (digits >> as_unsigned(16))) & as_unsigned(
        0x0000FFFF0000FFFF
    )
    return non_digit_bits == 0, (
        digits * as_unsigned(10_000) + (digits >> as_unsigned(32))
    ) & as_unsigned(0xFFFFFFFF)


@inline_kernel
def parse_integer(text: UInt8Array, offset: int, end: int) -> tuple[bool, int]:
    """Return whether `text[offset:end]` is a canonical decimal integer, and its value.

    The magnitude must be below 2**63.
    """
    if not 0 < end - offset <= 20:
        return False, 0
    sign_length = int(text[as_unsigned(offset)] == ord("-"))
    offset += sign_length
    if not likely(
        (as_unsigned(end - offset - 1) < as_unsigned(19)) and text[as_unsigned(offset)] != ord("0")
    ):
        return end - offset == 1 and not sign_length, 0
    size = ((end - offset - 1) & 7) + 1
    is_valid, magnitude = _parse_digits(text, offset, size)
    offset += size
    while is_valid and offset < end:
        is_valid, digits = _parse_digits(text, offset, 8)
        magnitude, offset = magnitude * as_unsigned(10**8) + digits, offset + 8
    value = as_signed(magnitude) * (1 - 2 * sign_length)
    return is_valid & (as_signed(magnitude) >= 0), value
