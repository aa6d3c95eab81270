"""The record format for labels and rows in memory, shuffles and spill files: 64-bit words.

A *field* is one label. An integer, or its canonical decimal in a text column, is one word.
Every other label starts with a header:

    bits 63-40  MAGIC
    bits 39-38  TEXT, BYTES, NUMBER or CONTROL
    bits 37-32  size in bytes, or LONG_SIZE_MARKER
    bits 31-0   the first four bytes, or the size when it is LONG_SIZE_MARKER

The remaining bytes follow, padded with zeros. An integer that matches MAGIC, or has the wrong sign
for its column, is escaped as a NUMBER. `hex_codec` also uses NUMBER headers. Equal labels have
equal words, so one set of kernels supports every label type exactly.

A *record* is a fixed number of fields, preceded by a weight that may be omitted if it is 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import Int64Array, MutableInt64Array, as_unsigned, inline_kernel, kernel
from dask_pairs.jit.intrinsics import likely
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.hashing import mix_hash, mix_word_pair

type Words = NDArray[np.int64]

# Pickled tables contain words, so increment this on any change to the format.
RECORD_FORMAT_VERSION = 2

MAGIC = 0x5AC3E7
TEXT, BYTES, NUMBER, CONTROL = (MAGIC << 40 | code << 38 for code in range(4))
TYPE_MASK = -1 << 38
LONG_SIZE_MARKER = 63
LOW_32_BITS_MASK = 0xFFFFFFFF

# Bit 0 is the sign, and the next word contains the low 64 bits of the value.
NUMBER_64 = NUMBER | 12 << 32
# A flag is encoded as CONTROL | LabelFlag.
SINGLETON_WORD = CONTROL | LabelFlag.SINGLETON
SMALL_WEIGHT = CONTROL | 4 << 32
LARGE_WEIGHT = CONTROL | 12 << 32

# Kernels receive an empty array for an omitted argument.
NO_WORDS: Words = np.empty(0, np.int64)
NO_FLAGS: NDArray[np.uint8] = np.empty(0, np.uint8)


def is_header(words: Any) -> Any:
    """Return whether a word, or each word of an array, is a header instead of an integer."""
    return words >> 40 == MAGIC


# The same function, for calls from kernels.
is_header_word = inline_kernel(is_header)


@kernel
def contains_header(words: Int64Array) -> bool:
    """Return whether any of `words` is a header."""
    has_header = False
    for index in range(len(words)):
        has_header |= is_header_word(words[index])
    return has_header


@inline_kernel
def find_field_end(words: Int64Array, offset: int) -> int:
    """Return the end offset of the field at `offset`."""
    word: int = words[as_unsigned(offset)]
    if likely(not is_header_word(word)):
        return offset + 1
    size = (word >> 32) & LONG_SIZE_MARKER
    if likely(size != LONG_SIZE_MARKER):
        return offset + 1 + ((size + 3) >> 3)
    return offset + 1 + (((word & LOW_32_BITS_MASK) + 7) >> 3)


@inline_kernel
def hash_fields(
    words: Int64Array, offset: int, field_count: int, hash_value: int
) -> tuple[int, int]:
    """Mix `field_count` fields at `offset` into `hash_value`.

    Return their end offset and the hash.
    """
    while field_count:
        end = find_field_end(words, offset)
        if end == offset + 1:
            hash_value = mix_hash(hash_value, words[as_unsigned(offset)])
        while offset < end - 1:  # The last pair may overlap the previous one.
            index = as_unsigned(offset)
            hash_value = mix_word_pair(hash_value, words[index], words[index + as_unsigned(1)])
            offset += 1 + (offset != end - 3)
        offset, field_count = end, field_count - 1
    return offset, hash_value


@inline_kernel
def is_integer_pair(words: Int64Array, offset: int, field_count: int) -> bool:
    """Return whether the record at `offset` is two unweighted integers, which has a fast path."""
    return field_count == 2 and not (
        is_header_word(words[as_unsigned(offset)]) or is_header_word(words[as_unsigned(offset + 1)])
    )


@inline_kernel
def find_record_end(words: Int64Array, offset: int, field_count: int) -> int:
    """Return the end offset of the record at `offset`."""
    if likely(is_integer_pair(words, offset, field_count)):
        return offset + 2
    offset = read_weight(words, offset)[0]
    while field_count:
        offset, field_count = find_field_end(words, offset), field_count - 1
    return offset


@inline_kernel
def compare_words(
    left: Int64Array, left_offset: int, right: Int64Array, offset: int, end: int
) -> bool:
    """Return whether `right[offset:end]` equals the words of `left` at `left_offset`.

    Fields of different sizes have different headers, so no read passes the end of a field.
    """
    while left[as_unsigned(left_offset)] == right[as_unsigned(offset)]:
        left_offset += 1
        offset += 1
        if offset == end:
            return True
    return False


@inline_kernel
def copy_words(
    source: Int64Array, offset: int, end: int, target: MutableInt64Array, write_offset: int
) -> int:
    """Copy the non-empty `source[offset:end]` to `target` at `write_offset`.

    Return the end offset in `target`.
    """
    # Unrolled by two with an early exit: a vectorized loop is slow on short copies.
    while True:
        target[as_unsigned(write_offset)] = source[as_unsigned(offset)]
        if offset + 1 == end:
            return write_offset + 1
        target[as_unsigned(write_offset + 1)] = source[as_unsigned(offset + 1)]
        offset += 2
        write_offset += 2
        if likely(offset == end):
            return write_offset


@inline_kernel
def read_weight(words: Int64Array, offset: int) -> tuple[int, int]:
    """Return the offset of the first field and the weight of the record at `offset`."""
    word = words[as_unsigned(offset)]
    if likely(word >> 32 | 8 != LARGE_WEIGHT >> 32):
        return offset, 1
    if likely(word != LARGE_WEIGHT):
        return offset + 1, word & LOW_32_BITS_MASK
    return offset + 2, words[as_unsigned(offset + 1)]


@inline_kernel
def write_weight(words: MutableInt64Array, offset: int, weight: int, force_weight: bool) -> int:
    """Write `weight` at `offset` and return the end offset.

    A weight of 1 is omitted unless `force_weight` is set.
    """
    if likely(weight <= LOW_32_BITS_MASK):
        words[as_unsigned(offset)] = SMALL_WEIGHT | weight
        return offset + (force_weight | (weight != 1))
    words[offset] = LARGE_WEIGHT
    words[offset + 1] = weight
    return offset + 2
